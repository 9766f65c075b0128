// The passes that round a matrix to FP8 in both orientations, for training. NVRTC compiles this file too.
//
// A matrix is cut into tiles of 128 x 128. Each is read once, and stored as it lies in `quantized`, or turned
// in `transposed`, or both. Scales and codes are those of quantize().
//
// Sorted rows become the K of a weight's gradient. There each expert's rows are padded with zeros to whole
// blocks, so that no tile has rows of two experts, and TMA can load a group where it lies.
// `transposed_scales` are then compact scales for `padded_offsets`.
#pragma once

#include "routing/params.hpp"

namespace tilemul::routing {

inline constexpr int tile_side = scale_columns;
inline constexpr DType tile_element = DType::float8_e4m3fn;

// Those that follow the last expert's have no rows.
struct alignas(16) RowBlock {
  int32 first_row;
  int32 rows;
  int32 expert;
  int32 unused;
};

constexpr int32 tiles_along(int32 extent) { return extent / tile_side + (extent % tile_side != 0 ? 1 : 0); }

constexpr RowBlock row_block_at(int32 first_row, int32 end_row, int32 expert) {
  return {first_row, formats::least(end_row - first_row, int32{tile_side}), expert, 0};
}

// One matrix of an array that has several.
TILEMUL_INLINE Array matrix_at(Array array, DType type, int32 matrix) {
  array.data = static_cast<char*>(array.data) + matrix * array.matrix_stride * (bits_in(type) / 8);
  return array;
}

template <class Machine>
TILEMUL_INLINE float tile_scale(float largest) {
  return formats::float_from_bits(
      formats::choose_scale<Machine>(DType::float32, false, largest, formats::largest_value(tile_element)));
}

}  // namespace tilemul::routing
