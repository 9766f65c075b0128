// The part of interface.cuh that lays out the epilogue's arrays in shared memory.
//
// The epilogue runs over subtiles of up to 64 rows. An array's part of a subtile is one box, or two for the
// halves of a paired one. A box's lines run along its array's fast axis.
#pragma once

#include "cuda/common/device/interface.cuh"

namespace tilemul::device::sm90 {

struct BoxShape {
  int columns;  // Of the subtile.
  int line_bytes;
  int swizzle_bytes;  // 0, or the same as line_bytes.
};

struct BoxLayout {
  int boxes;         // 0: the array does not pass through shared memory.
  bool by_tma;       // Otherwise the threads copy each box out, to any strides.
  bool transposed;   // A line is then a column of the result.
  bool interleaved;  // One box holds both halves, and its lines are twice as long.
  BoxShape full;
  BoxShape tail;  // What is left of the tile's width. Either may have no columns.
  int first_map;
  int box_bytes;     // The room that one takes.
  int offset_bytes;  // Of an input, within its subtile.

  // Each box has a map for each shape.
  constexpr int box_maps() const { return (full.columns > 0 ? 1 : 0) + (tail.columns > 0 ? 1 : 0); }
  constexpr int map(int box, bool is_tail) const {
    return first_map + box * box_maps() + (is_tail && full.columns > 0 ? 1 : 0);
  }
};

// Results leave through a ring of buffers, a box in each.
struct StoreConstants {
  int rows;  // Of a subtile.
  int columns;
  bool uses_tma;
  int tile_boxes;  // How often a consumer takes a buffer for one tile.
  int buffers;     // For each consumer.
  int buffer_bytes;
  int offset_bytes;
  int column_span;  // How many columns a row's partial covers. A column's covers a subtile's rows.
  BoxLayout results[max_epilogue_results];
};

// The sources: the matrix inputs that TMA can bring. They follow each tile's operands through the pipeline,
// where a stage holds the same few subtiles of each of the tile's consumers. Or else each ping-pong consumer
// has a ring of buffers, with a subtile in each.
struct SourceConstants {
  int subtile_bytes;   // Of all sources together. 0: there are none.
  int steps;           // Of the pipeline.
  int stage_subtiles;  // For each consumer, in a stage or in its ring.
  bool has_ring;
  int offset_bytes;  // Of the rings, and of their barriers.
  int barriers_offset_bytes;
  BoxLayout inputs[max_epilogue_inputs];
};

// What a tile may fetch ahead: the operands' scales, and then each of the program's inputs.
inline constexpr int a_scale_vector = 0;
inline constexpr int b_scale_vector = 1;
inline constexpr int first_input_vector = 2;
inline constexpr int max_vectors = first_input_vector + max_epilogue_inputs;

constexpr EpilogueInput vector_of(const EpilogueConfig& config, int vector) {
  return vector == a_scale_vector   ? config.a_scale
         : vector == b_scale_vector ? config.b_scale
                                    : config.inputs[vector - first_input_vector];
}

}  // namespace tilemul::device::sm90
