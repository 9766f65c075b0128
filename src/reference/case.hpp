// One multiply to be checked, as plain data for designated initialisers. It says nothing of the device.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tilemul/options.hpp"

namespace tilemul::reference {

enum class Order : std::uint8_t {
  row_major,
  column_major,
  rows_outermost,  // The batch axes lie between rows and columns, as attention heads do.
};

// The gaps that follow each line of elements.
enum class Pitch : std::uint8_t {
  aligned,  // Up to the next multiple of 16 bytes, so that a ragged shape still takes the fast path.
  dense,    // None.
  padded,   // Aligned, and 16 bytes more after every axis, so that no two axes can be merged.
  odd,      // An odd stride.
};

enum class Along : std::uint8_t { none, rows, columns, batches, all };

// Whether `along` names this axis of an array of this rank.
[[nodiscard]] bool covers(Along along, int axis, int rank);

// How an array lies in memory.
struct Storage {
  Order order = Order::row_major;
  Pitch pitch = Pitch::aligned;
  int offset = 0;                // Elements past an aligned address.
  int step = 1;                  // The stride of the innermost axis.
  Along reversed = Along::none;  // Negative strides.
  Along repeated = Along::none;  // Zero strides.
  bool far = false;              // The outermost stride is so large that offsets pass 2^31 elements.

  bool operator==(const Storage&) const = default;
};

inline constexpr Storage row_major{};
inline constexpr Storage column_major{.order = Order::column_major};

// The shape of c or bias: [N], [M, 1], [], [M, N], or that of the whole product.
enum class Extent : std::uint8_t { row, column, scalar, matrix, full };

struct Addend {
  Extent extent = Extent::row;
  std::optional<DType> dtype{};  // Unset: the output's.
  Storage storage{};
};

// alpha or out_scale.
struct Factor {
  double value = 1;
  std::optional<DType> array{};  // Set: passed in an array of this dtype.
};

// Which operands have a single axis. The missing extent must be 1.
enum class Vectors : std::uint8_t { none, a, b, both };

struct Case {
  std::int64_t m = 1;
  std::int64_t n = 1;  // Columns of b. A gated activation halves it.
  std::int64_t k = 1;
  Axes a_batch{};
  Axes b_batch{};
  Vectors vectors = Vectors::none;
  DType dtype = DType::bfloat16;
  std::optional<DType> out_dtype{};  // Unset: the usual one.
  Storage a = row_major;
  Storage b = column_major;  // A linear layer's weight.
  Storage out = row_major;
  std::optional<Addend> bias{};
  std::optional<Addend> c{};
  bool c_is_out = false;  // In place of `c`.
  Factor alpha{};
  std::optional<double> beta{};  // With 0, c is all NaN.
  Activation activation = Activation::none;
  GateLayout gate_layout = GateLayout::halves;
  Factor out_scale{};
  Reduction reduction = Reduction::deterministic;
  bool tf32 = false;
  int max_sms = 0;  // On the CPU, the number of threads. 0 means all.
  std::string kernel{};

  [[nodiscard]] DType result_dtype() const;
  [[nodiscard]] Axes a_shape() const;
  [[nodiscard]] Axes b_shape() const;
  [[nodiscard]] Axes product_shape() const;  // Of a @ b.
  [[nodiscard]] Axes out_shape() const;
};

// The options that are not arrays.
[[nodiscard]] Options options_of(const Case& spec);

// One line, with every field that differs from its default.
[[nodiscard]] std::string to_string(const Case& spec);
[[nodiscard]] std::string to_string(const Axes& axes);

}  // namespace tilemul::reference
