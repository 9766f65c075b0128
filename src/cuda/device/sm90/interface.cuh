// What the host tells the Hopper kernel. The planner derives every constant; the device only follows them.
//
// The kernel computes result[row, column] = sum over k of left[row, k] * right[column, k]. Left is wgmma's A
// operand. It is the caller's `a`, or `b` if the planner has swapped them, and the result is then transposed.
#pragma once

#include "cuda/device/common/interface.cuh"

namespace tilemul::device::sm90 {

inline constexpr int mma_rows = 64;
inline constexpr int mma_depth_bytes = 32;
// A stage is made of slabs, each as deep in K as the widest swizzle.
inline constexpr int slab_depth_bytes = 128;
inline constexpr int max_planes = 3;
inline constexpr int barrier_bytes = 8;

// One tensor's part of a slab, loaded as `boxes` boxes side by side. The blocks of a cluster that need the
// same box each load a slice of its lines for all of them.
struct Plane {
  bool follows_columns;  // Otherwise the tile's rows select the data.
  bool mn_major;         // A line of a box then runs along the rows or columns, not along K.
  bool is_weight;        // From `b`, which is the operand least likely to be in L2.
  int offset_bytes;
  int boxes;
  int box_extent;  // In rows or columns.
  int box_bytes;
  int slice_lines;
};

// An operand of wgmma within a slab.
struct MmaOperand {
  bool mn_major;
  int offset_bytes;
  int depth_step_bytes;
  uint64 descriptor;  // Without its address.
};

// Results leave through shared memory in pieces of up to 64 rows. A line of a piece runs along out's fast
// axis.
struct Piece {
  int columns;
  int line_bytes;  // Lines of 128 bytes are swizzled.
};

struct StoreConstants {
  bool by_tma;      // Otherwise the threads copy each piece out, to any strides.
  bool transposed;  // A line is then a column of the result.
  int rows;
  Piece full;
  Piece tail;   // What is left of the tile's width. May have no columns.
  int buffers;  // For each consumer.
  int buffer_bytes;
  int offset_bytes;
};

struct Constants {
  Element input;
  Tiling tiling;    // Fewer than 64 rows: wgmma reads past the box, and those rows of its result are ignored.
  int mma_columns;  // Twice the tile's under a gated activation: the gates, then the ups.
  int consumers;    // Warpgroups.
  int row_blocks;   // wgmmas side by side in one consumer.
  bool pingpong;    // Consumers take whole tiles in turn, so that one multiplies while the other stores.
  int producer_registers;  // Both 0: the budget at launch is enough, and the producer is a single warp.
  int consumer_registers;
  bool swapped;
  bool splits;

  int stages;
  int slabs;
  int slab_bytes;
  int plane_count;
  Plane planes[max_planes];
  MmaOperand left;
  MmaOperand right;

  Formula formula;
  StoreConstants store;
  int bias_offset_bytes;  // A bias along the columns waits here: mma_columns words for each consumer.
  int barriers_offset_bytes;
};

// A plane's two maps. The second has the shorter box of the one slice that straddles the edge, if any does.
inline constexpr int whole_slice = 0;
inline constexpr int edge_slice = 1;

struct PlaneParams {
  uint64 l2_policy;
  bool has_map[2];
  int32 inner_batch_step;  // 0 where the operand is broadcast, else 1.
  int32 outer_batch_step;
};

struct Params {
  TensorMap plane_maps[max_planes][2];
  TensorMap full_piece_map;
  TensorMap tail_piece_map;
  WorkPlan work;
  PlaneParams planes[max_planes];
  EpilogueParams epilogue;
  void* partials;
};

}  // namespace tilemul::device::sm90
