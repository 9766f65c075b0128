// The vocabulary that device code shares with the host. Device code includes no standard or toolkit header.
#pragma once

namespace tilemul::device {

// As an input of the tensor cores, float32 means tf32.
enum class Element : unsigned char {
  float32,
  float16,
  bfloat16,
  int8,
  int32,
  float8_e4m3fn,
  float8_e5m2,
  float8_e8m0fnu,
  uint8,
  int64,
  float64
};

using int8 = signed char;
using uint8 = unsigned char;
using uint16 = unsigned short;
using int32 = int;
using uint32 = unsigned int;
using int64 = long long;
using uint64 = unsigned long long;

inline constexpr int warp_threads = 32;
inline constexpr int warpgroup_warps = 4;
inline constexpr int warpgroup_threads = warp_threads * warpgroup_warps;

constexpr int size_of(Element element) {
  if (element == Element::int64 || element == Element::float64) return 8;
  if (element == Element::float32 || element == Element::int32) return 4;
  return element == Element::float16 || element == Element::bfloat16 ? 2 : 1;
}

constexpr bool is_integer(Element element) {
  return element == Element::int8 || element == Element::int32 || element == Element::uint8 ||
         element == Element::int64;
}

constexpr bool is_float8(Element element) {
  return element == Element::float8_e4m3fn || element == Element::float8_e5m2;
}

// The driver's opaque description of a tensor, for TMA.
struct alignas(64) TensorMap {
  uint64 words[16];
};

// Elements that one instruction loads or stores together.
template <class T, int count>
struct alignas(sizeof(T) * count < 16 ? sizeof(T) * count : 16) Vector {
  T values[count];
};

template <bool condition, class IfTrue, class IfFalse>
struct Choice {
  using Type = IfTrue;
};

template <class IfTrue, class IfFalse>
struct Choice<false, IfTrue, IfFalse> {
  using Type = IfFalse;
};

template <bool condition, class IfTrue, class IfFalse>
using Choose = typename Choice<condition, IfTrue, IfFalse>::Type;

// The unsigned integer that holds one element's bits.
template <int bytes>
using Bits = Choose<bytes == 1, uint8, Choose<bytes == 2, uint16, Choose<bytes == 4, uint32, uint64>>>;

// What products of this type are summed in.
template <Element element>
using SumOf = Choose<is_integer(element), int32, Choose<element == Element::float64, double, float>>;

template <class T>
constexpr T least(T a, T b) {
  return b < a ? b : a;
}

template <class T>
constexpr T greatest(T a, T b) {
  return a < b ? b : a;
}

}  // namespace tilemul::device
