// The suite on this machine's hardware: the CPU at each instruction set, and the first GPU.
#include <cstdlib>

#include "conformance/harness/planning.hpp"
#include "conformance/older_gpu.hpp"
#include "conformance/sanitizer_forms.hpp"
#include "conformance/suite.hpp"
#include "core/config/table.hpp"
#include "cuda/backend.hpp"
#include "runtime/backends.hpp"

namespace tilemul::conformance {
namespace {

// Asks for a plan, and takes a refusal to mean that the hardware is missing.
Target probed(Target target) {
  try {
    if (target.device.kind == DeviceKind::cpu) {
      (void)plan_for(target, {});
    } else {
      (void)model_name(target.device);
      if (available_devices().front() != target.device)
        target.absence = "tilemul has no kernels for this GPU";
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported && error.code() != ErrorCode::unavailable) throw;
    target.absence = error.what();
  }
  return target;
}

bool is_set(const char* variable) {
  return std::getenv(variable) != nullptr;
}  // NOLINT(concurrency-mt-unsafe)

void compile_with(const char* preamble) {
  runtime::replace_backend(
      DeviceKind::cuda,
      cuda::make_backend(cuda::make_system_driver(), std::make_shared<CompilerWithPreamble>(preamble)));
}

std::vector<Target> targets() {
  std::vector<Target> found;
  for (const config::Row& row : config::rows()) {
    if (row.name != "isa") continue;
    for (const std::string_view choice : row.choices) {
      const std::string isa(choice);
      if (isa != "auto") found.push_back(probed({.name = "cpu_" + isa, .device = Device::cpu(), .isa = isa}));
    }
  }
  if (is_set("TILEMUL_TEST_AS_AMPERE")) {
    runtime::replace_backend(DeviceKind::cuda,
                             cuda::make_backend(std::make_shared<OlderGpu>(), cuda::make_nvrtc_compiler()));
  } else if (is_set("TILEMUL_TEST_EVERY_LANE_ARRIVES")) {
    compile_with(every_lane_arrives);
  } else if (is_set("TILEMUL_TEST_LOADERS_WAIT")) {
    compile_with(loaders_wait_for_copies);
  }
  found.push_back(probed({.name = "cuda", .device = Device::cuda()}));
  return found;
}

}  // namespace
}  // namespace tilemul::conformance

int main(int argc, char** argv) {
  return tilemul::conformance::run_suite(argc, argv, tilemul::conformance::targets());
}
