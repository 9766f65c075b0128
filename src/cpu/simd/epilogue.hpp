// The arithmetic of an epilogue program, and the function for each pass. That is chosen when the plan is
// made, so running a pass costs one call and its loops.
#pragma once

#include "cpu/simd/functions.hpp"
#include "cpu/simd/reductions.hpp"
#include "cpu/simd/transfers.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

// One row of an operand. A uniform one is loaded once.
template <class Real, bool IsUniform>
struct OperandRow {
  explicit OperandRow(const std::byte* row)
      : data(row), first(IsUniform ? load<Vector<Real>>(row) : Vector<Real>{}) {}

  [[nodiscard]] Vector<Real> at(std::int64_t offset) const {
    return IsUniform ? first : load<Vector<Real>>(data + offset);
  }

  const std::byte* data;
  Vector<Real> first;
};

// Stores function(operands...) for each vector. A short function is unrolled, or its loop would cost as much.
template <class Real, unsigned Uniform, bool IsShort, class Function, int... I>
[[gnu::always_inline]] inline void map_rows(const Pass& pass, const Chunk& chunk, const Function& function,
                                            std::integer_sequence<int, I...> /*operands*/) {
  ValueRows from[] = {chunk.values[pass.operands[I]]...};
  Destination to(pass, chunk);
  to.publish(pass, chunk);
  const std::int64_t bytes = pass.varies_along ? chunk.columns * bytes_of<Real> : vector_bytes;
  const auto map_row = [&](const auto... rows) __attribute__((always_inline)) {
    std::int64_t at = 0;
    for (; IsShort && at + 3 * vector_bytes < bytes; at += 4 * vector_bytes) {
      unrolled<4>([&](std::int64_t i) __attribute__((always_inline)) {
        store(to.data + at + i * vector_bytes, function(rows.at(at + i * vector_bytes)...));
      });
    }
    for (; at < bytes; at += vector_bytes) store(to.data + at, function(rows.at(at)...));
  };
  do {
    map_row(OperandRow<Real, (Uniform >> I & 1U) != 0>(from[I].data)...);
    ((from[I].data += from[I].stride), ...);
    to.data += to.stride;
  } while (--to.rows > 0);
}

template <class Real, int Operands, unsigned Uniform, bool IsShort, class Function>
[[gnu::flatten]] void apply(const Pass& pass, const Chunk& chunk) {
  map_rows<Real, Uniform, IsShort>(pass, chunk, Function{}, std::make_integer_sequence<int, Operands>{});
}

// For a function of one operand, whose own cost hides that of the loop.
template <class Real, class Function>
PassFunction long_function(Function /*function*/) {
  return apply<Real, 1, 0, false, Function>;
}

// The operands are never all uniform.
template <class Real, int Operands, unsigned Uniform = (1U << Operands) - 2, class Function>
PassFunction short_function(const Pass& pass, Function function) {
  if constexpr (Uniform > 0) {
    if (pass.uniform != Uniform) return short_function<Real, Operands, Uniform - 1>(pass, function);
  }
  return apply<Real, Operands, Uniform, true, Function>;
}

template <class Real>
[[gnu::flatten]] void apply_silu(const Pass& pass, const Chunk& chunk) {
  const auto silu = [beta = static_cast<Real>(pass.constant)](Vector<Real> x) {
    return x * sigmoid(beta * x);
  };
  map_rows<Real, 0, false>(pass, chunk, silu, std::make_integer_sequence<int, 1>{});
}

template <class Real>
void set_constant(const Pass& pass, const Chunk& chunk) {
  const Destination to(pass, chunk);
  to.publish(pass, chunk);
  store(to.data, broadcast(static_cast<Real>(pass.constant)));
}

// The index of each row, or of each column.
template <class Real>
void set_indices(const Pass& pass, const Chunk& chunk) {
  const Destination to(pass, chunk);
  to.publish(pass, chunk);
  for (std::int64_t row = 0; pass.varies_down && row < to.rows; ++row)
    store(to.data + row * to.stride, broadcast(static_cast<Real>(chunk.first_row + row)));
  for (std::int64_t i = 0; pass.varies_along && i < chunk.columns; i += lanes<Real>)
    store(to.data + i * bytes_of<Real>, lane_indices<Real>() + static_cast<Real>(chunk.first_column + i));
}

// The sums are int64 only in the tiles whose K is long enough to need it.
template <class Real>
void convert_sums(const Pass& pass, const Chunk& chunk) {
  const ValueRows from = chunk.values[pass.operands[0]];
  const Destination to(pass, chunk);
  to.publish(pass, chunk);
  const std::int64_t columns = chunk.columns;
  const auto convert = [=]<class Sum>() {
    for (std::int64_t row = 0; row < to.rows; ++row) {
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < columns; i += lanes<Real>) {
        store(to.data + row * to.stride + i * bytes_of<Real>,
              load_as<Real, Sum>(from.data + row * from.stride + i * bytes_of<Sum>));
      }
    }
  };
  if (chunk.sums_dtype == DType::int64) return convert.template operator()<std::int64_t>();
  convert.template operator()<std::int32_t>();
}

template <class Real, class Mask>
Vector<Real> one_where(Mask holds) {
  return holds ? broadcast(Real(1)) : Vector<Real>{};
}

template <class Real>
PassFunction operation_function(const Pass& pass) {
  using V = Vector<Real>;
  switch (pass.operation) {
    case Operation::accumulator:
      return convert_sums<Real>;
    case Operation::input:
      return transfer_function<Real>(pass);
    case Operation::constant:
    case Operation::column_count:
      return set_constant<Real>;
    case Operation::row:
    case Operation::column:
      return set_indices<Real>;
    case Operation::negate:
      return short_function<Real, 1>(pass, [](V x) { return -x; });
    case Operation::abs:
      return short_function<Real, 1>(pass, [](V x) { return absolute(x); });
    case Operation::exp:
      return long_function<Real>([](V x) { return exponential(x); });
    case Operation::log:
      return long_function<Real>([](V x) { return logarithm(x); });
    case Operation::tanh:
      return long_function<Real>([](V x) { return hyperbolic_tangent(x); });
    case Operation::erf:
      return long_function<Real>([](V x) { return error_function(x); });
    case Operation::sigmoid:
      return long_function<Real>([](V x) { return logistic(x, exponential(-absolute(x))); });
    case Operation::sqrt:
      return long_function<Real>([](V x) { return square_root(x); });
    case Operation::rsqrt:
      return long_function<Real>([](V x) { return Real(1) / square_root(x); });
    case Operation::gelu:
      return long_function<Real>([](V x) { return x * normal_distribution(x); });
    case Operation::gelu_tanh:  // (1 + tanh(y)) / 2 is sigmoid(2 y).
      return long_function<Real>(
          [](V x) { return x * sigmoid(Real(1.5957691216057308) * x * (Real(1) + Real(0.044715) * x * x)); });
    case Operation::silu:
      return pass.constant == 1 ? long_function<Real>([](V x) { return x * sigmoid(x); }) : apply_silu<Real>;
    case Operation::add:
      return short_function<Real, 2>(pass, [](V x, V y) { return x + y; });
    case Operation::subtract:
      return short_function<Real, 2>(pass, [](V x, V y) { return x - y; });
    case Operation::multiply:
      return short_function<Real, 2>(pass, [](V x, V y) { return x * y; });
    case Operation::divide:
      return short_function<Real, 2>(pass, [](V x, V y) { return x / y; });
    case Operation::maximum:
      return short_function<Real, 2>(pass, [](V x, V y) { return maximum(x, y); });
    case Operation::minimum:
      return short_function<Real, 2>(pass, [](V x, V y) { return minimum(x, y); });
    case Operation::less:
      return short_function<Real, 2>(pass, [](V x, V y) { return one_where<Real>(x < y); });
    case Operation::less_equal:
      return short_function<Real, 2>(pass, [](V x, V y) { return one_where<Real>(x <= y); });
    case Operation::equal:
      return short_function<Real, 2>(pass, [](V x, V y) { return one_where<Real>(x == y); });
    case Operation::not_equal:
      return short_function<Real, 2>(pass, [](V x, V y) { return one_where<Real>(x != y); });
    case Operation::fma:
      if constexpr (!has_fused_multiply_add) {
        if (pass.must_fuse)
          return short_function<Real, 3>(pass, [](V x, V y, V z) { return fused_by_lane(x, y, z); });
      }
      return short_function<Real, 3>(pass, [](V x, V y, V z) { return multiply_add(x, y, z); });
    case Operation::where:
      return short_function<Real, 3>(pass, [](V condition, V x, V y) { return condition != 0 ? x : y; });
  }
  __builtin_trap();
}

template <class Real>
PassFunction pass_function(const Pass& pass) {
  switch (pass.kind) {
    case Pass::Kind::operation:
      return operation_function<Real>(pass);
    case Pass::Kind::take:
    case Pass::Kind::store:
      return transfer_function<Real>(pass);
    case Pass::Kind::spread:
      return apply<Real, 1, 1, false, decltype([](Vector<Real> x) { return x; })>;
    case Pass::Kind::quantize:
      return pass.quantizes_to_integers ? quantize_rows<true> : quantize_rows<false>;
    case Pass::Kind::reduce:
      return reduction_function<Real>(pass);
  }
  __builtin_trap();
}

inline PassFunction function_for(const Pass& pass, DType real) {
  return real == DType::float64 ? pass_function<double>(pass) : pass_function<float>(pass);
}

}  // namespace tilemul::cpu::TILEMUL_ISA
