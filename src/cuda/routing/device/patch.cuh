// One thread's 8 x 8 elements of a tile, which stay in its registers as they were stored.
#pragma once

#include "cuda/common/device/element.cuh"
#include "cuda/routing/device/shared_words.cuh"
#include "cuda/routing/device/tiles_interface.cuh"

namespace tilemul::device::moe {

// The patch's place among the tile's patches, and that of its row `i` among the tile's rows.
__forceinline__ int32 patch_row() { return static_cast<int32>(ptx::thread_index() / side_patches); }
__forceinline__ int32 patch_column() { return static_cast<int32>(ptx::thread_index() % side_patches); }
__forceinline__ int32 row_of(int i) { return patch_row() * patch_side + i; }

template <TileConstants constants>
class Patch {
 public:
  // Beyond an edge, a thread repeats the tile's last row or columns. That changes no maximum, and with no
  // branches all its loads are in flight together.
  __forceinline__ void load(const routing::Params& job, int32 matrix, routing::RowBlock block,
                            int32 first_column) {
    const routing::Array source = routing::matrix_at(job.tokens, constants.source, matrix);
#pragma unroll
    for (int i = 0; i < patch_side; ++i) {
      int32 row = block.first_row + least(row_of(i), block.rows - 1);
      if constexpr (constants.gathers) row = ptx::load_global(static_cast<const int32*>(job.rows.data) + row);
      if constexpr (constants.is_aligned) {
        const int32 column = least(first_column, job.columns - patch_side);
        rows_[i] = Gpu::load<Words>(source.at(constants.source, row, 0) + column * sizeof(Element));
      } else {
#pragma unroll
        for (int j = 0; j < patch_side; ++j) {
          const int32 column = least(first_column + j, job.columns - 1);
          const uint32 bits = Gpu::load<Element>(source.at(constants.source, row, column));
          rows_[i].values[j / word_elements] |= bits << j % word_elements * 16;
        }
      }
    }
  }

  // Otherwise the compiler would keep the widened elements, in twice the registers.
  __forceinline__ void forget_elements() {
#pragma unroll
    for (Words& words : rows_) {
#pragma unroll
      for (uint32& word : words.values) word = ptx::opaque(word);
    }
  }

  // Of row or column `line` of the patch.
  __forceinline__ formats::Floats line_of(bool is_row, int line) const {
    return Floats::of([&](int i) { return is_row ? element(line, i) : element(i, line); });
  }

 private:
  using Floats = formats::Floats;
  using Element = BitsOf<constants.source>;
  static constexpr int word_elements = 4 / size_of(constants.source);
  using Words = Vector<uint32, patch_side / word_elements>;

  __forceinline__ float element(int i, int j) const {
    const uint32 word = rows_[i].values[j / word_elements];
    if constexpr (constants.source == DType::bfloat16) {
      return ptx::float_from_bits(j % 2 == 0 ? word << 16 : word & 0xffff0000);
    } else {
      return widen<constants.source, float>(static_cast<Element>(word >> j % word_elements * 16));
    }
  }

  Words rows_[patch_side] = {};
};

}  // namespace tilemul::device::moe
