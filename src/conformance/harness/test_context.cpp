// A job reports by throwing, or through its own test context, since jobs of many tests run at once.
#include "conformance/harness/test_context.hpp"

#include <algorithm>
#include <cmath>

#include "conformance/harness/list_trial.hpp"
#include "conformance/harness/planning.hpp"
#include "core/text.hpp"

namespace tilemul::conformance {

Pool::Pool(unsigned workers) {
  const auto work = [this](const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (submitted_.wait(lock, stop, [this] { return !jobs_.empty(); }) && !stop.stop_requested()) {
      std::function<void()> job = std::move(jobs_.extract(jobs_.begin()).mapped());
      lock.unlock();
      job();
      lock.lock();
    }
  };
  while (workers_.size() < workers) workers_.emplace_back(work);
}

Pool::~Pool() {
  for (std::jthread& worker : workers_) worker.request_stop();
}

void Pool::submit(std::size_t rank, std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  jobs_.emplace(rank, std::move(job));
  submitted_.notify_one();
}

std::string Outcome::summary() const {
  std::string line =
      concat(failures.size(), " failed, ", passed, " passed on ", kernels.size(), " kernel names");
  if (refused > 0) line += concat(", ", refused, " refused");
  if (skipped > 0) line += concat(", ", skipped, " skipped");
  if (substituted > 0) line += concat(", ", substituted, " without the kernel that they name");
  if (largest_error_share == 0) return line;
  return concat(line, "; errors reach ", std::ceil(100 * largest_error_share), "% of their bound");
}

void TestContext::spawn(std::function<void()> job) {
  {
    const std::scoped_lock lock(mutex_);
    ++pending_;
  }
  pool_.submit(rank_, [this, job = std::move(job)]() mutable {
    std::optional<std::string> failure;
    try {
      job();
    } catch (const std::exception& error) {
      failure = error.what();
    }
    job = nullptr;  // Its device memory goes before the test ends.
    const std::scoped_lock lock(mutex_);
    if (failure) outcome_.failures.push_back(*failure);
    if (--pending_ == 0) idle_.notify_all();
  });
}

// Where Hopper's kernels are absent or not allowed, a case that names one takes the planner's choice. So does
// one that names any of NVIDIA's on another maker's GPU.
Case TestContext::without_foreign_kernel(Case spec) {
  constexpr std::string_view hopper = "sm90_";
  const bool is_foreign =
      target_.device.kind != DeviceKind::cuda
          ? spec.kernel.starts_with("sm")
          : spec.kernel.starts_with(hopper) && !candidates_for(target_, {}).front().starts_with(hopper);
  if (!is_foreign) return spec;
  spec.kernel.clear();
  const std::scoped_lock lock(mutex_);
  ++outcome_.substituted;
  return spec;
}

void TestContext::check(const Case& spec) {
  spawn([this, spec] {
    check_now(spec, Fill::integers);
    check_now(spec, Fill::random);
  });
}

void TestContext::check(const Case& spec, Fill fill) {
  spawn([this, spec, fill] { check_now(spec, fill); });
}

void TestContext::check_list(const std::vector<Case>& cases) {
  spawn([this, cases] {
    for (const Fill fill : {Fill::integers, Fill::random}) {
      const ListTrial list(target_, cases, fill);
      for (std::size_t i = 0; i < cases.size(); ++i) {
        record("matmul_many", list.trials[i].judge(list.outputs[i], list.label(i)));
        list.trials[i].expect_inputs_unchanged(list.label(i));
      }
    }
  });
}

void TestContext::check_if_served(const Case& given) {
  spawn([this, spec = without_foreign_kernel(given)] {
    if (!force(Trial(target_, spec, Fill::integers), spec.kernel)) return record_skip();
    check_now(spec, Fill::random);
  });
}

std::string TestContext::check_now(const Case& spec, Fill fill) {
  const Trial trial(target_, without_foreign_kernel(spec), fill);
  const Outputs out = trial.make_output();
  std::string kernel;
  try {
    // So a case that is run under both oracles also goes through both APIs.
    kernel = trial.run(trial.call(), out, fill == Fill::random ? Api::matmul : Api::plan);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::device_failed) throw;
    trial.violated("none", error.what());
  }
  record(kernel, trial.judge(out, kernel));
  trial.expect_inputs_unchanged(kernel);
  return kernel;
}

bool TestContext::force(const Trial& trial, const std::string& kernel) {
  Call call = trial.call();
  call.options.kernel = kernel;
  const Outputs out = trial.make_output();
  try {
    const std::string used = trial.run(call, out, Api::plan);
    record(used, trial.judge(out, used));
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::device_failed) throw;
    if (error.code() != ErrorCode::unsupported) trial.violated(kernel, error.what());
    if (!out.is_unchanged()) trial.violated(kernel, "a refused kernel wrote to the output");
    const std::scoped_lock lock(mutex_);
    ++outcome_.refused;
    return false;
  }
}

void TestContext::expect_refused(const Trial& trial, const Call& call, std::string_view words) {
  const Outputs out = trial.make_output();
  try {
    trial.violated(trial.run(call, out, Api::matmul), concat("no error about ", words));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument ||
        std::string_view(error.what()).find(words) == std::string::npos) {
      trial.violated("none", concat("not the error about ", words, ": ", error.what()));
    }
  }
  if (!out.is_unchanged()) trial.violated("none", "a refused call wrote to the output");
  record("none");
}

void TestContext::expect_caught(const Trial& trial, const Call& call, std::string_view subject,
                                bool is_total) {
  if (on_cpu()) return expect_refused(trial, call, subject);
  // A fresh output would hold NaN already.
  const Case& spec = trial.spec();
  const std::vector<reference::Output> arrays = spec.outputs();
  const reference::Array zeros{reference::HostArray(arrays[0].dtype, arrays[0].shape), arrays[0].shape,
                               spec.out};
  const Outputs out(target_.device, arrays, &zeros);
  const auto [kernel, error] = trial.run_alone(call, out);
  const std::vector<double> result = reference::values_of(trial.collect(out, kernel)[0].view());
  trial.expect_inputs_unchanged(kernel);
  // A GPU's report has no room for the name of a program's argument.
  if (target_.device.kind == DeviceKind::cuda &&
      error.find(spec.program ? "take" : concat(subject, '[')) == std::string::npos) {
    trial.violated(kernel, concat("the next call gave no error about ", subject, ": ", error));
  }
  const double least = spec.result_dtype() == DType::int8 ? -0x1p7 : -0x1p31;
  const auto poisoned = std::ranges::count_if(result, [&](double value) {
    return is_integer(spec.result_dtype()) ? value == least : std::isnan(value);
  });
  if (poisoned < (is_total ? std::ssize(result) : 1))
    trial.violated(kernel, concat(poisoned, " of ", result.size(), " elements are poisoned"));
  record(kernel);
}

void TestContext::record(const std::string& kernel, double error_share) {
  const std::scoped_lock lock(mutex_);
  ++outcome_.passed;
  outcome_.kernels.insert(kernel);
  outcome_.largest_error_share = std::max(outcome_.largest_error_share, error_share);
}

void TestContext::record_skip() {
  const std::scoped_lock lock(mutex_);
  ++outcome_.skipped;
}

bool TestContext::ends_within(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  return idle_.wait_for(lock, patience, [this] { return pending_ == 0; });
}

Outcome TestContext::finish() {
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [this] { return pending_ == 0; });
  // After a fault, every job fails with the driver's one message.
  std::ranges::stable_partition(
      outcome_.failures, [](const std::string& text) { return text.find("case:") != std::string::npos; });
  if (outcome_.failures.empty() && outcome_.skipped == 0 && outcome_.passed <= outcome_.refused) {
    outcome_.failures.emplace_back("too little was run for a pass to mean anything");
  }
  return outcome_;
}

}  // namespace tilemul::conformance
