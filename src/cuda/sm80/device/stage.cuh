// Where things lie in a stage, and which of them a warp takes.
#pragma once

#include "cuda/common/device/shared_tile.cuh"
#include "cuda/common/device/static_tile_scheduler.cuh"
#include "cuda/sm80/device/interface.cuh"

namespace tilemul::device::sm80 {

template <SmemOperand operand>
constexpr uint32 offset_in(uint32 line, uint32 byte) {
  constexpr int slab_bytes = operand.slab_bytes();
  if constexpr (slab_bytes == operand.line_bytes()) return swizzled<slab_bytes>(line, byte);
  return byte / slab_bytes * (operand.lines() * slab_bytes) + swizzled<slab_bytes>(line, byte % slab_bytes);
}

// A thread's first byte in a stage's operand. All its others lie a constant number of lines and bytes further
// on, and cost one instruction at most.
template <SmemOperand operand>
class Cursor {
 public:
  // ptxas cannot see through a shuffle. Otherwise it would work the offset out again in every step.
  __forceinline__ Cursor(uint32 line, uint32 byte)
      : offset_(ptx::shuffle(offset_in<operand>(line, byte), static_cast<int>(lane_index()))) {}

  // Neither may carry: `bytes` has no bit in common with the first byte, nor has `lines` with the first
  // line's lowest three.
  __forceinline__ uint32 address(uint32 stage, uint32 lines, uint32 bytes) const {
    const uint32 further = offset_in<operand>(lines, bytes);
    const uint32 within_swizzle = further % least(operand.slab_bytes(), int{widest_swizzle_bytes});
    return stage + (offset_ ^ within_swizzle) + (operand.offset_bytes + further - within_swizzle);
  }

 private:
  uint32 offset_;
};

// A lane's accumulators, in the layout of ptx::mma().
template <const Constants& kernel, class Accumulator>
using Accumulators = Accumulator[kernel.row_blocks()][kernel.column_blocks()][block_accums];

// Calls visit(row block, column block). It turns back at each row's end, to reuse an operand every time.
template <const Constants& kernel, class Visit>
__forceinline__ void for_each_block(Visit visit) {
#pragma unroll
  for (int row = 0; row < kernel.row_blocks(); ++row) {
#pragma unroll
    for (int i = 0; i < kernel.column_blocks(); ++i)
      visit(row, row % 2 == 0 ? i : kernel.column_blocks() - 1 - i);
  }
}

// A thread's coordinates in the tile and in each step.
template <const Constants& kernel>
struct ThreadCoord {
  static __forceinline__ uint32 warp() { return ptx::thread_index() / warp_threads; }
  static __forceinline__ uint32 first_row() {
    return warp() % kernel.row_warps * (kernel.row_blocks() * block_rows);
  }
  static __forceinline__ uint32 first_column() {
    return warp() / kernel.row_warps % kernel.column_warps * (kernel.column_blocks() * block_columns);
  }
  static __forceinline__ uint32 k_slice() {
    return warp() / (kernel.row_warps * kernel.column_warps) % kernel.k_slices;
  }

  // The lane's first accumulator.
  static __forceinline__ uint32 row() { return first_row() + lane_index() / 4; }
  static __forceinline__ uint32 column() { return first_column() + lane_index() % 4 * 2; }

  template <SmemOperand operand>
  static __forceinline__ uint32 first_byte() {
    return k_slice() * (operand.step_bytes / kernel.k_slices);
  }
};

// The warp's part of one operand, as the tensor cores take it: a slice at a time, `deep` units of K deep.
template <const Constants& kernel, SmemOperand operand, int deep>
class FragmentReader {
  static constexpr int block_lines = operand.follows_columns ? block_columns : block_rows;
  static constexpr int blocks = operand.follows_columns ? kernel.column_blocks() : kernel.row_blocks();
  static constexpr int block_words = block_lines / 8 * deep;
  static constexpr int together = least(4 / block_words, int{blocks});  // Blocks in one load.

 public:
  using Fragments = uint32[blocks][block_words];

  __forceinline__ void fetch(uint32 stage, int index, Fragments& fragments) const {
    const int bytes = index * deep * unit_bytes;
#pragma unroll
    for (int block = 0; block < blocks; block += together) {
      uint32 words[together * block_words];
      if constexpr (operand.mn_major) {
        ptx::load_transposed_matrices(cursor_.address(stage, bytes / 2, block * block_lines * 2), words);
      } else {
        ptx::load_matrices(cursor_.address(stage, block * block_lines, bytes), words);
      }
#pragma unroll
      for (int i = 0; i < together * block_words; ++i)
        fragments[block + i / block_words][i % block_words] = words[i];
    }
  }

 private:
  // A block's matrices go down its lines first, and then along K.
  static __forceinline__ Cursor<operand> first_matrix_row() {
    using Place = ThreadCoord<kernel>;
    const uint32 matrix = lane_index() / 8 % (together * block_words);
    const uint32 across = (operand.follows_columns ? Place::first_column() : Place::first_row()) +
                          matrix / block_words * block_lines + matrix * 8 % block_lines;
    const uint32 byte =
        Place::template first_byte<operand>() + matrix % block_words / (block_lines / 8) * unit_bytes;
    if constexpr (operand.mn_major) return {byte / 2 + lane_index() % 8, across * 2};
    return {across + lane_index() % 8, byte};
  }

  Cursor<operand> cursor_ = first_matrix_row();
};

}  // namespace tilemul::device::sm80
