// Decodes weights whose codes run along M or N, as they do in a backward pass.
//
// Once ldmatrix has transposed them, the two halves of a word are neighbours along K, and its fields are
// rows. Each half has a scale and a zero point of its own. One scale reaches a whole group of rows, which
// would be too many to recompute, so a code first gets its true value. No scale is then extreme.
#pragma once

#include "cuda/common/device/decoder.cuh"

namespace tilemul::device {

template <Decoding decoding>
class MnMajorDecoder {
  using Unscaled = Decoder<Decoding{.code = decoding.code,
                                    .layout = decoding.layout,
                                    .has_zeros = decoding.has_zeros,
                                    .result = decoding.result,
                                    .table_offset_bytes = decoding.table_offset_bytes}>;

 public:
  static constexpr float sum_factor = 1;
  static constexpr bool has_extreme_scales = false;

  static constexpr uint32 zero_word() { return Unscaled::zero_word(); }

  static __forceinline__ uint32 zero_word(uint32 first, uint32 second) {
    return Unscaled::zero_word(0) + (first | second << 16);
  }

  static __forceinline__ uint32 pair(uint32 word, int field, uint32 scales, uint32 zeros) {
    uint32 values = Unscaled::pair(word, field, Unscaled::scale_word(), zeros);
    if constexpr (Unscaled::sum_factor != 1)
      values = times(values, narrow_pair<decoding.result>(Unscaled::sum_factor, Unscaled::sum_factor));
    return times(values, scales);
  }

 private:
  static __forceinline__ uint32 times(uint32 a, uint32 b) {
    return ptx::multiply_pairs<decoding.result>(a, b);
  }
};

}  // namespace tilemul::device
