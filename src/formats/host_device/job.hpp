// What a conversion asks of a device. It is a few passes, each between a dense array and a compact matrix. A
// pass is a grid of items for each batch, which may run in any order, and all at once.
#pragma once

#include "formats/host_device/matrix.hpp"

namespace tilemul::formats {

// With what an item is.
enum class Pass : uint8 {
  expand,               // A run: from the matrix to the dense array.
  fill,                 // An element of the dense array, which becomes fill_bits.
  measure_blocks,       // A patch: raises the maxima of its blocks.
  choose_block_scales,  // A block: from its maximum to its scale.
  encode_blocks,        // A patch: divides it by its scales.
  choose_row_scales,    // A row of an nvfp4 matrix.
  choose_group_scales,  // A group of a Packed: its scale and its zero point.
  encode_units,         // A unit of a Packed, from weights or from codes.
  find_wide_code,       // A run of codes.
  find_overfull_group,  // A patch.
  keep_cells,           // A patch: prunes it, and writes the results that are wanted.
  quantize_blocks,      // A patch: the three passes on blocks at once. Only a GPU has it.
};

// Which cells of a patch are kept: those that a Pruning chooses, or those that are marked already.
enum class Rule : uint8 { pruning, non_zeros, saved_mask };

// The blocks along one axis of a matrix that is being quantised. No patch crosses from one into another,
// unless they are single positions.
enum class Blocks : uint8 { even, single, ragged };

// What a kernel is compiled for.
struct Constants {
  Pass pass = Pass::expand;
  uint8 batch_axes = 0;
  DType dense = no_dtype;
  bool dense_by_columns = false;  // Its rows are the contiguous axis.
  MatrixFormat matrix{};

  bool power_of_two = false;
  Blocks row_blocks = Blocks::even;
  Blocks column_blocks = Blocks::even;  // Never single along with row_blocks.
  DType offsets = no_dtype;

  Rule rule = Rule::pruning;
  Pruning algorithm = Pruning::magnitude;
  bool writes_pruned = false;
  bool writes_matrix = false;
  bool writes_transposed = false;
  bool writes_mask = false;
};

// How one axis is cut into blocks, and those into patches.
struct Cut {
  int64 length = 0;
  int64 block = 1;    // A whole ragged axis is cut too, and all of a group's blocks share the last scale.
  int64 scales = 1;   // Along this axis.
  int64 patches = 1;  // In each block. More than it needs are harmless.
};

struct Params {
  int64 batch_shape[leading_axes] = {1, 1, 1, 1, 1, 1};
  Array dense{};
  Matrix matrix{};  // Its rows and columns are the dense array's too.
  uint32 fill_bits = 0;

  Cut row_cut{};
  Cut column_cut{};
  Array maxima{};   // 32 bits for each scale.
  Array offsets{};  // One row. The groups are the first batch axis of the scales and the maxima.
  int64 groups = 0;
  bool compact_scales = false;  // They then have one batch, and a scale for each number of a ragged block.
  int64 longest_group = 0;      // That has scales.

  Array pruned{};
  Array mask{};
  Array transposed_values{};
  Array transposed_positions{};

  // A find pass raises this from 0 to the complement of the least number that it reports.
  uint64* finding = nullptr;
  uint64* error_word = nullptr;  // For a device whose offsets or order the host has not checked.
};

struct Item {
  uint64 batch_number;
  int64 row;
  int64 column;
};

TILEMUL_INLINE Batch batch_of(const Constants& constants, const Params& params, const Item& item) {
  return batch_at(item.batch_number, constants.batch_axes, params.batch_shape);
}

// Reports an element by its place in row-major order, doubled, plus one bit for the pass's own use.
template <class Machine>
TILEMUL_INLINE void report(const Params& params, const Item& item, int64 row, int64 column,
                           bool bit = false) {
  const uint64 place = (item.batch_number * params.matrix.rows + row) * params.matrix.columns + column;
  Machine::raise(params.finding, ~(2 * place + (bit ? 1 : 0)));
}

}  // namespace tilemul::formats
