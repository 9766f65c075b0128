// A family that no hardware has run must not be able to give a wrong answer unasked. So it stays off until
// `tilemul verify` has passed on the model of GPU, with this build and this NVRTC. It then serves the kinds
// of problem in which it beat the default. The verdict is a file in the kernel cache.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "cuda/common/host/family.hpp"
#include "jit/verdict.hpp"

namespace tilemul::cuda {

// Of the back end's host and device code. The build writes it.
[[nodiscard]] std::string_view source_digest();

// What one race stands for, such as "float8 by float8, grouped, few rows". Under `batch_invariant` it follows
// from the operands' formats alone, since two families may give different bits.
[[nodiscard]] std::string kind_of(const Request& request);

// Whether a pattern of the setting `allow` spells out the family's name, as "sm120_*" does and "sm*" does
// not. That forces the family, as `kernel=` forces one kernel.
[[nodiscard]] bool is_forced(const KernelFamily& family, const Settings& settings);

using jit::Verdict;

// Thread-safe. It reads each file once, so that a running process never changes its bits.
class Verdicts {
 public:
  explicit Verdicts(std::shared_ptr<Compiler> compiler) : compiler_(std::move(compiler)) {}

  // Empty if the planner may choose the family's kernels.
  [[nodiscard]] std::string objection_to(const KernelFamily& family, const Request& request,
                                         const Hardware& gpu);

  // For a family that needs verification: whether it is on, and for what.
  [[nodiscard]] std::string status_of(const KernelFamily& family, const Hardware& gpu,
                                      const Settings& settings);

  // For later processes. It fills in the compiler, and fails if the cache cannot be written.
  void record(const KernelFamily& family, const Hardware& gpu, const Settings& settings, Verdict verdict);

 private:
  [[nodiscard]] const std::optional<Verdict>& find(const KernelFamily& family, const Hardware& gpu,
                                                   const Settings& settings);
  [[nodiscard]] std::string why_off(const std::optional<Verdict>& verdict, const Settings& settings);
  [[nodiscard]] std::string compiler_of(Settings settings);

  std::shared_ptr<Compiler> compiler_;
  std::mutex mutex_;
  // By folder, model and family.
  std::map<std::tuple<std::string, std::string, const KernelFamily*>, std::optional<Verdict>> known_;
};

}  // namespace tilemul::cuda
