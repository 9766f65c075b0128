// Decides how each array is reached, and cuts problems that one launch cannot cover into panels.
#include "cuda/plan/task.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "core/arithmetic.hpp"
#include "core/text.hpp"

namespace tilemul::cuda {
namespace {

constexpr int tma_alignment_bytes = 16;
constexpr int cache_line_bytes = 128;
constexpr std::int64_t mebibyte = std::int64_t{1} << 20;

// Products of int8 reach 2^14, so 2^17 of them can overflow. The margin covers rounding up to whole stages.
constexpr std::int64_t deepest_int8_sum = (1 << 17) - (1 << 12);

static_assert(static_cast<int>(device::Activation::swiglu_clamped) ==
                  static_cast<int>(Activation::swiglu_clamped),
              "the device lists the activations in the same order");

// The problem's batch axes, with the longest last: a launch covers two of them, and the host loops over the
// rest.
ResultAxes on_batch_axes(const Problem& problem, const std::array<std::int64_t, max_batch_axes>& values,
                         std::int64_t filler) {
  std::array<std::size_t, max_batch_axes> order{};
  std::iota(order.begin(), order.end(), 0);
  const auto axes = static_cast<std::size_t>(problem.batch_axes);
  if (axes > 2) {
    std::stable_sort(order.begin(), order.begin() + problem.batch_axes, [&](std::size_t x, std::size_t y) {
      return problem.batch_shape.at(x) < problem.batch_shape.at(y);
    });
  }
  ResultAxes result{};
  result.fill(filler);
  for (std::size_t i = 0; i < axes; ++i) result.at(m_axis - axes + i) = values.at(order.at(i));
  return result;
}

Array array_of(const Problem& problem, const Layout& layout) {
  Array array{.element = element_of(layout.dtype),
              .strides = on_batch_axes(problem, layout.batch_strides, 0),
              .up_offset = layout.up_offset,
              .alignment_bytes = layout.alignment_bytes};
  array.strides[m_axis] = layout.row_stride;
  array.strides[n_axis] = layout.column_stride;
  return array;
}

struct Axis {
  std::int64_t extent;
  std::int64_t stride;
};

// Whether TMA can address the array with its lines along `inner`.
bool suits_tma(const Array& array, Axis inner, Axis outer) {
  const int bytes = device::size_of(array.element);
  const auto is_step = [bytes](std::int64_t stride) {
    constexpr std::int64_t limit_bytes = std::int64_t{1} << 40;
    return stride >= 0 && stride < limit_bytes / bytes && stride * bytes % tma_alignment_bytes == 0;
  };
  return array.alignment_bytes >= tma_alignment_bytes && (inner.extent == 1 || inner.stride == 1) &&
         (outer.extent == 1 || (is_step(outer.stride) && outer.stride >= inner.extent)) &&
         is_step(array.up_offset) &&
         std::all_of(array.strides.begin(), array.strides.begin() + m_axis, is_step);
}

Input input_of(const Task& task, Array array, std::size_t axis, int halves) {
  std::swap(array.k_stride, array.strides[axis == m_axis ? n_axis : m_axis]);
  const Axis mn{task.extents[axis], array.strides[axis]};
  const Axis k{task.k, array.k_stride};
  Input input{.array = array, .axis = axis, .halves = halves};
  if (task.k > 0 && !suits_tma(array, k, mn)) {
    input.mn_major = device::size_of(array.element) == 2 && suits_tma(array, mn, k);
    input.repacked = !input.mn_major;
  }
  return input;
}

void choose_store(Task& task) {
  const Axis m{task.extents[m_axis], task.out.strides[m_axis]};
  const Axis n{task.extents[n_axis], task.out.strides[n_axis]};
  task.out_m_major = m.extent > 1 && (n.extent == 1 || std::abs(m.stride) < std::abs(n.stride));
  const Axis inner = task.out_m_major ? m : n;
  // A TMA store writes whole 16-byte units, even past the end of a line.
  task.out_by_tma = suits_tma(task.out, inner, task.out_m_major ? n : m) &&
                    inner.extent * device::size_of(task.out.element) % tma_alignment_bytes == 0;
}

device::Formula formula_of(const Problem& problem) {
  const auto addend = [](const std::optional<Layout>& layout) -> device::Addend {
    if (!layout) return {.walk = device::Walk::absent, .element = device::Element::float32};
    return {.walk = device::Walk::strided, .element = element_of(layout->dtype)};
  };
  return {.sum = is_integer(problem.a.dtype) ? device::Element::int32 : device::Element::float32,
          .out = element_of(problem.out.dtype),
          .has_alpha = problem.alpha.kind != ScalarForm::Kind::one,
          .bias = addend(problem.bias),
          .c = addend(problem.c),
          .activation = static_cast<device::Activation>(problem.activation),
          .has_out_scale = problem.out_scale.kind != ScalarForm::Kind::one};
}

// Coordinates and tile numbers are 32-bit, and the workspace is bounded.
bool fits_one_launch(const Task& task, double scratch_limit_bytes) {
  constexpr std::int64_t index_limit = std::int64_t{1} << 30;
  const ResultAxes& panel = task.panel;
  const auto tiles_of = [&panel](int side) {
    return static_cast<double>(panel[outer_batch_axis] * panel[inner_batch_axis]) *
           static_cast<double>(divide_up(panel[m_axis], side)) *
           static_cast<double>(divide_up(panel[n_axis], side));
  };
  if (panel[m_axis] > index_limit || panel[n_axis] > index_limit || tiles_of(8) > index_limit) return false;
  const double partial_bytes = tiles_of(64) * 64 * 64 * 4 * task.b.halves * (task.least_splits + 1);
  if (task.least_splits > 1 && partial_bytes > 32 * mebibyte) return false;
  return static_cast<double>(repacked_bytes(task, panel)) <= scratch_limit_bytes;
}

void choose_panel(Task& task) {
  // Cutting m or n at a multiple of this keeps every pointer's alignment.
  constexpr std::int64_t granule = 16;
  task.panel = task.extents;
  std::fill_n(task.panel.begin(), outer_batch_axis, 1);
  const double scratch_limit_bytes = problem_bytes(task) + 3 * mebibyte;
  while (!fits_one_launch(task, scratch_limit_bytes)) {
    std::int64_t& batches =
        task.panel[task.panel[outer_batch_axis] > 1 ? outer_batch_axis : inner_batch_axis];
    std::int64_t& side = task.panel[task.panel[m_axis] > task.panel[n_axis] ? m_axis : n_axis];
    if (batches > 1) {
      batches = divide_up(batches, 2);
    } else if (side > granule) {
      side = round_up(divide_up(side, 2), granule);
    } else {
      break;
    }
  }
}

}  // namespace

double problem_bytes(const Task& task) {
  const auto bytes = [&task](const Array& array, double matrix_elements) {
    for (std::size_t axis = 0; axis < m_axis; ++axis) {
      if (array.strides[axis] != 0) matrix_elements *= static_cast<double>(task.extents[axis]);
    }
    return matrix_elements * device::size_of(array.element);
  };
  const auto m = static_cast<double>(task.extents[m_axis]);
  const auto n = static_cast<double>(task.extents[n_axis]);
  const auto k = static_cast<double>(task.k);
  return bytes(task.a.array, m * k) + bytes(task.b.array, n * k * task.b.halves) + bytes(task.out, m * n);
}

device::Element element_of(DType dtype) {
  switch (dtype) {
    case DType::float16:
      return device::Element::float16;
    case DType::bfloat16:
      return device::Element::bfloat16;
    case DType::int8:
      return device::Element::int8;
    case DType::int32:
      return device::Element::int32;
    case DType::float32:
      return device::Element::float32;
    default:
      break;
  }
  fail(ErrorCode::unsupported, "there is no GPU kernel for ", name(dtype));
}

std::optional<std::string> refusal_of(const Request& request, const Hardware& hardware) {
  if (!has_kernels(hardware)) {
    return concat("the kernels need a Hopper GPU (compute capability 9.0, such as an H100 or H200), but ",
                  hardware.model, " has ", hardware.compute_capability / 10, '.',
                  hardware.compute_capability % 10, "; use such a GPU, or the CPU");
  }
  const Problem& problem = request.problem;
  const DType dtype = problem.a.dtype;
  if (!problem.a_encoding.is_dense() || !problem.b_encoding.is_dense() || problem.grouping ||
      is_float8(dtype) || is_float8(problem.out.dtype) || (problem.c && is_float8(problem.c->dtype))) {
    return "the GPU's kernels take only dense, ungrouped operands without FP8";
  }
  if (dtype == DType::float64) return "the GPU has no float64 kernel; use the CPU, or a narrower dtype";
  if (dtype == DType::float32 && !request.tf32) {
    return "the GPU multiplies float32 only as tf32, which keeps 11 bits of each input; pass tf32=True to "
           "permit "
           "that, or use the CPU";
  }
  return std::nullopt;
}

Task make_task(const Request& request, const Hardware& hardware) {
  const Problem& problem = request.problem;
  const bool exact = is_integer(problem.a.dtype);
  const std::int64_t max_sms = request.settings.max_sms;

  Task task;
  task.hardware = hardware;
  task.sms = max_sms > 0 && max_sms < hardware.sm_count ? static_cast<int>(max_sms) : hardware.sm_count;
  task.may_split = exact || request.reduction != Reduction::batch_invariant;
  task.least_splits =
      exact && problem.k >= 1 << 17 ? static_cast<int>(divide_up(problem.k, deepest_int8_sum)) : 1;

  task.extents = on_batch_axes(problem, problem.batch_shape, 1);
  task.extents[m_axis] = problem.m;
  task.extents[n_axis] = problem.n;
  task.k = problem.k;

  task.a = input_of(task, array_of(problem, problem.a), m_axis, 1);
  task.b = input_of(task, array_of(problem, problem.b), n_axis, is_gated(problem.activation) ? 2 : 1);
  task.out = array_of(problem, problem.out);
  if (problem.bias) task.bias = array_of(problem, *problem.bias);
  if (problem.c) task.c = array_of(problem, *problem.c);
  task.formula = formula_of(problem);
  choose_store(task);
  choose_panel(task);
  return task;
}

Repacked repacked(const Task& task, const Input& input, const ResultAxes& panel) {
  if (!input.repacked) return {.array = input.array};
  const auto distinct = [&](std::size_t axis) { return input.array.strides[axis] == 0 ? 1 : panel[axis]; };
  // TMA is fastest on whole cache lines, but short rows are not worth padding that far.
  const std::int64_t row_bytes = task.k * task.input_bytes();
  const std::int64_t pitch_bytes =
      round_up(row_bytes, row_bytes > 1024 ? cache_line_bytes : tma_alignment_bytes);

  Repacked copy{
      .array = {.element = input.array.element, .k_stride = 1, .alignment_bytes = tma_alignment_bytes},
      .outer_batches = distinct(outer_batch_axis),
      .inner_batches = distinct(inner_batch_axis)};
  ResultAxes& strides = copy.array.strides;
  strides[input.axis] = pitch_bytes / task.input_bytes();
  const std::int64_t matrix_elements = panel[input.axis] * strides[input.axis];
  if (copy.inner_batches > 1) strides[inner_batch_axis] = matrix_elements;
  if (copy.outer_batches > 1) strides[outer_batch_axis] = matrix_elements * copy.inner_batches;
  copy.array.up_offset = matrix_elements * copy.inner_batches * copy.outer_batches;
  copy.bytes = round_up(copy.array.up_offset * input.halves * task.input_bytes(), cache_line_bytes);
  return copy;
}

std::int64_t repacked_bytes(const Task& task, const ResultAxes& panel) {
  return repacked(task, task.a, panel).bytes + repacked(task, task.b, panel).bytes;
}

}  // namespace tilemul::cuda
