// A part of a reduction. A kernel leaves one for each span of a line, and fold.cuh merges those. No order
// here depends on timing, and merging is commutative, so two lanes that exchange theirs get the same bits.
#pragma once

#include "cuda/common/device/element.cuh"
#include "cuda/common/device/operations.cuh"
#include "cuda/ptx/thread.cuh"

namespace tilemul::device {

template <ResultKind kind, class Number>
struct Partial {
  // The sum or the maximum. For logsumexp: the maximum, and then the sum of exp(x - maximum).
  static constexpr int size = partial_numbers(kind);
  Vector<Number, size> state;

  // The value that changes nothing, for places outside the result.
  static __forceinline__ Number neutral() {
    return kind == ResultKind::sum ? 0.0F : ptx::float_from_bits(0xff800000);
  }

  static __forceinline__ Partial empty() { return {{{neutral()}}}; }

  static __forceinline__ Partial select(bool condition, const Partial& x, const Partial& y) {
    Partial chosen;
#pragma unroll
    for (int i = 0; i < size; ++i) chosen.state.values[i] = condition ? x.state.values[i] : y.state.values[i];
    return chosen;
  }

  template <int count>
  static __forceinline__ Partial of(const Number (&values)[count]) {
    Partial partial{{{values[0]}}};
#pragma unroll
    for (int i = 1; i < count; ++i) partial.state.values[0] = combine(partial.state.values[0], values[i]);
    if constexpr (kind == ResultKind::logsumexp) {
      const Number shift = shift_for(partial.state.values[0]);
      partial.state.values[1] = op::exp(values[0] - shift);
#pragma unroll
      for (int i = 1; i < count; ++i) partial.state.values[1] += op::exp(values[i] - shift);
    }
    return partial;
  }

  template <int count>
  __forceinline__ void add(const Number (&values)[count]) {
    const Number before = state.values[0];
#pragma unroll
    for (int i = 0; i < count; ++i) state.values[0] = combine(state.values[0], values[i]);
    if constexpr (kind == ResultKind::logsumexp) {
      const Number shift = shift_for(state.values[0]);
      state.values[1] *= op::exp(before - shift);
#pragma unroll
      for (int i = 0; i < count; ++i) state.values[1] += op::exp(values[i] - shift);
    }
  }

  __forceinline__ void merge(const Partial& other) {
    const Number before = state.values[0];
    state.values[0] = combine(before, other.state.values[0]);
    if constexpr (kind == ResultKind::logsumexp) {
      const Number shift = shift_for(state.values[0]);
      state.values[1] = state.values[1] * op::exp(before - shift) +
                        other.state.values[1] * op::exp(other.state.values[0] - shift);
    }
  }

  __forceinline__ Number result() const {
    if constexpr (kind == ResultKind::logsumexp) {
      return state.values[0] + op::log(state.values[1]);
    } else {
      return state.values[0];
    }
  }

  // That of the lane whose index differs by the bits of `mask`. All lanes must call it.
  __forceinline__ Partial of_lane(uint32 mask) const {
    const auto lane = static_cast<int>((ptx::thread_index() % warp_threads) ^ mask);
    Partial theirs;
#pragma unroll
    for (int i = 0; i < size; ++i) theirs.state.values[i] = shuffle(state.values[i], lane);
    return theirs;
  }

  // Among the lanes that differ only in the bits from `first` up to, but not including, `end`.
  __forceinline__ void merge_lanes(uint32 first, uint32 end) {
#pragma unroll
    for (uint32 mask = first; mask < end; mask *= 2) merge(of_lane(mask));
  }

  // `at` has the span's number in place of the row or the column that is reduced.
  static __forceinline__ Partial* address(const Strided& partials, Position at, int half) {
    return reinterpret_cast<Partial*>(address_of<Number>(partials, at) + half * partials.up_offset);
  }

 private:
  static __forceinline__ Number combine(Number x, Number y) {
    return kind == ResultKind::sum ? x + y : op::maximum(x, y);
  }

  // Subtracting an infinite maximum would make NaN of it.
  static __forceinline__ Number shift_for(Number maximum) {
    return op::abs(maximum) < ptx::float_from_bits(0x7f800000) ? maximum : 0;
  }

  static __forceinline__ float shuffle(float x, int lane) {
    return ptx::float_from_bits(ptx::shuffle(ptx::bits_of(x), lane));
  }

  static __forceinline__ double shuffle(double x, int lane) {
    const uint64 bits = ptx::bits_of(x);
    const uint64 high = ptx::shuffle(static_cast<uint32>(bits >> 32), lane);
    return ptx::double_from_bits(high << 32 | ptx::shuffle(static_cast<uint32>(bits), lane));
  }
};

}  // namespace tilemul::device
