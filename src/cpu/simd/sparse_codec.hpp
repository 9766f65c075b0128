// 2:4 weights, multiplied as they are stored: each kept value meets the element of A that its position picks.
// That takes a shuffle for every two vectors of A, where putting the zeros back takes several for each. It is
// for AVX2 and wider.
#pragma once

#include "cpu/simd/codes.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

// A codec whose vectors are of kept values, and so span twice their lanes in columns.
template <class Element>
class SparseCodec : public WithoutZero {
 public:
  using WithoutZero::WithoutZero;
  static constexpr int code_bits = 4 * sizeof(Element);
  static constexpr int columns = decoding_step;
  static constexpr int position_bits = sizeof(Element);  // For each kept value.

  Floats operator()(const std::byte* run, std::int64_t position, int vector) const {
    return load_as<float, Element>(run + (position * code_bits >> 3) +
                                   bytes_of<Element> * lanes<float> * vector);
  }

  // The column of each of that vector's values, counted from its first group.
  static Bits picks(const std::byte* positions, std::int64_t position, int vector) {
    const std::byte* const from = positions + (position * position_bits >> 4);
    const auto word = [&](int lane) {
      const std::int64_t index = (vector * lanes<float> + lane) * position_bits / 32;
      return broadcast(load<std::uint32_t>(from + index * bytes_of<std::uint32_t>));
    };
    constexpr bool two_words = lanes<float> * position_bits > 32;
    const Bits words = two_words ? (lane_numbers() < 8 ? word(0) : word(8)) : word(0);
    const Bits codes = words >> ((lane_numbers() + vector * lanes<float>)*position_bits % 32);
    if constexpr (vector_bytes == 32 && group == 4)
      return codes;  // pick() then reads only the last two bits.
    return column_of(lane_numbers(), codes);
  }

  // From two vectors of floats.
  static Floats pick(const std::byte* from, Bits picks) {
#if TILEMUL_VECTOR_BYTES == 64
    return _mm512_permutex2var_ps(load<Floats>(from), bit_cast<__m512i>(picks), load<Floats>(from + 64));
#else
    // The loads move the floats between the halves, since a shuffle that does is slow on the first Zens.
    const auto among_four = [&](int offset) {
      const __m256 fours = _mm256_set_m128(load<__m128>(from + offset + 32), load<__m128>(from + offset));
      return _mm256_permutevar_ps(fours, bit_cast<__m256i>(picks));
    };
    return _mm256_blend_ps(among_four(0), among_four(16), 0b11001100);
#endif
  }

  // The products from `position` to the end of K, which may cut a group short.
  static float last_products(const std::byte* a, const std::byte* run, const std::byte* positions,
                             std::int64_t position, std::int64_t depth) {
    float sum = 0;
    for (std::int64_t kept = position / 2; kept < steps_in(depth, group) * group / 2; ++kept) {
      const std::int64_t bit = kept * position_bits;
      const auto column = column_of<std::int64_t>(kept, load<std::uint8_t>(positions + bit / 8) >> bit % 8);
      if (column >= depth) continue;
      const Floats value = gather_as<float, Element>(run + kept * bytes_of<Element>, 0, 1);
      sum += load<float>(a + column * bytes_of<float>) * value[0];
    }
    return sum;
  }

 private:
  static constexpr int group = sizeof(Element) == sizeof(float) ? 2 : 4;

  // float32's codes, 0x4 and 0xE, tell its two columns apart in their second bit.
  template <class Number>
  static Number column_of(Number kept, Number code) {
    return kept / (group / 2) * group | (group == 2 ? code >> 1 & 1 : code & 3);
  }
};

template <class Element>
inline constexpr bool is_sparse<SparseCodec<Element>> = true;

}  // namespace tilemul::cpu::TILEMUL_ISA
