// The vocabulary that device code shares with the host. Device code includes no standard or toolkit header.
#pragma once

#include "formats/host_device/types.hpp"

namespace tilemul::device {

using formats::int8, formats::int32, formats::int64;
using formats::least, formats::greatest;
using formats::uint8, formats::uint16, formats::uint32, formats::uint64;

inline constexpr int warp_threads = 32;
inline constexpr int warpgroup_warps = 4;
inline constexpr int warpgroup_threads = warp_threads * warpgroup_warps;

// As an input of the tensor cores, float32 means tf32.
constexpr int size_of(DType element) { return bits_in(element) / 8; }
constexpr bool is_integral(DType element) { return traits_of(element).kind != NumberKind::floating; }

// How the host prints a value of any enumeration.
struct Enumerator {
  int value;

  template <class Enum>
  constexpr operator Enum() const {  // NOLINT(google-explicit-constructor)
    return static_cast<Enum>(value);
  }
};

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

template <int... indices>
struct Sequence {};

template <int count, int... later>
struct Counting : Counting<count - 1, count - 1, later...> {};

template <int... indices>
struct Counting<0, indices...> {
  using Type = Sequence<indices...>;
};

// 0, 1, ..., count - 1.
template <int count>
using SequenceOf = typename Counting<count>::Type;

template <class Body, int... indices>
constexpr void for_each_index(Sequence<indices...> /*indices*/, [[maybe_unused]] Body body) {
  (body.template operator()<indices>(), ...);
}

// A loop whose index is a template argument.
template <int count, class Body>
constexpr void for_each_index(Body body) {
  for_each_index(SequenceOf<count>{}, body);
}

// The unsigned integer that holds one element's bits.
template <int bytes>
using Bits = Choose<bytes == 1, uint8, Choose<bytes == 2, uint16, Choose<bytes == 4, uint32, uint64>>>;

// What products of this type accumulate in.
template <DType element>
using AccumulatorOf = Choose<is_integral(element), int32, Choose<element == DType::float64, double, float>>;

}  // namespace tilemul::device
