// One case with one fill: its inputs on the device, and the means to run it and judge what comes back. A
// trial is immutable, so many threads can run different kernels against one reference.
#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <shared_mutex>
#include <stdexcept>
#include <string>

#include "conformance/harness/outputs.hpp"
#include "conformance/harness/target.hpp"
#include "reference/operands.hpp"
#include "reference/oracle.hpp"
#include "tilemul/config.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul::conformance {

using reference::Call;
using reference::Case;
using reference::Fill;

// The library broke a promise. The message names the case and the kernel.
class Violation : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class Api : std::uint8_t {
  plan,    // Plan::run(), on a poisoned and guarded workspace of the least alignment allowed.
  matmul,  // matmul() or grouped_matmul(), with the library's own scratch.
};

// For a config::Patch. On the CPU `max_sms` limits the threads.
[[nodiscard]] std::vector<config::Change> settings_for(const Target& target, std::int64_t max_sms);

// The library's functions of the same names, grouped if the call is.
[[nodiscard]] Description describe(const Call& call, const MutableView& out);
[[nodiscard]] Explanation explain(const Call& call, const MutableView& out);
void multiply(const Call& call, const MutableView& out);

// Every call that may run a kernel holds this, for the sake of Trial::run_alone().
[[nodiscard]] std::shared_lock<std::shared_mutex> share_device();
// For a call whose error any thread's next call could meet.
[[nodiscard]] std::unique_lock<std::shared_mutex> own_device();

// A workspace never exceeds the operands' and the result's size plus 64 MiB.
void expect_bounded_workspace(const Plan& plan, const Case& spec);

class Trial {
 public:
  Trial(const Target& target, const Case& spec, Fill fill);

  [[nodiscard]] const Case& spec() const { return operands_.spec(); }
  [[nodiscard]] const Call& call() const { return call_; }
  [[nodiscard]] std::string description() const;

  // All poison, unless `out` is also read.
  [[nodiscard]] Outputs make_output() const;

  // Takes call(), or a variation on it. Returns the kernel's name.
  std::string run(const Call& given, const Outputs& outputs, Api api) const;

  // For a call with bad indices, whose error any thread's next call could meet. It runs while no other trial
  // does, and then makes that next call.
  struct Aftermath {
    std::string kernel;
    std::string next_error;  // Empty if there was none.
  };
  [[nodiscard]] Aftermath run_alone(const Call& given, const Outputs& outputs) const;

  // The elements of each array. Throws a Violation if anything around them was written.
  [[nodiscard]] std::vector<reference::HostArray> collect(const Outputs& outputs,
                                                          const std::string& kernel) const;

  // Works out the reference, once. judge() does so if need be, while other threads wait.
  void consult_oracle() const;

  // collect(), which also throws if any element is outside its bound. Returns the largest error, as a share
  // of its bound.
  double judge(const Outputs& outputs, const std::string& kernel) const;

  void expect_inputs_unchanged(const std::string& kernel) const;

  [[noreturn]] void violated(const std::string& kernel, const std::string& what) const;

 private:
  void launch(const Plan& plan, const std::function<void()>& enqueue) const;
  void judge_quantized(std::size_t result, const std::vector<reference::HostArray>& arrays,
                       const std::string& kernel) const;
  void expect_within(const std::vector<reference::Admissible>& bounds, const reference::HostArray& array,
                     std::size_t output, const std::string& kernel) const;
  void run_on_workspace(const Plan& plan, const Arguments& arguments) const;

  Target target_;
  std::vector<EpilogueProgram::Result> results_;
  Fill fill_;
  reference::Operands operands_;
  std::deque<DeviceArray> inputs_;
  Call call_;
  mutable std::once_flag consulted_;
  mutable std::vector<std::vector<reference::Bounded>> expected_;  // For each result.
  mutable std::vector<std::vector<reference::Admissible>> admissible_;
};

}  // namespace tilemul::conformance
