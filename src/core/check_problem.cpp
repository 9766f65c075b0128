// The invariants of a Problem, on which every back end relies.
#include <algorithm>

#include "core/arrays.hpp"
#include "core/checks.hpp"
#include "core/problem.hpp"
#include "core/text.hpp"

namespace tilemul {
namespace {

// For what describe() never produces.
void require_well_formed(bool holds, const char* subject, const char* rule) {
  if (!holds) {
    fail(ErrorCode::invalid_argument, "the Problem is malformed: ", subject, ' ', rule,
         "; make it with describe()");
  }
}

void check_extents(const Problem& problem) {
  require_well_formed(problem.m >= 0 && problem.n >= 0 && problem.k >= 0, "m, n and k",
                      "must not be negative");
  require_well_formed(problem.batch_axes >= 0 && problem.batch_axes <= max_batch_axes, "batch_axes",
                      "must be from 0 to max_batch_axes");
  std::int64_t elements = 1;
  const auto count = [&elements](std::int64_t extent) {
    if (extent > 1 && __builtin_mul_overflow(elements, extent, &elements)) {
      fail(ErrorCode::invalid_argument, "the shape of out is too large to count in 64 bits");
    }
  };
  count(problem.m);
  count(problem.n);
  int axis = 0;
  for (const std::int64_t extent : problem.batch_shape) {
    require_well_formed(axis++ < problem.batch_axes ? extent >= 0 : extent == 1, "batch_shape",
                        "must not be negative, and must be 1 from batch_axes on");
    count(extent);
  }
  if (problem.k > max_k) {
    fail(ErrorCode::invalid_argument, "K is ", problem.k, ", above the limit of ", max_k,
         "; multiply it in parts, passing each result as the next one's c");
  }
}

void check_layout(const Problem& problem, const ProblemArray& operand) {
  const Layout& layout = *operand.layout;
  const int alignment = layout.alignment_bytes;
  require_well_formed((alignment & (alignment - 1)) == 0 && alignment >= size_bytes(layout.dtype) &&
                          alignment <= max_alignment_bytes,
                      operand.name, "must be aligned to a power of two from its element's size to 16");
  bool idle_strides_are_zero =
      (operand.rows > 1 || layout.row_stride == 0) && (operand.columns > 1 || layout.column_stride == 0);
  for (std::size_t axis = 0; axis < max_batch_axes; ++axis) {
    idle_strides_are_zero &= problem.batch_shape[axis] > 1 || layout.batch_strides[axis] == 0;
  }
  require_well_formed(idle_strides_are_zero, operand.name,
                      "must have stride 0 along an axis of extent 0 or 1");
  const bool gated = is_gated(problem.activation) && &layout != &problem.a && &layout != &problem.out;
  require_well_formed(gated || layout.up_offset == 0, operand.name,
                      "is not gated, so its up_offset must be 0");
}

void check_addresses(const Problem& problem, const ProblemArray& operand) {
  const Footprint footprint = footprint_of(problem, operand);
  if (footprint.too_large()) {
    fail(ErrorCode::invalid_argument, "the shape and strides of ", operand.name, " span more than ",
         max_span_bytes, " bytes, which no memory holds: ", problem_text(problem));
  }
  if (operand.layout != &problem.out) return;
  if (const Overlap found = self_overlap(footprint); found != Overlap::no) {
    fail(ErrorCode::invalid_argument,
         found == Overlap::yes ? "out overlaps itself"
                               : "out has strides too tangled to show that it does not overlap itself",
         "; give each element its own address, as a contiguous array does: ", problem_text(problem));
  }
}

}  // namespace

void check_problem(const Problem& problem) {
  const Device device = problem.device;
  if (device != Device::cpu() && (device.kind != DeviceKind::cuda || device.index < 0)) {
    fail(ErrorCode::invalid_argument, name(device),
         " is not a device; use cpu, or cuda with an index from 0");
  }
  static_cast<void>(name(problem.activation));  // Refuses a number that is no enumerator.
  require_well_formed(std::max(problem.alpha.kind, problem.out_scale.kind) <= ScalarForm::Kind::array,
                      "a scalar's kind", "must be one, number or array");
  check_types(problem);
  check_extents(problem);
  const bool empty = has_empty_result(problem);
  for (const ProblemArray& operand : operands_of(problem)) {
    if (operand.layout != nullptr) check_layout(problem, operand);
    if (operand.has_elements() && !empty) check_addresses(problem, operand);
  }
}

}  // namespace tilemul
