// The conformance suite, for `tilemul verify`. Its threads never touch Python.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "conformance/runner.hpp"
#include "core/text.hpp"
#include "cuda/driver/offline_driver.hpp"
#include "cuda/verification.hpp"
#include "module.hpp"

namespace tilemul::python {
namespace {

using conformance::Outcome;

conformance::Target target_named(const std::string& device_name) {
  for (const Device device : available_devices()) {
    if (name(device) != device_name) continue;
    return {device_name, device, std::get<std::string>(config::get("isa", config::Scope::cpu))};
  }
  // A SYCL queue's device is not listed.
  if (device_name.starts_with("xpu:")) return {device_name, Device::xpu(std::stoi(device_name.substr(4)))};
  fail(ErrorCode::invalid_argument, "device '", device_name, "' is not one of tilemul.devices()");
}

class Verification {
 public:
  Verification(const std::string& device, std::optional<unsigned> workers)
      : target_(target_named(device)),
        runner_(std::in_place, target_, std::max(workers.value_or(conformance::default_workers()), 1U)) {}

  [[nodiscard]] std::vector<std::string> tests() const {
    std::vector<std::string> names;
    for (const conformance::Test& test : tests_for(target_)) names.emplace_back(test.name);
    return names;
  }

  void start(const std::vector<std::string>& names) {
    for (const conformance::Test& test : tests_for(target_)) {
      if (std::ranges::find(names, test.name) != names.end()) runner_.value().start(test);
    }
  }

  // Gives up after a moment, so that Python can handle an interrupt.
  std::optional<Outcome> poll(const std::string& test) {
    if (!runner_.value().ends_within(test, std::chrono::milliseconds(100))) return std::nullopt;
    return runner_->finish(test);
  }

  void close() { runner_.reset(); }

 private:
  conformance::Target target_;
  std::optional<conformance::Runner> runner_;
};

// The index of a GPU that is here, or a board's name, as --arch takes it.
using Gpu = std::variant<int, std::string>;

cuda::Hardware hardware_of(const Gpu& gpu) {
  if (const int* index = std::get_if<int>(&gpu)) return cuda::make_system_driver()->hardware(*index);
  for (const auto& [board, hardware] : cuda::known_gpus()) {
    if (board == std::get<std::string>(gpu)) return hardware;
  }
  fail(ErrorCode::invalid_argument, "'", std::get<std::string>(gpu), "' is not a known board");
}

// Of those that need verification, by name.
std::map<std::string, std::string> family_statuses(const Gpu& gpu) {
  const cuda::Hardware hardware = hardware_of(gpu);
  cuda::Verdicts verdicts(cuda::make_nvrtc_compiler());
  std::map<std::string, std::string> statuses;
  for (const cuda::KernelFamily* family : hardware.architecture().families) {
    if (family != nullptr && family->needs_verification)
      statuses.emplace(family->name(),
                       verdicts.status_of(*family, hardware, *current_settings(DeviceKind::cuda)));
  }
  return statuses;
}

void record_verdict(const Gpu& gpu, const std::string& family_name, bool has_passed,
                    std::vector<std::string> kinds_won) {
  const auto family = std::ranges::find(cuda::all_families(), family_name, &cuda::KernelFamily::name);
  if (family == cuda::all_families().end())
    fail(ErrorCode::invalid_argument, "'", family_name, "' is not a family of kernels");
  cuda::Verdicts(cuda::make_nvrtc_compiler())
      .record(**family, hardware_of(gpu), *current_settings(DeviceKind::cuda),
              {has_passed, std::move(kinds_won)});
}

}  // namespace

void define_verification(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> without_gil;
  nb::class_<Outcome>(module, "Outcome")
      .def_ro("failures", &Outcome::failures)
      .def_ro("passed", &Outcome::passed)
      .def_ro("skipped", &Outcome::skipped)
      .def_ro("kernels", &Outcome::kernels)
      .def_prop_ro("summary", &Outcome::summary);
  nb::class_<Verification>(module, "Verification")
      .def(nb::init<const std::string&, std::optional<unsigned>>(), nb::arg("device"),
           nb::arg("workers").none())
      .def("tests", &Verification::tests)
      .def("start", &Verification::start)
      .def("poll", &Verification::poll, without_gil)
      .def("close", &Verification::close, without_gil);
  module.def("family_statuses", family_statuses);
  module.def("record_verdict", record_verdict);
}

}  // namespace tilemul::python
