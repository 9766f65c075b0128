// The conformance suite on the first OpenCL device, twice: with the plain kernel alone, and with the matrix
// engine's, whose built-ins are emulated unless the device has them.
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "conformance/suite.hpp"
#include "core/text.hpp"
#include "machine.hpp"
#include "runtime/backends.hpp"
#include "tilemul/config.hpp"
#include "xpu/backend.hpp"
#include "xpu/context.hpp"

namespace tilemul::xpu {

std::string why_no_device() {
  try {
    (void)hardware_of(Device::xpu());
    return {};
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
    return error.what();
  }
}

std::string why_no_emulation() {
  if (std::string reason = why_no_device(); !reason.empty()) return reason;
  const Hardware& hardware = hardware_of(Device::xpu());
  const std::string extensions =
      query_text(opencl().get_device_info, opencl_context_of(Device::xpu()).device, abi::device_extensions);
  if (!hardware.is_intel_gpu && extensions.find("cl_intel_required_subgroup_size") != std::string::npos)
    return {};
  return concat(hardware.model, " cannot emulate the matrix engine, which takes a CPU with sub-groups of 16");
}

std::string emulated_built_ins() {
  return (std::ostringstream() << std::ifstream(XPU_SOURCE_DIR "/built_ins.cl").rdbuf()).str();
}

namespace {

constexpr int skipped_status = 77;

int run(int argc, char** argv) {
  using conformance::Effort;
  config::set("opencl_devices", "all", config::Scope::xpu);
  config::set("cache_dir", XPU_BUILD_DIR "/cache", config::Scope::xpu);
  const bool has_engine = why_no_device().empty() && hardware_of(Device::xpu()).has_engine;
  if (why_no_emulation().empty())
    runtime::replace_backend(DeviceKind::xpu, make_backend(emulated_built_ins()));

  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  const Effort effort = std::getenv("TILEMUL_TEST_XPU_FULL") != nullptr ? Effort::full : Effort::small;
  const conformance::Target plain{.name = "xpu_plain",
                                  .device = Device::xpu(),
                                  .effort = effort,
                                  .denies_matrix_engine = true,
                                  .absence = why_no_device()};
  const conformance::Target engine{.name = "xpu_engine",
                                   .device = Device::xpu(),
                                   .effort = effort,
                                   .absence = has_engine ? "" : why_no_emulation()};
  const int status = conformance::run_suite(argc, argv, {plain, engine});
  return status == 0 && !engine.absence.empty() ? skipped_status : status;
}

}  // namespace
}  // namespace tilemul::xpu

int main(int argc, char** argv) {
  try {
    return tilemul::xpu::run(argc, argv);
  } catch (const std::exception& error) {
    std::puts(error.what());
    return EXIT_FAILURE;
  }
}
