// When to tune, and what to record.
#include "runtime/tuning/tuner.hpp"

#include <unistd.h>

#include <utility>

#include "core/checks.hpp"
#include "core/fork_safe_mutex.hpp"
#include "core/text.hpp"
#include "runtime/backends.hpp"
#include "runtime/selection.hpp"
#include "runtime/staged_request.hpp"
#include "runtime/tuning/table.hpp"
#include "runtime/tuning/trial.hpp"

namespace tilemul {
namespace runtime {
namespace {

// Two races at once would spoil each other's times. A forked child makes a lock of its own, since the thread
// that held its parent's did not come along.
std::mutex& track() {
  static auto* const guard = new ForkSafeMutex;
  static std::mutex* mutex = nullptr;
  static pid_t process = 0;
  const std::lock_guard lock(*guard);
  if (std::exchange(process, getpid()) != getpid()) mutex = new std::mutex;
  return *mutex;
}

struct Entry {
  bool is_valid = false;
  std::optional<Candidate> kernel{};  // Unset where the cost model's choice stands.
};

// The file may be old, edited, or from another release, and so its kernel is only a suggestion.
Entry entry_for(Backend& backend, const Request& request) {
  const Settings& settings = request.settings;
  if (!may_have_entries(settings.tuning_table)) return {};
  const auto kernel = look_up(settings.tuning_table, tuning_key(backend, request), !settings.autotune);
  if (kernel == default_kernel) return {true};
  if (!kernel || !objection_to(*kernel, settings).empty()) return {};
  try {
    if (const std::string objection = backend.objection_to_choosing(request, *kernel); !objection.empty())
      fail(ErrorCode::unsupported, *kernel, " is ", objection);
    return {true, backend.find(request, *kernel)};
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported && error.code() != ErrorCode::invalid_argument) throw;
    if (settings.log) warn(concat("the tuning table's choice is passed over: ", error.what()));
    return {};
  }
}

// Where a kernel was rejected, it may be the cost model's choice, and so the winner is always named.
void record_choice(Backend& backend, const Request& request, const Tuning& tuning) {
  const bool stands = tuning.chosen.kernel == tuning.untuned.kernel && tuning.rejected.empty();
  record(request.settings.tuning_table, tuning_key(backend, request),
         stands ? default_kernel : tuning.chosen.kernel, tuning.chosen.seconds, tuning.untuned.seconds);
}

bool is_worth_tuning(const Request& request) {
  const Problem& problem = request.problem;
  const double batches = problem.grouping && problem.grouping->form != Grouping::Form::masked
                             ? 1
                             : static_cast<double>(problem.batch_count());
  const double size = batches * static_cast<double>(problem.m) * static_cast<double>(problem.n) *
                      static_cast<double>(problem.k);
  return request.settings.autotune && size >= static_cast<double>(request.settings.tune_min_size) &&
         obstacle_to_trial(problem).empty();
}

// The caller asked for a product, so neither a lack of memory to tune in nor a table that cannot be written
// is an error.
void autotune(Backend& backend, const Request& request) {
  const std::lock_guard lock(track());
  if (entry_for(backend, request).is_valid) return;
  try {
    const Tuning tuning = race(backend, request);
    for (const Refusal& each : tuning.rejected) warn(concat(each.kernel, " is rejected: ", each.reason));
    record_choice(backend, request, tuning);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory && error.code() != ErrorCode::invalid_argument) throw;
    warn(concat("while tuning: ", error.what()));
  }
}

}  // namespace

std::optional<Candidate> tuned_kernel(Backend& backend, const Request& request) {
  return entry_for(backend, request).kernel;
}

Choice choose_or_tune(Backend& backend, const Request& request, Stream stream) {
  Entry entry = entry_for(backend, request);
  if (!entry.is_valid && is_worth_tuning(request)) {
    if (backend.is_capturing(request.problem.device, stream)) return {choose_kernel(backend, request), true};
    // What the caller has queued would be timed too.
    backend.wait(request.problem.device, stream);
    autotune(backend, request);
    entry = entry_for(backend, request);
  }
  return {entry.kernel ? std::move(entry.kernel->kernel) : choose_kernel(backend, request)};
}

}  // namespace runtime

Tuning tune(const Problem& problem, const PlanOptions& options) {
  if (!options.kernel.empty()) {
    fail(ErrorCode::invalid_argument, "kernel is '", options.kernel,
         "', which leaves nothing to tune; leave it out");
  }
  check_problem(problem);
  const Request whole = runtime::make_request(problem, options, *current_settings(problem.device.kind));
  Backend& backend = runtime::backend_for(problem.device.kind);
  const Request request = runtime::StagedRequest(backend, whole).multiply();
  if (backend.is_capturing(problem.device, {})) {
    fail(ErrorCode::invalid_argument,
         "tune() waits for the device, but a graph is being captured; tune before that");
  }
  static_cast<void>(runtime::look_up(request.settings.tuning_table, {}, false));  // Refuses a bad file early.
  const std::lock_guard lock(runtime::track());
  Tuning tuning = runtime::race(backend, request);
  runtime::record_choice(backend, request, tuning);
  runtime::forget_plans();
  return tuning;
}

}  // namespace tilemul
