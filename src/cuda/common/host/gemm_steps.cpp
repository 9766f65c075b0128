// Panels run one after another, and so share their buffers. The members of a list each have their own.
#include "cuda/common/host/gemm_steps.hpp"

#include <algorithm>

#include "cuda/common/host/auxiliary.hpp"

namespace tilemul::cuda {
namespace {

using SharedPlan = std::shared_ptr<const GemmPlan>;

// Each buffer is as large as any panel needs, and a multiple of 128 bytes.
void add_buffers(GemmPlan& plan, Steps& steps) {
  const Task& task = plan.task;
  // There may be millions of panels, but along each axis only the last differs from the first.
  Task ends = task;
  for (std::size_t axis = 0; axis < ends.panel.size(); ++axis)
    ends.extents[axis] = ends.panel[axis] + ends.extents[axis] % ends.panel[axis];
  std::int64_t partial_bytes = 0;
  for (std::int64_t index = 0; index < panel_count(ends); ++index) {
    partial_bytes = std::max(partial_bytes,
                             partition_work(task, plan.config, panel_at(ends, index).extents).partial_bytes);
  }
  const auto strips = static_cast<std::size_t>(plan.partition.most_strips);
  if (task.has_strips()) {
    const std::size_t bytes = round_up(sizeof(device::StripHeader) + strips * sizeof(device::Strip), 128);
    plan.strips = steps.add_buffer(bytes);
    // One table serves one launch.
    if (task.grouping == Grouping::Form::ragged_m && panel_count(task) == 1) {
      steps.strip_format = {plan.partition.strip_length, plan.partition.strip_raster_width,
                            static_cast<std::uint32_t>(strips), bytes};
    }
  }
  plan.copies = {steps.add_buffer(repacked(task, task.a, task.panel).bytes),
                 steps.add_buffer(repacked(task, task.b, task.panel).bytes)};
  plan.partials = steps.add_buffer(partial_bytes);
  for (std::size_t index = 0; index < task.results().size(); ++index) {
    if (const device::EpilogueOutput& result = task.results()[index]; result.is_reduction())
      plan.reductions.at(index) =
          steps.add_buffer(round_up(Partials(task, plan.kernel.spans, result).bytes, 128));
  }
}

template <class Launch>
Step step_of(const SharedPlan& plan, Launch launch) {
  return [plan, launch](const Frame& frame) { launch(BoundPanel(*plan, frame)); };
}

std::vector<Step> steps_before_gemm(const SharedPlan& plan) {
  std::vector<Step> steps;
  if (plan->task.has_strips()) {
    steps.emplace_back([plan](const Frame& frame) {
      if (frame.strips == nullptr) launch_index_groups(BoundPanel(*plan, frame));
    });
  }
  for (const Input* input : {&plan->task.a, &plan->task.b}) {
    if (input->is_prepared())
      steps.push_back(step_of(plan, [input](const BoundPanel& bound) { launch_prepare(bound, *input); }));
  }
  return steps;
}

void add_alone(const SharedPlan& plan, Steps& steps) {
  std::vector<Step> body = steps_before_gemm(plan);
  if (plan->task.k > 0)
    body.push_back(step_of(plan, [](const BoundPanel& bound) { bound.plan.kernel.launch({&bound, 1}); }));
  if ((plan->task.k == 0 || plan->config.splits_k()) && plan->problem.batch_count() > 0)
    body.push_back(step_of(plan, launch_finish));
  if (plan->task.epilogue.reduces()) body.push_back(step_of(plan, launch_folds));
  steps.add_loop(panel_count(plan->task), std::move(body));
}

// Each has one panel, and no partial sums.
void add_together(const std::vector<SharedPlan>& plans, Steps& steps) {
  for (const SharedPlan& plan : plans) {
    for (Step& step : steps_before_gemm(plan)) steps.add(std::move(step));
  }
  steps.add([plans](const Frame& frame) {
    std::vector<BoundPanel> problems;
    problems.reserve(plans.size());
    for (const SharedPlan& plan : plans) problems.emplace_back(*plan, frame);
    plans.front()->kernel.launch(problems);
  });
}

}  // namespace

Steps gemm_steps(std::vector<GemmPlan> plans) {
  Steps steps;
  std::vector<std::vector<SharedPlan>> launches;
  for (std::size_t entry = 0; entry < plans.size(); ++entry) {
    const auto plan = std::make_shared<GemmPlan>(std::move(plans[entry]));
    const Task& task = plan->task;
    plan->entry = entry;
    plan->partition = partition_work(task, plan->config, task.panel);
    // A kernel that started early would wait on the very SMs that the caller has kept for other work.
    plan->launches_early = !task.limits_sms() && task.hardware.architecture().has_dependent_launch;
    add_buffers(*plan, steps);
    const auto launch = std::ranges::find_if(launches, [&plan](const std::vector<SharedPlan>& members) {
      return members.front()->multiply == plan->multiply && members.size() < plan->kernel.max_problems;
    });
    (launch != launches.end() ? *launch : launches.emplace_back()).push_back(plan);
  }
  for (const std::vector<SharedPlan>& members : launches) {
    if (members.front()->task.is_in_list) {
      add_together(members, steps);
    } else {
      add_alone(members.front(), steps);
    }
  }
  return steps;
}

}  // namespace tilemul::cuda
