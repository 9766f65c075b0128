// Puts a Task together.
#include "cuda/common/host/task.hpp"

#include "core/arithmetic.hpp"
#include "core/group_axes.hpp"
#include "core/text.hpp"
#include "cuda/common/host/epilogue_task.hpp"
#include "cuda/common/host/lowering.hpp"
#include "cuda/common/host/panel.hpp"

namespace tilemul::cuda {
namespace {

// Products of int8 reach 2^14, so 2^17 of them can overflow.
constexpr std::int64_t overflowing_int8_depth = 1 << 17;

std::optional<std::string> refusal_of_sizes(const Problem& problem) {
  constexpr std::int64_t longest = std::int64_t{1} << 30;
  constexpr std::int64_t most_groups = 1 << 24;
  if (problem.b_encoding.scale && problem.is_paired() && problem.n > longest / 2) {
    return "on a GPU, a gated b with scales has at most 2^30 columns; multiply it in parts";
  }
  if (!problem.grouping) return std::nullopt;
  if (ragged_extent(problem) > longest || problem.grouping->source_rows > longest ||
      problem.batch_count() > most_groups) {
    return "on a GPU, a grouped multiply has at most 2^24 groups, and 2^30 elements along the axis that they "
           "divide; multiply it in parts";
  }
  const bool exact = problem.a.dtype == DType::int8 && problem.b.dtype == DType::int8 &&
                     !problem.a_encoding.scale && !problem.b_encoding.scale;
  if (exact && problem.k >= overflowing_int8_depth) {
    return "on a GPU, a grouped int8 multiply has a K below 2^17, since its int32 sums could overflow; "
           "multiply it in parts";
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> refusal_of(const Request& request, const Hardware& hardware) {
  if (!has_kernels(hardware)) {
    return concat("the kernels need a GPU of compute capability 8.0 (Ampere) or later, but ", hardware.model,
                  " has ", hardware.compute_capability / 10, '.', hardware.compute_capability % 10,
                  "; use such a GPU, or the CPU");
  }
  if (auto reason = refusal_of_epilogue(request.problem)) return reason;
  return refusal_of_sizes(request.problem);
}

Task make_task(const Request& request, const Hardware& hardware, const LoweringRules& rules) {
  const Problem& problem = request.problem;
  const std::int64_t max_sms = request.settings.max_sms;

  Task task;
  task.hardware = hardware;
  task.sms = max_sms > 0 && max_sms < hardware.sm_count ? static_cast<int>(max_sms) : hardware.sm_count;
  task.extents = extents_of(problem);
  task.k = problem.k;
  task.gate_layout = problem.gate_layout;
  if (problem.grouping) task.grouping = problem.grouping->form;
  task.has_padded_groups = problem.grouping && problem.grouping->is_padded;
  // With no groups at all, one launch clears the result.
  if (problem.batch_count() == 0) {
    task.extents[inner_batch_axis] = 1;
    task.k = 0;
  }

  task.is_true_float32 =
      !request.tf32 && task.k > 0 && (problem.a.dtype == DType::float32 || problem.b.dtype == DType::float32);
  choose_inputs(request, rules, task);
  lower_epilogue(request, rules, task);

  const bool exact = is_integer(task.epilogue.sum);
  // The margin covers rounding up to whole stages.
  if (exact && task.k >= overflowing_int8_depth)
    task.least_splits = static_cast<int>(divide_up(task.k, overflowing_int8_depth - (1 << 12)));
  // The finishing kernel reduces a row in an order of its own, so it must run at every M or at none.
  task.may_split = request.reduction != Reduction::batch_invariant ||
                   (exact && (!task.has_invariant_spans || task.least_splits > 1));
  task.panel = choose_panel(task);
  return task;
}

}  // namespace tilemul::cuda
