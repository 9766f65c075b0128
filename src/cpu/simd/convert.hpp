// Conversions between stored elements and the vectors that arithmetic uses. Narrowing rounds to nearest even
// and keeps NaN, infinity and subnormals; narrowing to an integer or to FP8 clamps.
#pragma once

#include "cpu/simd/vector.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

enum class Float16 : std::uint16_t {};
enum class BFloat16 : std::uint16_t {};
enum class Float8E4M3 : std::uint8_t {};
enum class Float8E5M2 : std::uint8_t {};
enum class Float8E8M0 : std::uint8_t {};

// As many 16-bit values as a vector has floats.
using Shorts = Vector<std::uint16_t, lanes<float>>;

// GCC splits a generic widening into halves, so x86 names the single instruction.
#if TILEMUL_VECTOR_BYTES == 64
inline Bits widen_shorts(const std::byte* from) {
  return bit_cast<Bits>(_mm512_cvtepu16_epi32(load<__m256i>(from)));
}
inline Integers widen_bytes(const std::byte* from) {
  return bit_cast<Integers>(_mm512_cvtepi8_epi32(load<__m128i>(from)));
}
inline Integers widen_bytes_to_shorts(const std::byte* from) {
  return bit_cast<Integers>(_mm512_cvtepi8_epi16(load<__m256i>(from)));
}
inline Shorts widen_float8(const std::byte* from) {
  return bit_cast<Shorts>(_mm256_cvtepi8_epi16(load<__m128i>(from)));
}
#elif TILEMUL_VECTOR_BYTES == 32
inline Bits widen_shorts(const std::byte* from) {
  return bit_cast<Bits>(_mm256_cvtepu16_epi32(load<__m128i>(from)));
}
inline Integers widen_bytes(const std::byte* from) {
  return bit_cast<Integers>(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
}
inline Integers widen_bytes_to_shorts(const std::byte* from) {
  return bit_cast<Integers>(_mm256_cvtepi8_epi16(load<__m128i>(from)));
}
inline Shorts widen_float8(const std::byte* from) {
  return bit_cast<Shorts>(_mm_cvtepi8_epi16(_mm_loadu_si64(from)));
}
#else
inline Shorts widen_float8(const std::byte* from) {
  return __builtin_convertvector(load<Vector<std::int8_t, lanes<float>>>(from), Shorts);
}
inline Bits widen_shorts(const std::byte* from) { return __builtin_convertvector(load<Shorts>(from), Bits); }
inline Integers widen_bytes(const std::byte* from) {
  return __builtin_convertvector(load<Vector<std::int8_t, lanes<float>>>(from), Integers);
}
inline Integers widen_bytes_to_shorts(const std::byte* from) {
  const auto bytes = load<Vector<std::int8_t, lanes<std::int16_t>>>(from);
  return bit_cast<Integers>(__builtin_convertvector(bytes, Vector<std::int16_t>));
}
#endif

#if TILEMUL_VECTOR_BYTES == 64
inline Floats from_float16(const std::byte* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }
inline Shorts to_float16(Floats values) {
  return bit_cast<Shorts>(_mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}
#elif TILEMUL_VECTOR_BYTES == 32
inline Floats from_float16(const std::byte* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
inline Shorts to_float16(Floats values) {
  return bit_cast<Shorts>(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}
#elif defined(TILEMUL_NEON)
inline Floats from_float16(const std::byte* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
inline Shorts to_float16(Floats values) { return bit_cast<Shorts>(vcvt_f16_f32(values)); }
#else
inline constexpr std::uint32_t exponent_bias_difference = (127U - 15U) << 23U;

inline Floats from_float16(const std::byte* from) {
  const Bits bits = widen_shorts(from);
  const auto magnitude = bit_cast<Integers>(bits & 0x7fffU);
  const Bits normal = bit_cast<Bits>(magnitude << 13) + exponent_bias_difference;
  const auto subnormal = bit_cast<Bits>(__builtin_convertvector(magnitude, Floats) * 0x1p-24F);
  const Bits finite = magnitude < 0x0400 ? subnormal : normal;
  return bit_cast<Floats>((magnitude < 0x7c00 ? finite : normal | 0x7f800000U) | (bits & 0x8000U) << 16U);
}

inline Shorts to_float16(Floats values) {
  const Bits bits = bit_cast<Bits>(values) & 0x7fffffffU;
  const auto magnitude = bit_cast<Floats>(bits);
  const Bits normal = (bits - exponent_bias_difference + 0x0fffU + (bits >> 13U & 1U)) >> 13U;
  // The last place of 0.5 is worth one subnormal step, so the addition does the rounding.
  const Bits subnormal = bit_cast<Bits>(magnitude + 0.5F) - bit_cast<std::uint32_t>(0.5F);
  const Bits special = bits > 0x7f800000U ? broadcast(0x7e00U) : broadcast(0x7c00U);
  const Bits result = magnitude < 0x1p-14F ? subnormal : magnitude < 0x1p16F ? normal : special;
  return __builtin_convertvector(result | (bit_cast<Bits>(values) >> 16U & 0x8000U), Shorts);
}
#endif

inline Shorts to_bfloat16(Floats values) {
  const auto bits = bit_cast<Bits>(values);
  const Bits rounded = bits + 0x7fffU + (bits >> 16U & 1U);
  const auto is_number = values == values;  // NOLINT(misc-redundant-expression)
  return __builtin_convertvector((is_number ? rounded : bits | 0x00400000U) >> 16U, Shorts);
}

// Seven places up, e4m3 is a float16 of 1/256 its value, but for a copy of the sign in the exponent's top
// bit. Adding one to the last place flips that copy only for NaN, so the difference clears it for all else.
// The result is left in units of 256.
inline constexpr float e4m3_unit = 256;

template <class Halves>
Floats from_shifted_e4m3(Halves shifted, int vector = 0) {
  const Halves halves = shifted ^ ((shifted + 0x80U) & 0x4000U);
  return from_float16(bytes_in(halves) + vector * sizeof(Shorts));
}

inline Floats from_e4m3(const std::byte* from) {
  return from_shifted_e4m3(widen_float8(from) << 7U) * e4m3_unit;
}

inline Floats from_e5m2(const std::byte* from) {
  const Shorts halves = widen_float8(from) << 8U;
  return from_float16(bytes_in(halves));
}

// The least is a subnormal float32, and the greatest NaN. Both need the mantissa's top bit.
inline Floats from_e8m0(const std::byte* from) {
  const Integers exponents = widen_bytes(from) & 0xff;
  return bit_cast<Floats>(exponents << 23 | (((exponents == 0) | (exponents == 0xff)) & 0x00400000));
}

template <unsigned MantissaBits, unsigned Bias, int Largest>
auto to_float8(Floats values) {
  constexpr unsigned dropped = 23 - MantissaBits;
  // The last place of this is worth one subnormal step, so adding it does the rounding.
  constexpr float shifter = 1U << (dropped + 1 - Bias);
  const auto magnitude = bit_cast<Floats>(bit_cast<Bits>(values) & 0x7fffffffU);
  const Floats largest = broadcast<float>(Largest);
  const auto bits = bit_cast<Bits>(magnitude > largest ? largest : magnitude);
  const Bits normal =
      (bits - ((127 - Bias) << 23U) + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1U)) >> dropped;
  const Bits subnormal = bit_cast<Bits>(magnitude + shifter) - bit_cast<std::uint32_t>(shifter);
  const Bits number = bits < (128 - Bias) << 23U ? subnormal : normal;
  const Bits result = bits > 0x7f800000U ? broadcast(0x7fU) : number;
  return __builtin_convertvector(result | (bit_cast<Bits>(values) >> 24U & 0x80U),
                                 Vector<std::uint8_t, lanes<float>>);
}

// Reads lanes<Real> consecutive elements.
template <class Real, class Element>
Vector<Real> load_as(const std::byte* from) {
  if constexpr (std::is_same_v<Element, std::int8_t> && std::is_same_v<Real, float>) {
    return __builtin_convertvector(widen_bytes(from), Floats);
  } else if constexpr (std::is_same_v<Element, std::uint8_t> && std::is_same_v<Real, float>) {
    return __builtin_convertvector(widen_bytes(from) & 0xff, Floats);
  } else if constexpr (!std::is_enum_v<Element>) {
    return __builtin_convertvector(load<Vector<Element, lanes<Real>>>(from), Vector<Real>);
  } else if constexpr (std::is_same_v<Real, double>) {
    std::byte padded[sizeof(Shorts)] = {};
    std::memcpy(padded, from, lanes<double> * sizeof(Element));
    const Floats floats = load_as<float, Element>(padded);
    return load_as<double, float>(bytes_in(floats));
  } else if constexpr (std::is_same_v<Element, Float16>) {
    return from_float16(from);
  } else if constexpr (std::is_same_v<Element, Float8E4M3>) {
    return from_e4m3(from);
  } else if constexpr (std::is_same_v<Element, Float8E5M2>) {
    return from_e5m2(from);
  } else if constexpr (std::is_same_v<Element, Float8E8M0>) {
    return from_e8m0(from);
  } else {
    return bit_cast<Floats>(widen_shorts(from) << 16U);
  }
}

template <class Element, class Real>
void store_as(std::byte* to, Vector<Real> values) {
  if constexpr (std::is_same_v<Element, Float16>) {
    store(to, to_float16(values));
  } else if constexpr (std::is_same_v<Element, BFloat16>) {
    store(to, to_bfloat16(values));
  } else if constexpr (std::is_same_v<Element, Float8E4M3>) {
    store(to, to_float8<3, 7, 448>(values));
  } else if constexpr (std::is_same_v<Element, Float8E5M2>) {
    store(to, to_float8<2, 15, 57344>(values));
  } else if constexpr (std::is_integral_v<Element>) {
    const auto limit = broadcast<Real>(std::int64_t{1} << (8 * sizeof(Element) - 1));
    values = values < -limit ? -limit : values;
    values = values < limit - 1 ? values : limit - 1;
    const auto whole = __builtin_convertvector(values, Vector<std::int32_t, lanes<Real>>);
    store(to, __builtin_convertvector(whole, Vector<Element, lanes<Real>>));
  } else {
    store(to, __builtin_convertvector(values, Vector<Element, lanes<Real>>));
  }
}

// Edges and odd strides go through a small buffer with this, so that no vector touches memory that is not its
// own. Strides are in bytes.
template <class Element>
void copy_elements(std::byte* to, std::int64_t to_stride, const std::byte* from, std::int64_t from_stride,
                   std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) store(to + i * to_stride, load<Element>(from + i * from_stride));
}

// Reads at most `count` elements of any stride. The lanes after them are zero.
template <class Real, class Element>
[[gnu::noinline]] Vector<Real> gather_as(const std::byte* from, std::int64_t stride, std::int64_t count) {
  std::byte padded[lanes<Real> * sizeof(Element)] = {};
  copy_elements<Element>(padded, sizeof(Element), from, stride, smaller(lanes<Real>, count));
  return load_as<Real, Element>(padded);
}

// As copy_elements(), for contiguous runs: fills `to_runs` dense runs of `to_bytes`, with zeros where `from`
// has nothing.
[[gnu::noinline]] inline void copy_padded(std::byte* to, std::int64_t to_bytes, std::int64_t to_runs,
                                          const std::byte* from, std::int64_t from_stride,
                                          std::int64_t from_bytes, std::int64_t from_runs) {
  std::memset(to, 0, to_runs * to_bytes);
  for (std::int64_t run = 0; run < from_runs; ++run)
    std::memcpy(to + run * to_bytes, from + run * from_stride, from_bytes);
}

// Calls body.operator()<Element>() with the type that stores `dtype`.
template <class Body>
void with_element(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::float64:
      return body.template operator()<double>();
    case DType::float32:
      return body.template operator()<float>();
    case DType::float16:
      return body.template operator()<Float16>();
    case DType::bfloat16:
      return body.template operator()<BFloat16>();
    case DType::int8:
      return body.template operator()<std::int8_t>();
    case DType::int32:
      return body.template operator()<std::int32_t>();
    case DType::float8_e4m3fn:
      return body.template operator()<Float8E4M3>();
    case DType::float8_e5m2:
      return body.template operator()<Float8E5M2>();
    case DType::float8_e8m0fnu:
      return body.template operator()<Float8E8M0>();
    case DType::uint8:
      return body.template operator()<std::uint8_t>();
    default:  // Indices and codes, which no kernel reads this way.
      __builtin_trap();
  }
}

template <class Real, class Element>
Real read_element(const std::byte* from) {
  if constexpr (std::is_enum_v<Element>) {
    // GCC 12 crashes if it sees through this on the way to a vector of doubles.
    const Bits first_lane = in_register(Bits{load<std::underlying_type_t<Element>>(from)});
    return load_as<float, Element>(bytes_in(first_lane))[0];
  } else {
    return static_cast<Real>(load<Element>(from));
  }
}

template <class Real>
Real read_one(DType dtype, const std::byte* from) {
  Real number = 0;
  with_element(dtype, [&]<class Element>() { number = read_element<Real, Element>(from); });
  return number;
}

}  // namespace tilemul::cpu::TILEMUL_ISA
