// A test's own function runs as a job too, so starting one never waits or throws.
#include "conformance/runner.hpp"

#include <algorithm>

#include "conformance/cases/tests.hpp"

namespace tilemul::conformance {

std::vector<Test> tests_for(const Target& target) {
  std::vector<Test> tests{{"small_every_format", small_every_format}};
  const auto add = [&](std::initializer_list<std::vector<Test> (*)()> subjects) {
    for (const auto subject : subjects) std::ranges::copy(subject(), std::back_inserter(tests));
  };
  // The small tier is made of GPU kernels' names and features.
  if (target.device.kind != DeviceKind::cpu)
    add({small_tests, small_format_tests, small_sm80_tests, small_program_tests, small_program_path_tests});
  if (target.device.kind == DeviceKind::xpu && !target.denies_matrix_engine) add({xe_tests});
  if (target.device.kind == DeviceKind::cuda) add({fallback_tests, small_sm100_tests, small_sm120_tests});
  // The emulated matrix engine would add most of a minute of compiling.
  if (target.device.kind == DeviceKind::xpu && target.name != "xpu_engine") add({opencl_moe_tests});
  const bool has_layers = target.device.kind != DeviceKind::xpu;
  if (has_layers) add({small_moe_tests, small_loss_tests});
  if (target.effort == Effort::small) return tests;
  if (has_layers) add({moe_tests, loss_tests});
  add({shape_tests, extreme_tests, reproducibility_tests, kernel_tests, epilogue_tests});
  if (target.device.kind == DeviceKind::cuda) add({vendor_tests});
  // Intel GPUs decode both operands as they do any other, so the small tier is enough there.
  if (target.device.kind != DeviceKind::xpu) add({eight_bit_packed_tests});
  add({float4_tests});
  // Bad indices come last, since on a GPU a fault fails every later test too.
  add({scaled_tests, packed_tests, sparse_tests, list_tests, random_tests, program_tests, grouped_tests});
  // Both of xpu's mainloops end in the same epilogue, and each program takes seconds to compile for each.
  if (target.device.kind == DeviceKind::xpu && !target.denies_matrix_engine) {
    std::erase_if(tests, [](const Test& test) {
      const std::string_view name = test.name;
      return name.starts_with("programs_") && name != "programs_on_candidates";
    });
  }
  return tests;
}

unsigned default_workers() { return std::clamp(std::thread::hardware_concurrency(), 1U, 32U); }

Runner::Runner(Target target, unsigned workers)
    : target_(std::move(target)), pool_(target_.device.kind == DeviceKind::cpu ? 1 : workers) {}

void Runner::start(const Test& test) {
  const auto [entry, is_new] = contexts_.try_emplace(test.name, target_, pool_, started_++);
  if (is_new) entry->second.spawn([&context = entry->second, queue = test.queue] { queue(context); });
}

bool Runner::ends_within(const std::string& name, std::chrono::milliseconds patience) {
  return contexts_.at(name).ends_within(patience);
}

Outcome Runner::finish(const std::string& name) {
  Outcome outcome = contexts_.at(name).finish();
  contexts_.erase(name);
  return outcome;
}

}  // namespace tilemul::conformance
