// Slices for the block-scaled mma.sync, which multiplies FP8 or FP4 and applies a scale to each block of K.
// An operand that has no such scales gets ones: on GeForce boards, plain FP8 is said to run at half this
// rate.
#pragma once

#include "cuda/sm80/device/slice.cuh"

namespace tilemul::device::sm80 {

// The instruction wants each block of NVFP4 in one register of two lanes, but a stored unit has one block in
// its even bytes and the next in its odd ones. So a pair of lanes loads a unit, and each parts its own 8
// bytes. The two pairs of a row take units that lie 4 apart, since neighbours would collide in the banks.
template <const Constants& kernel, SmemOperand operand>
class Nvfp4Reader {
  static constexpr int blocks = operand.follows_columns ? kernel.column_blocks() : kernel.row_blocks();
  static constexpr int eights = operand.follows_columns ? 1 : 2;  // Of lines, in a block.

 public:
  using Fragments = uint32[blocks][2 * eights];

  __forceinline__ void fetch(uint32 stage, int index, Fragments& fragments) const {
    const int bytes = index / 4 * widest_swizzle_bytes + index % 4 * unit_bytes;
#pragma unroll
    for (int i = 0; i < blocks * eights; ++i) {
      const auto words = ptx::load_shared<Vector<uint32, 2>>(cursor_.address(stage, i * 8, bytes));
      fragments[i / eights][i % eights] = ptx::pick_bytes(words.values[0], words.values[1], 0x6420);
      fragments[i / eights][i % eights + eights] = ptx::pick_bytes(words.values[0], words.values[1], 0x7531);
    }
  }

 private:
  using Place = ThreadCoord<kernel>;

  Cursor<operand> cursor_{
      (operand.follows_columns ? Place::first_column() : Place::first_row()) + lane_index() / 4,
      Place::template first_byte<operand>() + lane_index() % 2 * 8 + lane_index() / 2 % 2 * (4 * unit_bytes)};
};

template <const Constants& kernel>
class Slicer<kernel, Method::block_scaled> {
  static constexpr bool is_nvfp4 = kernel.mma_scale() == DType::float8_e4m3fn;

  template <SmemOperand operand>
  using Reader = Choose<is_nvfp4, Nvfp4Reader<kernel, operand>, FragmentReader<kernel, operand, 2>>;

 public:
  struct Slice {
    typename Reader<kernel.left>::Fragments left;
    typename Reader<kernel.right>::Fragments right;
    uint32 left_scales[kernel.row_blocks()];
    uint32 right_scales[kernel.column_blocks()];
  };

  __forceinline__ void fetch(uint32 stage, uint32 /*step*/, int index, Slice& slice) const {
    using Place = ThreadCoord<kernel>;
    left_.fetch(stage, index, slice.left);
    right_.fetch(stage, index, slice.right);
    fetch_scales<false>(stage, index, Place::row() + lane_index() % 2 * 8, slice.left_scales);
    fetch_scales<true>(stage, index, Place::first_column() + lane_index() / 4, slice.right_scales);
  }

  static __forceinline__ void multiply(const Slice& slice, Accumulators<kernel, float>& accum) {
    for_each_block<kernel>([&](int row, int column) {
      ptx::mma_scaled<kernel.left_input, kernel.right_input, kernel.mma_scale()>(
          accum[row][column], slice.left[row], slice.right[column], slice.left_scales[row],
          slice.right_scales[column]);
    });
  }

 private:
  template <bool is_right, int blocks>
  static __forceinline__ void fetch_scales(uint32 stage, int index, uint32 line, uint32 (&words)[blocks]) {
    using Scales = ScaleCopy<kernel, is_right>;
#pragma unroll
    for (int block = 0; block < blocks; ++block) {
      if constexpr (Scales::is_for_mma) {
        words[block] = ptx::load_shared<Bits<Scales::slice_slots>>(
            Scales::slice_address(stage, line + block * (is_right ? block_columns : block_rows), index));
      } else {
        words[block] = Scales::one;
      }
    }
  }

  Reader<kernel.left> left_;
  Reader<kernel.right> right_;
};

}  // namespace tilemul::device::sm80
