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
    for (std::int64_t column = 0; column < columns; column += step) {
      store(values + column * bytes_of<Real>, value_at(column));
    }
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
    const RealRow row = *this;  // A copy cannot alias the stores.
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
  if constexpr (std::is_integral_v<Sum>) {
    values.update([&](std::int64_t column) {
      return strip.int64_sums ? load_as<Real, std::int64_t>(sums + column * bytes_of<std::int64_t>)
                              : load_as<Real, Sum>(sums + column * bytes_of<Sum>);
    });
  }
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
      constexpr bool is_result_type =
          std::is_floating_point_v<Element> || (std::is_enum_v<Element> && std::is_same_v<Real, float>);
      if constexpr (is_result_type) {
        values.template write<Element>(row_start(epilogue.out, strip, row), epilogue.out.column_stride);
      }
    });
  }
}

inline constexpr std::int64_t integer_chunk = 256;

constexpr std::int64_t clamp(std::int64_t value, std::int64_t low, std::int64_t high) {
  return value < low ? low : smaller(value, high);
}

template <class Element>
void add_integers(std::int64_t* totals, std::int64_t count, const std::byte* from, std::int64_t stride,
                  double factor) {
  const auto whole = static_cast<std::int32_t>(factor);
  for (std::int64_t i = 0; i < count; ++i)
    totals[i] += std::int64_t{whole} * load<Element>(from + i * stride);
}

template <class Element>
void write_integers(const Epilogue& epilogue, const std::int64_t* totals, std::int64_t count, std::byte* to) {
  constexpr std::int64_t limit = std::int64_t{1} << (8 * sizeof(Element) - 1);
  constexpr std::int64_t saturated = std::int64_t{1} << 32;  // Beyond any result, yet safe to scale.
  const std::int64_t lowest = epilogue.activation == Activation::relu ? 0 : -saturated;
  const auto scale = static_cast<std::int64_t>(epilogue.out_scale);
  const std::int64_t stride = epilogue.out.column_stride;
  for (std::int64_t i = 0; i < count; ++i) {
    store(to + i * stride,
          static_cast<Element>(clamp(clamp(totals[i], lowest, saturated) * scale, -limit, limit - 1)));
  }
}

template <class Sum>
void finish_integers(const Epilogue& epilogue, const Strip& strip) {
  for (std::int64_t row = 0; row < strip.rows; ++row) {
    for (std::int64_t column = 0; column < strip.columns; column += integer_chunk) {
      const std::int64_t count = smaller(integer_chunk, strip.columns - column);
      std::int64_t totals[integer_chunk];
      std::memset(totals, 0, count * sizeof(std::int64_t));
      add_integers<Sum>(totals, count, strip.sums + row * strip.stride + column * bytes_of<Sum>, sizeof(Sum),
                        epilogue.alpha);
      const auto add = [&](const Matrix<const std::byte>& term, double factor) {
        if (term.data == nullptr) return;
        const auto add_term =
            term.dtype == DType::int8 ? add_integers<std::int8_t> : add_integers<std::int32_t>;
        add_term(totals, count, row_start(term, strip, row) + column * term.column_stride, term.column_stride,
                 factor);
      };
      add(epilogue.bias, 1);
      add(epilogue.c, epilogue.beta);
      const auto write =
          epilogue.out.dtype == DType::int8 ? write_integers<std::int8_t> : write_integers<std::int32_t>;
      write(epilogue, totals, count,
            row_start(epilogue.out, strip, row) + column * epilogue.out.column_stride);
    }
  }
}

template <class Sum>
void finish(const Epilogue& epilogue, const Strip& strip) {
  if constexpr (std::is_floating_point_v<Sum>) {
    finish_reals<Sum, Sum>(epilogue, strip);
  } else if (!epilogue.integer) {
    finish_reals<float, Sum>(epilogue, strip);
  } else if (strip.int64_sums) {
    finish_integers<std::int64_t>(epilogue, strip);
  } else {
    finish_integers<Sum>(epilogue, strip);
  }
}

}  // namespace tilemul::cpu::TILEMUL_ISA
