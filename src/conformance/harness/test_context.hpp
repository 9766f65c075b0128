// One test on one target. A test only queues jobs. The jobs of all tests share one pool of threads, so that a
// GPU's kernels, which take far longer to compile than to run, keep every core busy from first to last.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "conformance/harness/trial.hpp"

namespace tilemul::conformance {

// Runs the jobs of the lowest rank first.
class Pool {
 public:
  explicit Pool(unsigned workers);
  ~Pool();  // Drops the jobs that have not begun.

  void submit(std::size_t rank, std::function<void()> job);

 private:
  std::mutex mutex_;
  std::condition_variable_any submitted_;
  std::multimap<std::size_t, std::function<void()>> jobs_;
  std::vector<std::jthread> workers_;
};

struct Outcome {
  std::vector<std::string> failures;
  int passed = 0;
  int refused = 0;  // Forced kernels that cannot serve their case.
  int skipped = 0;  // Cases that the device cannot serve, or has no memory for.
  int substituted =
      0;  // Cases that name a kernel which the target lacks, and so ran on the planner's choice.
  std::set<std::string> kernels;
  double largest_error_share = 0;

  [[nodiscard]] std::string summary() const;
};

// Thread-safe.
class TestContext {
 public:
  TestContext(Target target, Pool& pool, std::size_t rank)
      : target_(std::move(target)), pool_(pool), rank_(rank) {}

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] bool on_cpu() const { return target_.device.kind == DeviceKind::cpu; }

  // Whatever the job throws fails the test. It may queue more jobs.
  void spawn(std::function<void()> job);

  // Queues the case under both oracles, or with one fill.
  void check(const Case& spec);
  void check(const Case& spec, Fill fill);

  // Queues the cases as one list, under both oracles.
  void check_list(const std::vector<Case>& cases);

  // Queues the case under both oracles. If the target refuses it as unsupported, that counts as a skip.
  void check_if_served(const Case& given);

  // One case with one fill, at once and on this thread. Returns the kernel's name.
  std::string check_now(const Case& spec, Fill fill);

  // Runs a trial on a forced kernel, at once. A refusal is counted, and returns false.
  bool force(const Trial& trial, const std::string& kernel);

  // A variation on the trial's call must fail with invalid_argument and these words, and write nothing.
  void expect_refused(const Trial& trial, const Call& call, std::string_view words);

  // One with bad indices in `subject` must write nothing outside the result. The CPU refuses it. A GPU
  // poisons the result, all of it if `is_total`. An NVIDIA GPU also fails the next call.
  void expect_caught(const Trial& trial, const Call& call, std::string_view subject, bool is_total);

  // Counts a run that has passed.
  void record(const std::string& kernel, double error_share = 0);
  void record_skip();

  [[nodiscard]] bool ends_within(std::chrono::milliseconds patience);

  // Waits for every job. The failures that name a case come first.
  [[nodiscard]] Outcome finish();

 private:
  [[nodiscard]] Case without_foreign_kernel(Case spec);

  Target target_;
  Pool& pool_;
  std::size_t rank_;
  std::mutex mutex_;
  std::condition_variable idle_;
  int pending_ = 0;
  Outcome outcome_;
};

struct Test {
  const char* name;
  void (*queue)(TestContext&);
};

}  // namespace tilemul::conformance
