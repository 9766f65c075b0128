// A validated multiply, in two parts: the Problem, which a Plan is made for, and the Arguments, which may
// change from run to run. describe() makes both from views.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "tilemul/options.hpp"

namespace tilemul {

inline constexpr int max_batch_axes = max_rank - 2;

// Where the elements of one array lie. Element (batch..., row, column) is at the sum of each index times its
// stride. The stride of a broadcast axis, and of any axis of extent 1, is 0.
struct Layout {
  DType dtype = DType::float32;
  int alignment_bytes = 1;  // The largest power of two, up to 16, that divides the pointer.
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  std::array<std::int64_t, max_batch_axes> batch_strides{};
  // Under a gated activation, for b, c and bias: the strides above walk the gate columns, and each one's up
  // column lies this many elements further on. That covers both gate layouts.
  std::int64_t up_offset = 0;

  bool operator==(const Layout&) const = default;
};

// How alpha or out_scale is given. A plan for `number` also accepts 1.
struct ScalarForm {
  enum class Kind : std::uint8_t { one, number, array };

  Kind kind = Kind::one;
  DType dtype = DType::float32;  // Of the array.

  bool operator==(const ScalarForm&) const = default;
};

// out[m, n] = epilogue(a[m, k] @ b[k, n]) for each batch. Holds no pointers.
struct Problem {
  Device device;
  std::int64_t m = 0;
  std::int64_t n = 0;  // Columns of out. Under a gated activation b has twice as many.
  std::int64_t k = 0;
  // Outermost first, after axes have been merged with each other, and into m, wherever the strides allow.
  // Entries from batch_axes on are 1.
  int batch_axes = 0;
  std::array<std::int64_t, max_batch_axes> batch_shape{1, 1, 1, 1, 1, 1};
  Layout a;
  Layout b;
  Layout out;
  std::optional<Layout> c;  // Absent when beta is 0.
  std::optional<Layout> bias;
  ScalarForm alpha;
  ScalarForm out_scale;
  Activation activation = Activation::none;

  [[nodiscard]] std::int64_t batch_count() const {
    std::int64_t count = 1;
    for (const std::int64_t extent : batch_shape) count *= extent;
    return count;
  }

  bool operator==(const Problem&) const = default;
};

[[nodiscard]] std::size_t hash(const Problem& problem);

struct ScalarArgument {
  double number = 1.0;
  const void* array = nullptr;
};

// Each pointer must be at least as aligned as its Layout says.
struct Arguments {
  const void* a = nullptr;
  const void* b = nullptr;
  void* out = nullptr;
  const void* c = nullptr;
  const void* bias = nullptr;
  ScalarArgument alpha{};
  double beta = 1.0;
  ScalarArgument out_scale{};
};

struct Description {
  Problem problem;
  PlanOptions options;
  Arguments arguments;
};

// Checks shapes, dtypes, devices and overlap, and touches no element. Operands follow NumPy's matmul: leading
// axes are batches and broadcast, and an operand with one axis is a vector.
[[nodiscard]] Description describe(const View& a, const View& b, const MutableView& out,
                                   const Options& options = {});

// The shape that `out` must have.
[[nodiscard]] Axes result_shape(const Axes& a, const Axes& b, Activation activation = Activation::none);

// The usual dtype of `out`: the operands' own, or int32 for int8.
[[nodiscard]] DType result_dtype(DType a, DType b);

}  // namespace tilemul
