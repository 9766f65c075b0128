// The two codecs for 2:4 weights, for AVX2 and wider. Both also take the run's position codes.
#pragma once

#include "cpu/simd/codes.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

// For each byte of positions, the shuffle that spreads four kept values of 16 bits over the tops of eight
// Words.
template <class Word>
struct SpreadingShuffles {
  alignas(8 * sizeof(Word)) Word of_byte[256][8];
};

template <class Word>
inline constexpr auto spreading_shuffles = [] {
  constexpr auto zeros = static_cast<Word>(0x80808080U);
  constexpr unsigned low_bits = 8 * sizeof(Word) - 16;
  SpreadingShuffles<Word> shuffles{};
  for (unsigned byte = 0; byte < 256; ++byte) {
    for (Word& column : shuffles.of_byte[byte]) column = zeros;
    for (unsigned kept = 0; kept < 4; ++kept) {
      shuffles.of_byte[byte][kept / 2 * 4 + (byte >> 2 * kept & 3)] =
          (0x0100 + kept * 0x0202) << low_bits | zeros >> 16U;
    }
  }
  return shuffles;
}();

// Eight columns with their zeros, from four kept values and one byte of positions. Element is Stored or
// float.
template <class Stored, class Element>
[[gnu::always_inline]] inline auto expand_eight(const std::byte* kept, const std::byte* positions) {
  const auto byte = load<std::uint8_t>(positions);
  if constexpr (std::is_same_v<Element, Stored>) {
    return _mm_shuffle_epi8(_mm_loadu_si64(kept),
                            load<__m128i>(bytes_in(spreading_shuffles<std::uint16_t>.of_byte[byte])));
  } else if constexpr (std::is_same_v<Stored, Float16>) {
    return _mm256_cvtph_ps(expand_eight<Stored, Stored>(kept, positions));
  } else {
    return bit_cast<__m256>(
        _mm256_shuffle_epi8(_mm256_set1_epi64x(load<std::int64_t>(kept)),
                            load<__m256i>(bytes_in(spreading_shuffles<std::uint32_t>.of_byte[byte]))));
  }
}

// Puts the zeros back among values of 16 bits. With AVX2 that is one shuffle a vector.
template <class Element>
struct ExpandingCodec : WithoutZero {
  using WithoutZero::WithoutZero;
  static constexpr int code_bits = 8;

  auto operator()(const std::byte* run, const std::byte* positions, std::int64_t position,
                  std::int64_t vector) const {
    return expand_eight<Element, float>(run + position + 8 * vector, positions + (position >> 3) + vector);
  }
};

// Its vectors are of kept values, and so span twice their lanes in columns. Each value meets the element of A
// that its position picks, which takes a shuffle for every two vectors of each row.
template <class Element>
class PickingCodec : public WithoutZero {
 public:
  using WithoutZero::WithoutZero;
  static constexpr int code_bits = 4 * sizeof(Element);
  static constexpr int position_bits = sizeof(Element);  // For each kept value.

  Floats operator()(const std::byte* run, const std::byte* /*positions*/, std::int64_t position,
                    int vector) const {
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
inline constexpr bool is_sparse<ExpandingCodec<Element>> = true;
template <class Element>
inline constexpr bool is_sparse<PickingCodec<Element>> = true;
template <class Element>
inline constexpr bool picks_from_a<PickingCodec<Element>> = true;

inline constexpr bool expands_in_registers = vector_bytes == 32;

template <class Element>
using CodecOf16Bits =
    std::conditional_t<expands_in_registers, ExpandingCodec<Element>, PickingCodec<Element>>;

// Calls body.operator()<Codec>().
template <class Body>
void with_sparse_codec(DType dtype, const Body& body) {
  if (dtype == DType::float32) return body.template operator()<PickingCodec<float>>();
  if (dtype == DType::float16) return body.template operator()<CodecOf16Bits<Float16>>();
  body.template operator()<CodecOf16Bits<BFloat16>>();
}

}  // namespace tilemul::cpu::TILEMUL_ISA
