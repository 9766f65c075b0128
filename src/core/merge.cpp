// Fewer, longer axes make fuller tiles. Batches are independent, so any two axes may merge, adjacent or not.
// The rows are one more such axis, along which b stands still.
#include <algorithm>
#include <functional>
#include <utility>

#include "core/epilogue_program.hpp"
#include "core/problem.hpp"

namespace tilemul {
namespace {

constexpr std::size_t max_arrays = 13 + Epilogue::max_arguments + 2 * Epilogue::max_results;

struct Axis {
  std::int64_t extent = 1;
  std::array<std::int64_t, max_arrays> strides{};
};

// Those that have batch strides, b's first.
class Layouts {
 public:
  explicit Layouts(Problem& problem) {
    add(problem.b, problem.b_encoding);
    b_count_ = count_;
    add(problem.a, problem.a_encoding);
    layouts_[count_++] = &problem.out;
    add(problem.c);
    add(problem.bias);
    if (!problem.epilogue) return;
    for (EpilogueArray& input : problem.epilogue->inputs) {
      if (input.table_rows == 0) add(input.layout);
    }
    for (EpilogueArray& output : problem.epilogue->outputs) add(output.layout);
  }

  [[nodiscard]] std::size_t size() const { return count_; }
  [[nodiscard]] std::size_t b_count() const { return b_count_; }
  Layout& operator[](std::size_t index) const { return *layouts_[index]; }

 private:
  void add(std::optional<Layout>& layout) {
    if (layout) layouts_[count_++] = &*layout;
  }

  void add(Layout& layout, Encoding& encoding) {
    layouts_[count_++] = &layout;
    for (auto* part : {&encoding.scale, &encoding.zeros, &encoding.row_scale, &encoding.positions})
      add(*part);
  }

  std::array<Layout*, max_arrays> layouts_{};
  std::size_t count_ = 0;
  std::size_t b_count_ = 0;
};

bool continues(const Axis& outer, const Axis& inner, std::size_t arrays) {
  for (std::size_t i = 0; i < arrays; ++i) {
    std::int64_t next = 0;
    if (__builtin_mul_overflow(inner.strides[i], inner.extent, &next) || next != outer.strides[i])
      return false;
  }
  return true;
}

// On success `other` is left with an extent of 1.
bool absorb(Axis& kept, Axis& other, std::size_t arrays) {
  if (kept.extent == 1 || other.extent == 1) return false;
  if (continues(kept, other, arrays)) {
    kept.strides = other.strides;
  } else if (!continues(other, kept, arrays)) {
    return false;
  }
  kept.extent *= other.extent;
  other.extent = 1;
  std::fill_n(other.strides.begin(), arrays, 0);
  return true;
}

void merge(std::span<Axis> axes, std::size_t arrays) {
  for (bool merged = true; merged;) {
    merged = false;
    for (std::size_t inner = axes.size(); inner-- > 1;) {
      for (std::size_t outer = inner; outer-- > 0;) merged |= absorb(axes[inner], axes[outer], arrays);
    }
  }
}

// A single row, the last axis, gives its place to the longest axis that shares one b.
void replace_single_row(std::span<Axis> axes, std::size_t b_count) {
  const auto rows_offered = [b_count](const Axis& axis) {
    const auto of_b = std::span(axis.strides).first(b_count);
    return std::ranges::all_of(of_b, std::logical_not()) ? axis.extent : 0;
  };
  std::swap(axes.back(), *std::ranges::max_element(axes, {}, rows_offered));
}

// Whether every array of a takes one stride from each row to the next. Scales that cover several rows do so
// only if they are the same for all.
bool has_uniform_rows(const Encoding& encoding) {
  if (encoding.storage != Storage::plain) return false;
  if (!encoding.scale || encoding.block.rows == 1) return true;
  return encoding.scale->row_stride == 0 &&
         std::ranges::all_of(encoding.scale->batch_strides, std::logical_not());
}

// Whether the program treats each row alike, and by itself.
bool has_independent_rows(const EpilogueProgram& program) {
  return !program.uses(Operation::row) &&
         std::ranges::none_of(program.results, [](const EpilogueProgram::Result& result) {
           const ResultForm& form = result.form;
           return form.axis == -2 || (form.kind == ResultForm::Kind::quantized && form.block.rows != 1);
         });
}

}  // namespace

void merge_batch_axes(Problem& problem) {
  if (problem.batch_axes == 0) return;
  const bool rows_may_merge = has_uniform_rows(problem.a_encoding) &&
                              (!problem.epilogue || has_independent_rows(*problem.epilogue->program));
  const Layouts layouts(problem);
  const auto count = static_cast<std::size_t>(problem.batch_axes);

  std::array<Axis, max_batch_axes + 1> axes;
  Axis& rows = axes[count];
  rows.extent = problem.m;
  for (std::size_t axis = 0; axis < count; ++axis)
    axes[axis].extent = std::exchange(problem.batch_shape[axis], 1);
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    if (i >= layouts.b_count()) rows.strides[i] = layouts[i].row_stride;
    for (std::size_t axis = 0; axis < count; ++axis) {
      axes[axis].strides[i] = std::exchange(layouts[i].batch_strides[axis], 0);
    }
  }

  merge(std::span(axes).first(rows_may_merge ? count + 1 : count), layouts.size());
  if (rows_may_merge && rows.extent == 1)
    replace_single_row(std::span(axes).first(count + 1), layouts.b_count());

  problem.m = rows.extent;
  for (std::size_t i = layouts.b_count(); i < layouts.size(); ++i) layouts[i].row_stride = rows.strides[i];
  std::size_t kept = 0;
  for (const Axis& axis : std::span(axes).first(count)) {
    if (axis.extent == 1) continue;
    for (std::size_t i = 0; i < layouts.size(); ++i) layouts[i].batch_strides[kept] = axis.strides[i];
    problem.batch_shape[kept++] = axis.extent;
  }
  problem.batch_axes = static_cast<int>(kept);
}

}  // namespace tilemul
