// A validated multiply, in two parts: the Problem, which a Plan is made for, and the Arguments, which may
// change from run to run. describe() makes both from views.
//
// Description, Arguments, the functions, and a Problem's device, m, n and k are stable. The Problem's other
// members, and their types, are here so that it can be a value, and may change in any release.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "tilemul/groups.hpp"
#include "tilemul/operand.hpp"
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
  // For an array whose columns are paired, as b's are under a gated activation: the strides above walk the
  // gate columns, and each one's up column lies this many elements further on. That covers both layouts.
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

enum class Storage : std::uint8_t { plain, packed, sparse };

// How the stored array of a or b becomes the matrix that is multiplied. A dense operand has the defaults.
//
// Everything here is oriented as the operand is in the product, [M, K] or [K, N], whichever way round it was
// given. Each Layout's row and column strides step along those axes, from block to block for scale and zeros.
// None has an up_offset: they are indexed by b's own columns, which Problem::column_of_b() gives.
struct Encoding {
  // Unless it is plain, the operand's Layout is that of the codes or the values, and has no up_offset either.
  Storage storage = Storage::plain;
  PackedFormat format = PackedFormat::int4;
  // Whether the codes, or the groups of four, run along K. They do in x @ w.T, and not in dy @ w.
  bool along_k = true;
  bool has_order = false;
  Block block{};
  std::optional<Layout> scale{};
  std::optional<Layout> zeros{};
  std::optional<Layout> row_scale{};
  std::optional<Layout> positions{};

  [[nodiscard]] bool is_dense() const { return storage == Storage::plain && !scale; }

  bool operator==(const Encoding&) const = default;
};

// An array of int32 or int64 with one axis.
struct IndexLayout {
  DType dtype = DType::int32;
  std::int64_t stride = 0;

  bool operator==(const IndexLayout&) const = default;
};

// The groups are the problem's one batch axis, even if there is only one or none; an array that has no such
// axis has a batch stride of 0. The ragged one of m, n and k is the total, T. Positions along it count from
// the start of the arrays, not of the group, and so do blocks of scales. But along a ragged K a scale has the
// group axis, and its blocks count from the start of the group.
struct Grouping {
  enum class Form : std::uint8_t { ragged_m, ragged_n, ragged_k, masked };

  Form form = Form::ragged_m;
  IndexLayout offsets;  // Or the counts.
  std::optional<IndexLayout> rows;
  std::int64_t source_rows = 0;  // With `rows`: how many a has, or along a ragged K how many b has.
  std::optional<Layout> row_weights;
  // Along a ragged K: how many blocks the scales of a and of b have for each group.
  std::array<std::int64_t, 2> scale_blocks{1, 1};
  // For compact scales. A group's first block is then start / block, not 0, and the groups' scales overlap.
  std::array<bool, 2> skips_blocks{};
  // Along a ragged K: every offset is a multiple of `padding`. Only a layer that makes them can promise that.
  bool is_padded = false;

  static constexpr std::int64_t padding = 128;

  bool operator==(const Grouping&) const = default;
};

// One input or output of an epilogue program. It has m rows and n columns, but for these:
//   an index or a row's reduction has one column, and a column's reduction has one row;
//   scales have a row and a column for each block, and are never paired.
// Along a ragged axis, an input or a reduction of that axis may have a batch stride, for the groups.
struct EpilogueArray {
  int slot = 0;
  std::optional<Layout> layout{};  // Unset for a number.
  std::int64_t table_rows = 0;
  std::int64_t table_columns = 0;  // Column j of n reads the table's column j % table_columns.

  bool operator==(const EpilogueArray&) const = default;
};

struct EpilogueLayouts {
  std::shared_ptr<const EpilogueProgram> program;
  std::vector<EpilogueArray> inputs{};   // One for each of the program's.
  std::vector<EpilogueArray> outputs{};  // The first is `out`.

  bool operator==(const EpilogueLayouts& other) const;
};

// out[m, n] = epilogue(a[m, k] @ b[k, n]) for each batch. Holds no pointers.
struct Problem {
  Device device;
  std::int64_t m = 0;
  std::int64_t n = 0;  // The columns of b, or its pairs of columns if is_paired().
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
  GateLayout gate_layout = GateLayout::halves;
  Encoding a_encoding;
  Encoding b_encoding;
  std::optional<Grouping> grouping;
  std::optional<EpilogueLayouts> epilogue;

  // Whether a gated activation, or an epilogue program, splits the product's columns.
  [[nodiscard]] bool is_paired() const;

  // The column of b behind a column of out. `half` is 1 for the up column of a gated activation, else 0.
  [[nodiscard]] std::int64_t column_of_b(std::int64_t column, int half) const {
    return gate_layout == GateLayout::halves ? column + half * n : 2 * column + half;
  }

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

struct EncodingArguments {
  const void* scale = nullptr;
  const void* zeros = nullptr;
  const void* row_scale = nullptr;
  const void* positions = nullptr;
  const void* order = nullptr;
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
  EncodingArguments a_encoding{};
  EncodingArguments b_encoding{};
  const void* offsets = nullptr;  // Or the counts.
  const void* rows = nullptr;
  const void* row_weights = nullptr;
  std::vector<ScalarArgument> epilogue{};  // The program's arguments, in order.
  std::vector<void*> results{};            // As in Options.
};

struct Description {
  Problem problem;
  PlanOptions options;
  Arguments arguments;
};

// Checks shapes, dtypes, devices and overlap, and touches no element. Operands follow NumPy's matmul: leading
// axes are batches and broadcast, and an operand with one axis is a vector.
[[nodiscard]] Description describe(const Operand& a, const Operand& b, const MutableView& out,
                                   const Options& options = {});

// The same for grouped_matmul().
[[nodiscard]] Description describe(const Operand& a, const Operand& b, const Groups& groups,
                                   const MutableView& out, const Options& options = {});

// The shape that `out` must have.
[[nodiscard]] Axes result_shape(const Axes& a, const Axes& b, Activation activation = Activation::none);
[[nodiscard]] Axes result_shape(const Axes& a, const Axes& b, const Groups& groups,
                                Activation activation = Activation::none);

// The same for `out` and then each of Options::results.
[[nodiscard]] std::vector<Axes> result_shapes(const Axes& a, const Axes& b, const Epilogue& epilogue);
[[nodiscard]] std::vector<Axes> result_shapes(const Axes& a, const Axes& b, const Groups& groups,
                                              const Epilogue& epilogue);

// The usual dtype of `out`: the dense operand's; int32 for plain int8; bfloat16 for FP8, and for int8 with
// scales.
[[nodiscard]] DType result_dtype(const Operand& a, const Operand& b);

}  // namespace tilemul
