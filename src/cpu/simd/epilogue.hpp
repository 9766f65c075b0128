// The epilogue: turns a strip of finished sums, still in the cache, into elements of the result.
//
// Each row takes one short pass for every step that the call asks for. Edges and strided arrays go through
// the same vector arithmetic as the rest, so an element's bits do not depend on where it lies. A row of c is
// read before that row of the result is written, so the two may be one array.
#pragma once

#include "cpu/simd/activations.hpp"
#include "cpu/simd/convert.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

template <class Byte>
Byte* row_start(const Matrix<Byte>& matrix, const Strip& strip, std::int64_t row) {
  return matrix.data + (strip.first_row + row) * matrix.row_stride +
         strip.first_column * matrix.column_stride;
}

// One row of values, padded to whole vectors.
template <class Real>
struct RealRow {
  using Reals = Vector<Real>;
  static constexpr std::int64_t step = lanes<Real>;

  std::byte* values;
  std::int64_t columns;

  [[nodiscard]] Reals at(std::int64_t column) const { return load<Reals>(values + column * bytes_of<Real>); }

  template <class Function>
  void update(const Function& value_at) const {
    const RealRow row = *this;  // A copy cannot alias the stores.
    for (std::int64_t column = 0; column < row.columns; column += step) {
      store(row.values + column * bytes_of<Real>, value_at(column));
    }
  }

  // Takes the values from integer sums, which may be in the same place if they are no narrower.
  void convert(const std::byte* sums, std::int64_t first, DType dtype) const {
    update([=](std::int64_t column) {
      return dtype == DType::int64
                 ? load_as<Real, std::int64_t>(sums + (first + column) * bytes_of<std::int64_t>)
                 : load_as<Real, std::int32_t>(sums + (first + column) * bytes_of<std::int32_t>);
    });
  }

  void scale(double factor) const {
    if (factor != 1) update([*this, factor](std::int64_t column) { return at(column) * Real(factor); });
  }

  // Replaces each value with function(value, element), where the elements are those from `from` on.
  template <class Function>
  void merge(const std::byte* from, DType dtype, std::int64_t stride, const Function& function) const {
    if (stride == 0) {
      const Reals element = broadcast(read_one<Real>(dtype, from));
      return update([=, *this](std::int64_t column) { return function(at(column), element); });
    }
    with_element(dtype, [&]<class Element>() {
      const std::int64_t contiguous = stride == bytes_of<Element> ? columns : 0;
      update([=, *this](std::int64_t column) {
        const std::byte* const elements = from + column * stride;
        return function(at(column), column + step <= contiguous
                                        ? load_as<Real, Element>(elements)
                                        : gather_as<Real, Element>(elements, stride, columns - column));
      });
    });
  }

  template <class Element>
  void write(std::byte* to, std::int64_t stride) const {
    const RealRow row = *this;
    std::int64_t column = 0;
    for (; stride == bytes_of<Element> && column + step <= row.columns; column += step) {
      store_as<Element, Real>(to + column * stride, row.at(column));
    }
    for (; column < row.columns; column += step) {
      std::byte rounded[step * sizeof(Element)];
      store_as<Element, Real>(rounded, row.at(column));
      copy_elements<Element>(to + column * stride, stride, rounded, sizeof(Element),
                             smaller(step, row.columns - column));
    }
  }
};

// alpha * sum + bias + beta * c, in place, for the gate (half 0) or the up columns (half 1) of one row.
template <class Real>
RealRow<Real> combine(const Epilogue& epilogue, const Strip& strip, std::int64_t row, int half) {
  std::byte* const sums = strip.sums + row * strip.stride + half * strip.up_offset;
  const RealRow<Real> values{sums, strip.columns};
  if (strip.dtype == DType::int32 || strip.dtype == DType::int64) values.convert(sums, 0, strip.dtype);
  values.scale(epilogue.alpha);
  const auto add = [&](const Matrix<const std::byte>& term, double factor) {
    if (term.data == nullptr) return;
    values.merge(row_start(term, strip, row) + half * term.up_offset, term.dtype, term.column_stride,
                 [factors = broadcast(Real(factor))](Vector<Real> sum, Vector<Real> terms) {
                   return multiply_add(terms, factors, sum);
                 });
  };
  add(epilogue.bias, 1);
  add(epilogue.c, epilogue.beta);
  return values;
}

// Integers come only from float64 values, and narrow floats only from float32.
template <class Real, class Element>
inline constexpr bool is_result =
    std::is_same_v<Real, float> ? !std::is_integral_v<Element> && !std::is_same_v<Element, Float8E8M0>
                                : std::is_signed_v<Element>;

template <class Real>
void finish_reals(const Epilogue& epilogue, const Strip& strip) {
  for (std::int64_t row = 0; row < strip.rows; ++row) {
    const RealRow<Real> values = combine<Real>(epilogue, strip, row, 0);
    const RealRow<Real> ups = epilogue.gated ? combine<Real>(epilogue, strip, row, 1) : values;
    with_activation<Real>(epilogue.activation, [&](const auto& function) {
      values.update([=](std::int64_t column) { return function(values.at(column), ups.at(column)); });
    });
    values.scale(epilogue.out_scale);
    if (const Matrix<const std::byte>& weights = epilogue.weights; weights.data != nullptr) {
      values.merge(row_start(weights, strip, row), weights.dtype, weights.column_stride,
                   [](Vector<Real> value, Vector<Real> weight) { return value * weight; });
    }
    with_element(epilogue.out.dtype, [&]<class Element>() {
      if constexpr (is_result<Real, Element>) {
        values.template write<Element>(row_start(epilogue.out, strip, row), epilogue.out.column_stride);
      }
    });
  }
}

// An integer epilogue is exact in float64. Its terms are whole numbers, and c and bias add less than 2^48, so
// a value can pass 2^53, where rounding starts, only on its way to being clamped.
inline void finish_integers(const Epilogue& epilogue, const Strip& strip) {
  constexpr std::int64_t chunk_columns = 512;
  alignas(cache_line_bytes) std::byte values[chunk_columns * sizeof(double)];
  for (std::int64_t row = 0; row < strip.rows; ++row) {
    for (std::int64_t first = 0; first < strip.columns; first += chunk_columns) {
      const Strip chunk{.sums = values,
                        .stride = 0,
                        .up_offset = 0,
                        .dtype = DType::float64,
                        .first_row = strip.first_row + row,
                        .first_column = strip.first_column + first,
                        .rows = 1,
                        .columns = smaller(chunk_columns, strip.columns - first)};
      RealRow<double>{values, chunk.columns}.convert(strip.sums + row * strip.stride, first, strip.dtype);
      finish_reals<double>(epilogue, chunk);
    }
  }
}

inline void finish(const Epilogue& epilogue, const Strip& strip) {
  if (epilogue.integer) return finish_integers(epilogue, strip);
  if (strip.dtype == DType::float64) return finish_reals<double>(epilogue, strip);
  finish_reals<float>(epilogue, strip);
}

}  // namespace tilemul::cpu::TILEMUL_ISA
