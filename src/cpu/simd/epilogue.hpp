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
  void convert(const std::byte* sums, std::int64_t first, bool int64_sums) const {
    update([=](std::int64_t column) {
      return int64_sums ? load_as<Real, std::int64_t>(sums + (first + column) * bytes_of<std::int64_t>)
                        : load_as<Real, std::int32_t>(sums + (first + column) * bytes_of<std::int32_t>);
    });
  }

  void scale(double factor) const {
    if (factor != 1) update([*this, factor](std::int64_t column) { return at(column) * Real(factor); });
  }

  template <class Element>
  void add(const std::byte* from, std::int64_t stride, Real factor) const {
    const std::int64_t contiguous = stride == bytes_of<Element> ? columns : 0;
    update([=, *this](std::int64_t column) {
      const auto sum = [&](const std::byte* terms) {
        return multiply_add(load_as<Real, Element>(terms), broadcast(factor), at(column));
      };
      if (column + step <= contiguous) return sum(from + column * stride);
      std::byte padded[step * sizeof(Element)] = {};
      copy_elements<Element>(padded, sizeof(Element), from + column * stride, stride,
                             smaller(step, columns - column));
      return sum(padded);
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
template <class Real, class Sum>
RealRow<Real> combine(const Epilogue& epilogue, const Strip& strip, std::int64_t row, int half) {
  std::byte* const sums = strip.sums + row * strip.stride + half * strip.up_offset;
  const RealRow<Real> values{sums, strip.columns};
  if constexpr (std::is_integral_v<Sum>) values.convert(sums, 0, strip.int64_sums);
  values.scale(epilogue.alpha);
  const auto add = [&](const Matrix<const std::byte>& term, double factor) {
    if (term.data == nullptr) return;
    with_element(term.dtype, [&]<class Element>() {
      values.template add<Element>(row_start(term, strip, row) + half * term.up_offset, term.column_stride,
                                   Real(factor));
    });
  };
  add(epilogue.bias, 1);
  add(epilogue.c, epilogue.beta);
  return values;
}

template <class Real, class Sum>
void finish_reals(const Epilogue& epilogue, const Strip& strip) {
  for (std::int64_t row = 0; row < strip.rows; ++row) {
    const RealRow<Real> values = combine<Real, Sum>(epilogue, strip, row, 0);
    const RealRow<Real> ups = epilogue.gated ? combine<Real, Sum>(epilogue, strip, row, 1) : values;
    with_activation<Real>(epilogue.activation, [&](const auto& function) {
      values.update([=](std::int64_t column) { return function(values.at(column), ups.at(column)); });
    });
    values.scale(epilogue.out_scale);
    with_element(epilogue.out.dtype, [&]<class Element>() {
      // Integers come only from float64 values, and 16-bit floats only from float32.
      if constexpr (std::is_same_v<Real, float> ? !std::is_integral_v<Element> : !std::is_enum_v<Element>) {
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
                        .int64_sums = false,
                        .first_row = strip.first_row + row,
                        .first_column = strip.first_column + first,
                        .rows = 1,
                        .columns = smaller(chunk_columns, strip.columns - first)};
      RealRow<double>{values, chunk.columns}.convert(strip.sums + row * strip.stride, first,
                                                     strip.int64_sums);
      finish_reals<double, double>(epilogue, chunk);
    }
  }
}

template <class Sum>
void finish(const Epilogue& epilogue, const Strip& strip) {
  if constexpr (std::is_floating_point_v<Sum>) {
    finish_reals<Sum, Sum>(epilogue, strip);
  } else if (!epilogue.integer) {
    finish_reals<float, Sum>(epilogue, strip);
  } else {
    finish_integers(epilogue, strip);
  }
}

}  // namespace tilemul::cpu::TILEMUL_ISA
