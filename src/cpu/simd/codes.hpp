// Low-bit codes, decoded in registers to the floats that they stand for before any scale.
//
// A codec is made from a zero point, and takes `columns` positions of a run at a time:
//   codec(run, position, vector)  one of the vectors from `position` on, which is a multiple of `columns`.
// The floats count in the codec's `unit`, by which a kernel may multiply their sum instead.
#pragma once

#include "core/nf4.hpp"
#include "cpu/simd/convert.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

inline constexpr int unit_words = 8;
inline constexpr int unit_bytes = 2 * unit_words;

// For each column of the vector, the word of the unit that holds its code.
inline Bits words_of_unit(const std::byte* unit, [[maybe_unused]] int vector) {
#if TILEMUL_VECTOR_BYTES == 64
  return bit_cast<Bits>(_mm512_cvtepu16_epi32(_mm256_broadcastsi128_si256(load<__m128i>(unit))));
#elif TILEMUL_VECTOR_BYTES == 32
  // Unlike a widening load, this moves nothing between the halves, which is slow on the first Zens.
  const Bits pick{0xffff0100, 0xffff0302, 0xffff0504, 0xffff0706,
                  0xffff0908, 0xffff0b0a, 0xffff0d0c, 0xffff0f0e};
  return bit_cast<Bits>(
      _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(unit)), bit_cast<__m256i>(pick)));
#else
  return widen_shorts(unit + vector % 2 * sizeof(Shorts));
#endif
}

// Where in that word the code begins.
template <int CodeBits>
Bits field_shifts(int vector) {
  return (lane_numbers() + vector * lanes<float>) / unit_words * CodeBits;
}

// A code that is masked where it lies in a float's mantissa, under the exponent that makes its last bit worth
// 1, is a power of two plus the code. So one exact subtraction both converts it and takes off the zero point.
template <int CodeBits>
class IntegerCodec {
 public:
  static constexpr int code_bits = CodeBits;
  static constexpr int columns = unit_bytes * 8 / CodeBits;
  static constexpr float usual_zero = 1 << (CodeBits - 1);
  static constexpr float unit = 1;

  explicit IntegerCodec(float zero = usual_zero) {
#pragma GCC unroll 8
    for (int i = 0; i < vectors; ++i) offsets_[i] = bit_cast<Floats>(exponents(i)) + zero;
  }

  Floats operator()(const std::byte* run, std::int64_t position, int vector) const {
    const Bits words = in_register(words_of_unit(run + (position * CodeBits >> 3), vector) | 0x7f800000U);
    const Bits mask = exponents(vector) | broadcast((1U << CodeBits) - 1) << field_shifts<CodeBits>(vector);
    return bit_cast<Floats>(words & mask) - offsets_[vector];
  }

 private:
  static constexpr int vectors = columns / lanes<float>;
  static Bits exponents(int vector) { return (127 + 23 - field_shifts<CodeBits>(vector)) << 23U; }

  Floats offsets_[vectors];
};

template <class Codec>
inline constexpr bool is_sparse = false;

template <class Codec>
inline constexpr bool picks_from_a = false;

// Whether it can serve nvfp4, which changes its scale in the middle of a step.
template <class Codec>
inline constexpr bool has_half_groups = false;

template <class Codec>
Floats times_unit(Floats values) {
  return Codec::unit == 1 ? values : values * Codec::unit;
}

struct WithoutZero {
  static constexpr float usual_zero = 0;
  static constexpr float unit = 1;
  explicit WithoutZero(float /*zero*/ = 0) {}
};

#if TILEMUL_VECTOR_BYTES == 32
// Byte `Index` of each of 16 floats, in both halves of a vector.
template <const float (&Values)[16], int Index>
__m256i byte_table() {
  return []<int... Lane>(std::integer_sequence<int, Lane...>) {
    return bit_cast<__m256i>(Vector<std::uint8_t>{
        static_cast<std::uint8_t>(__builtin_bit_cast(std::uint32_t, Values[Lane % 16]) >> 8 * Index)...});
  }
  (std::make_integer_sequence<int, vector_bytes>{});
}

// One vector of a unit of 4-bit codes, as the floats that they pick. AVX2 looks up only bytes quickly, but 32
// at a time, so the unit's four vectors share most of the work. A bfloat16 takes two such bytes.
template <const float (&Values)[16], bool FitBFloat16>
[[gnu::always_inline]] inline Floats look_up(const std::byte* unit, int vector) {
  // Each half of the vector takes the bytes of four words twice, and then their low and their high nibbles.
  const __m256i order = FitBFloat16 ? _mm256_setr_epi64x(0x0706050403020100, 0x0706050403020100,
                                                         0x0f0e0d0c0b0a0908, 0x0f0e0d0c0b0a0908)
                                    : _mm256_setr_epi64x(0x0705030106040200, 0x0705030106040200,
                                                         0x0f0d0b090e0c0a08, 0x0f0d0b090e0c0a08);
  const __m256i bytes = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(unit)), order);
  const __m256i codes = _mm256_srlv_epi64(bytes, _mm256_setr_epi64x(0, 4, 0, 4)) & _mm256_set1_epi8(0x0f);
  const auto shorts = [&]<int Index>() {
    const __m256i low = _mm256_shuffle_epi8(byte_table<Values, Index>(), codes);
    const __m256i high = _mm256_shuffle_epi8(byte_table<Values, Index + 1>(), codes);
    return vector % 2 == 0 ? _mm256_unpacklo_epi8(low, high) : _mm256_unpackhi_epi8(low, high);
  };
  const __m256i tops = shorts.template operator()<2>();
  if constexpr (FitBFloat16) {
    return bit_cast<Floats>(vector < 2 ? bit_cast<Bits>(tops) << 16U : bit_cast<Bits>(tops) & 0xffff0000U);
  } else {
    const __m256i rests = shorts.template operator()<0>();
    return bit_cast<Floats>(vector < 2 ? _mm256_unpacklo_epi16(rests, tops)
                                       : _mm256_unpackhi_epi16(rests, tops));
  }
}
#endif

// e2m1. Half a unit at a time, since that is a group of nvfp4.
struct Float4Codec : WithoutZero {
  using WithoutZero::WithoutZero;
  static constexpr int code_bits = 4;
  static constexpr int columns = 16;
  static constexpr float values[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};

  [[gnu::always_inline]] Floats operator()(const std::byte* run, std::int64_t position, int vector) const {
    const std::byte* const codes_of_unit = run + (position >> 5) * unit_bytes;
#if TILEMUL_VECTOR_BYTES == 32
    return (position & 16) == 0 ? look_up<values, true>(codes_of_unit, vector)
                                : look_up<values, true>(codes_of_unit, vector + 2);
#else
    const Bits words = words_of_unit(codes_of_unit, vector) >> ((position & 16) >> 1);
    const Bits codes = words >> field_shifts<4>(vector);
#if TILEMUL_VECTOR_BYTES == 64
    return _mm512_permutexvar_ps(bit_cast<__m512i>(codes), load<Floats>(bytes_in(values)));
#else
    // Read as a normal number, each is right but the first two, 0.5 and 0.75.
    const auto normal = bit_cast<Floats>((codes << 22U & 0x01c00000U) + bit_cast<std::uint32_t>(0.5F));
    const Floats subnormal = multiply_add(normal, broadcast(2.0F), broadcast(-1.0F));
    return bit_cast<Floats>(bit_cast<Bits>(subnormal < normal ? subnormal : normal) | (codes & 8U) << 28U);
#endif
#endif
  }
};

template <>
inline constexpr bool has_half_groups<Float4Codec> = true;

// NF4, whose values follow no rule and so come from a table.
struct NormalFloat4Codec : WithoutZero {
  using WithoutZero::WithoutZero;
  static constexpr int code_bits = 4;
  static constexpr int columns = 2 * unit_bytes;
  static constexpr const float (&values)[16] = nf4_values;

  [[gnu::always_inline]] Floats operator()(const std::byte* run, std::int64_t position, int vector) const {
#if TILEMUL_VECTOR_BYTES == 32
    return look_up<nf4_values, false>(run + (position >> 1), vector);
#else
    const Bits codes = words_of_unit(run + (position >> 1), vector) >> field_shifts<4>(vector);
#if TILEMUL_VECTOR_BYTES == 64
    return _mm512_permutexvar_ps(bit_cast<__m512i>(codes), load<Floats>(bytes_in(values)));
#else
    return Floats{values[codes[0] & 15], values[codes[1] & 15], values[codes[2] & 15], values[codes[3] & 15]};
#endif
#endif
  }
};

// e4m3 in the units of a Packed.
struct Float8Codec : WithoutZero {
  using WithoutZero::WithoutZero;
  static constexpr int code_bits = 8;
  static constexpr int columns = unit_bytes;
  static constexpr float unit = e4m3_unit;

  Floats operator()(const std::byte* run, std::int64_t position, int vector) const {
#if TILEMUL_VECTOR_BYTES > 16
    // Each byte goes to the top of its column's 16 bits.
    const __m256i pick = _mm256_setr_epi16(0x0080, 0x0280, 0x0480, 0x0680, 0x0880, 0x0a80, 0x0c80, 0x0e80,
                                           0x0180, 0x0380, 0x0580, 0x0780, 0x0980, 0x0b80, 0x0d80, 0x0f80);
    const __m256i tops =
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(run + position)), pick);
    return from_shifted_e4m3(bit_cast<Vector<std::uint16_t, columns>>(_mm256_srai_epi16(tops, 1)), vector);
#else
    const auto bytes = load<Vector<std::uint8_t, unit_bytes>>(run + position);
    const auto ordered =
        __builtin_shufflevector(bytes, bytes, 0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
    return from_shifted_e4m3(widen_float8(bytes_in(ordered) + std::int64_t{vector} * lanes<float>) << 7U);
#endif
  }
};

// Elements of one byte, in their plain order.
template <class Element>
struct ByteCodec : WithoutZero {
  using WithoutZero::WithoutZero;
  static constexpr int code_bits = 8;
  static constexpr int columns = decoding_step;
  static constexpr float unit = std::is_same_v<Element, Float8E4M3> ? e4m3_unit : 1;

  Floats operator()(const std::byte* run, std::int64_t position, int vector) const {
    if constexpr (std::is_same_v<Element, Float8E4M3>) {  // Two vectors share the work on their bits.
      const Integers pair =
          widen_bytes_to_shorts(run + position + std::int64_t{vector} / 2 * lanes<std::int16_t>);
      return from_shifted_e4m3(bit_cast<Vector<std::uint16_t>>(pair) << 7U, vector % 2);
    }
    return load_as<float, Element>(run + position + std::int64_t{vector} * lanes<float>);
  }
};

// Calls body.operator()<Codec>().
template <class Body>
void with_codec(PackedFormat format, const Body& body) {
  switch (format) {
    case PackedFormat::int4:
      return body.template operator()<IntegerCodec<4>>();
    case PackedFormat::int8:
      return body.template operator()<IntegerCodec<8>>();
    case PackedFormat::float8_e4m3fn:
      return body.template operator()<Float8Codec>();
    case PackedFormat::mxfp4:
    case PackedFormat::nvfp4:
      return body.template operator()<Float4Codec>();
    case PackedFormat::nf4:
      return body.template operator()<NormalFloat4Codec>();
  }
}

// The same for int8 and FP8 in their plain order.
template <class Body>
void with_byte_codec(DType dtype, const Body& body) {
  if (dtype == DType::int8) return body.template operator()<ByteCodec<std::int8_t>>();
  if (dtype == DType::float8_e5m2) return body.template operator()<ByteCodec<Float8E5M2>>();
  body.template operator()<ByteCodec<Float8E4M3>>();
}

}  // namespace tilemul::cpu::TILEMUL_ISA
