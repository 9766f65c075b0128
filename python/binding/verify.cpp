// The conformance suite, for `tilemul verify`. Its threads never touch Python.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "conformance/runner.hpp"
#include "core/text.hpp"
#include "module.hpp"

namespace tilemul::python {
namespace {

using conformance::Outcome;

conformance::Target target_named(const std::string& device_name) {
  for (const Device device : available_devices()) {
    if (name(device) != device_name) continue;
    return {device_name, device, std::get<std::string>(config::get("isa", config::Scope::cpu))};
  }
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

}  // namespace

void define_verification(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> without_gil;
  nb::class_<Outcome>(module, "Outcome")
      .def_ro("failures", &Outcome::failures)
      .def_ro("passed", &Outcome::passed)
      .def_ro("skipped", &Outcome::skipped)
      .def_prop_ro("summary", &Outcome::summary);
  nb::class_<Verification>(module, "Verification")
      .def(nb::init<const std::string&, std::optional<unsigned>>(), nb::arg("device"),
           nb::arg("workers").none())
      .def("tests", &Verification::tests)
      .def("start", &Verification::start)
      .def("poll", &Verification::poll, without_gil)
      .def("close", &Verification::close, without_gil);
}

}  // namespace tilemul::python
