// A Plan is a checked Problem and the back end's steps for it.
#include "tilemul/plan.hpp"

#include "core/checks.hpp"
#include "core/epilogue_program.hpp"
#include "core/problem.hpp"
#include "core/text.hpp"
#include "runtime/backends.hpp"
#include "runtime/empty_product.hpp"
#include "runtime/indices.hpp"
#include "runtime/plan_cache.hpp"
#include "runtime/planned_multiply.hpp"
#include "runtime/scratch.hpp"
#include "runtime/selection.hpp"
#include "runtime/staged_request.hpp"
#include "runtime/tuning/tuner.hpp"

namespace tilemul {

runtime::PlannedMultiply::PlannedMultiply(const Problem& wanted, const PlanOptions& options,
                                          const Settings& settings, Stream stream, Compilation compilation)
    : problem(wanted) {
  check_problem(problem);
  arrays = ProblemArrays(problem).without_layouts();
  Request whole = make_request(problem, options, settings);
  backend = &backend_for(problem.device.kind);
  checks_indices = runtime::checks_indices(problem.device, settings);
  if (has_empty_result(problem)) {
    steps = empty_product_steps(*backend, whole);
    return;
  }
  const StagedRequest staged(*backend, std::move(whole));
  const Request& request = staged.multiply();
  Choice choice = {options.kernel};
  if (options.kernel.empty()) choice = choose_or_tune(*backend, request, stream);
  kernel = std::move(choice.kernel);
  is_provisional = choice.is_provisional;
  // Before the build, so that a failure follows the line that names its kernel.
  if (settings.log) warn(concat(kernel, " for ", request_text(request)));
  const bool waits = compilation == Compilation::wait || !options.kernel.empty();
  steps = staged.complete(waits ? backend->build(request, kernel) : backend->start_building(request, kernel));
}

void runtime::PlannedMultiply::check_indices(Slots slots, Stream stream) const {
  if (checks_indices) runtime::check_indices(*backend, problem, arrays, slots, stream);
}

struct Plan::State : runtime::PlannedMultiply {
  using PlannedMultiply::PlannedMultiply;

  void check(Slots slots, Stream stream) const {
    runtime::check_stream(problem.device, stream);
    check_arguments(problem, arrays, slots);
    runtime::raise_reported_error(*backend, problem.device);
    check_indices(slots, stream);
  }

  void check(Workspace workspace) const {
    const std::size_t workspace_bytes = steps.workspace_bytes();
    const std::size_t given_bytes = workspace.data != nullptr ? workspace.bytes : 0;
    if (given_bytes < workspace_bytes) {
      fail(ErrorCode::invalid_argument, "workspace has ", given_bytes, " bytes, but ", kernel, " needs ",
           workspace_bytes, "; allocate workspace_bytes(), or use run_with_scratch()");
    }
    if (workspace_bytes > 0 &&
        reinterpret_cast<std::uintptr_t>(workspace.data) % Workspace::alignment_bytes != 0) {
      fail(ErrorCode::invalid_argument, "workspace must be aligned to ", Workspace::alignment_bytes,
           " bytes");
    }
  }
};

Plan::Plan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Plan::Plan(const Problem& problem, const PlanOptions& options, Stream stream)
    : Plan(std::make_shared<const State>(problem, options, *current_settings(problem.device.kind), stream,
                                         Compilation::wait)) {}

// Threads that miss together each make the plan. The costly part, compiling, is shared further down.
Plan Plan::cached(const Problem& problem, const PlanOptions& options, Stream stream,
                  Compilation compilation) {
  const std::shared_ptr<const Settings> settings = current_settings(problem.device.kind);
  const runtime::PlanCache::Key key{problem, options, settings};
  if (std::optional<Plan> found = runtime::plan_cache().find(key)) {
    const Steps& steps = found->state_->steps;
    if (compilation == Compilation::wait && steps.finish_building) steps.finish_building();
    return *std::move(found);
  }
  Plan plan(std::make_shared<const State>(problem, options, *settings, stream, compilation));
  if (!plan.state_->is_provisional) runtime::plan_cache().insert(key, plan);
  return plan;
}

const Problem& Plan::problem() const { return state_->problem; }
const std::string& Plan::kernel() const { return state_->kernel; }
std::size_t Plan::workspace_bytes() const { return state_->steps.workspace_bytes(); }

void Plan::run(const Arguments& arguments, Workspace workspace, Stream stream) const {
  check_epilogue_arguments(problem(), arguments);
  const Values values = values_of(arguments);
  state_->check({values.data()}, stream);
  state_->check(workspace);
  state_->steps.run({{values.data()}, workspace.data, stream});
}

void Plan::run_with_scratch(const Arguments& arguments, Stream stream) const {
  check_epilogue_arguments(problem(), arguments);
  const Values values = values_of(arguments);
  state_->check({values.data()}, stream);
  runtime::run_with_scratch(*state_->backend, problem().device, state_->steps, {values.data()}, stream);
}

}  // namespace tilemul
