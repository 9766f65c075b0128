// The reductions of an epilogue. A pass leaves a partial result for each segment, and a fold combines those
// in order.
#pragma once

#include "cpu/simd/convert.hpp"
#include "cpu/simd/functions.hpp"
#include "cpu/simd/value_rows.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

// A partial result in each lane.
template <class Real, ResultForm::Kind Kind>
struct Partial {
  using V = Vector<Real>;
  static constexpr bool is_logsumexp = Kind == ResultForm::Kind::logsumexp;
  static constexpr std::int64_t planes = is_logsumexp ? 2 : 1;
  static constexpr Real of_nothing = Kind == ResultForm::Kind::sum ? 0 : -__builtin_inff();

  V value;  // Under logsumexp: the maximum.
  V sum;    // Under logsumexp: that of e^(x - maximum).

  static Partial of(V values) { return {values, broadcast(Real(1))}; }

  static Partial read(const std::byte* from, std::int64_t stride) {
    return {load<V>(from), is_logsumexp ? load<V>(from + stride) : V{}};
  }

  [[nodiscard]] Partial with(const Partial& other) const {
    if constexpr (Kind == ResultForm::Kind::sum) {
      return {value + other.value, sum};
    } else if constexpr (!is_logsumexp) {
      return {maximum(value, other.value), sum};
    } else {
      // The difference of two equal infinities would be NaN.
      const V ratio = exponential(value == other.value ? V{} : -absolute(value - other.value));
      return {maximum(value, other.value),
              value < other.value ? sum * ratio + other.sum : sum + other.sum * ratio};
    }
  }

  template <int Distance = lanes<Real> / 2>
  [[nodiscard]] Partial across_lanes() const {
    const Partial both = with({exchanged<Distance>(value), exchanged<Distance>(sum)});
    if constexpr (Distance > 1) return both.template across_lanes<Distance / 2>();
    return both;
  }

  [[nodiscard]] V result() const { return is_logsumexp ? value + logarithm(sum) : value; }

  // Where the pass keeps the first line of a segment.
  static std::byte* part_of(const Pass& pass, const Partials& partials, std::int64_t segment) {
    return partials.data + (segment * pass.parts_per_segment + pass.part) * planes * partials.stride;
  }

  static void reduce_along(const Pass& pass, const Chunk& chunk) {
    const ValueRows from = chunk.values[pass.operands[0]];
    const Partials partials = chunk.partials[pass.reduction];
    for (std::int64_t first = 0; first < chunk.columns; first += segment_columns) {
      const std::int64_t count = smaller(segment_columns, chunk.columns - first);
      const std::int64_t segment = (chunk.first_column + first - chunk.origin_column) / segment_columns;
      std::byte* to =
          part_of(pass, partials, segment) + (chunk.first_row - chunk.origin_row) * bytes_of<Real>;
      for (std::int64_t row = 0; row < chunk.rows; ++row, to += bytes_of<Real>) {
        const auto at = [&](std::int64_t i) {
          return of(load_first(from.data + row * from.stride + (first + i) * bytes_of<Real>, count - i,
                               of_nothing));
        };
        Partial partial = at(0);
        for (std::int64_t i = lanes<Real>; i < count; i += lanes<Real>) partial = partial.with(at(i));
        partial = partial.across_lanes();
        store(to, partial.value[0]);
        if (is_logsumexp) store(to + partials.stride, partial.sum[0]);
      }
    }
  }

  static void reduce_down(const Pass& pass, const Chunk& chunk) {
    const ValueRows from = chunk.values[pass.operands[0]];
    const Partials partials = chunk.partials[pass.reduction];
    const std::int64_t bytes = chunk.columns * bytes_of<Real>;
    for (std::int64_t row = 0; row < chunk.rows; ++row) {
      const std::int64_t place = chunk.first_row + row - chunk.origin_row;
      std::byte* const to = part_of(pass, partials, place / segment_rows) +
                            (chunk.first_column - chunk.origin_column) * bytes_of<Real>;
      for (std::int64_t at = 0; at < bytes; at += vector_bytes) {
        Partial partial = of(load<V>(from.data + row * from.stride + at));
        if (place % segment_rows != 0) partial = read(to + at, partials.stride).with(partial);
        store(to + at, partial.value);
        if (is_logsumexp) store(to + at + partials.stride, partial.sum);
      }
    }
  }

  static void fold(const Fold& job) {
    const auto [data, stride] = job.partials;
    for (std::int64_t line = 0; line < job.lines; line += lanes<Real>) {
      Partial total{broadcast(of_nothing), V{}};
      for (std::int64_t part = 0; part < job.parts; ++part)
        total = total.with(read(data + part * planes * stride + line * bytes_of<Real>, stride));
      const V results = total.result();
      copy_elements<Real>(job.to + line * job.to_stride, job.to_stride, bytes_in(results), sizeof(Real),
                          smaller(lanes<Real>, job.lines - line));
    }
  }
};

// Calls body.operator()<Partial>().
template <class Real, class Body>
auto with_reduction(ResultForm::Kind kind, const Body& body) {
  using enum ResultForm::Kind;
  if (kind == sum) return body.template operator()<Partial<Real, sum>>();
  if (kind == max) return body.template operator()<Partial<Real, max>>();
  return body.template operator()<Partial<Real, logsumexp>>();
}

template <class Real>
PassFunction reduction_function(const Pass& pass) {
  return with_reduction<Real>(pass.form.kind, [&pass]<class P>() -> PassFunction {
    return pass.reduces_along ? P::reduce_along : P::reduce_down;
  });
}

inline void fold(const Fold& job) {
  const auto run = [&job]<class P>() { P::fold(job); };
  if (job.real == DType::float64) return with_reduction<double>(job.kind, run);
  with_reduction<float>(job.kind, run);
}

}  // namespace tilemul::cpu::TILEMUL_ISA
