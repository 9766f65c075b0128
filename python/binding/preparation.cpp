// Records may overlap, and each then gets every call.
#include "preparation.hpp"

#include <algorithm>
#include <mutex>
#include <vector>

#include "core/fork_safe_mutex.hpp"
#include "module.hpp"
#include "runtime/prepare.hpp"

namespace tilemul::python {
namespace {

struct Calls {
  std::vector<runtime::SampleCall> multiplies;
  std::vector<layers::SampleLayer> layers;
};

struct OpenRecords {
  ForkSafeMutex mutex;
  std::vector<Calls*> members;
};

OpenRecords& open_records() {
  static auto* const instance = new OpenRecords;
  return *instance;
}

class Record {
 public:
  Record() {
    OpenRecords& open = open_records();
    const std::lock_guard lock(open.mutex);
    open.members.push_back(&calls_);
    is_recording = true;
  }
  Record(const Record&) = delete;
  Record& operator=(const Record&) = delete;
  ~Record() { close(); }

  void close() {
    OpenRecords& open = open_records();
    const std::lock_guard lock(open.mutex);
    std::erase(open.members, &calls_);
    is_recording = !open.members.empty();
  }

  // Only once it is closed.
  void prepare() const {
    runtime::prepare(calls_.multiplies);
    layers::prepare(calls_.layers);
  }

 private:
  Calls calls_;
};

}  // namespace

std::atomic<bool> is_recording = false;

void record(const Description& call) {
  OpenRecords& open = open_records();
  const runtime::SampleCall sample{call.problem, call.options, current_settings(call.problem.device.kind)};
  const std::lock_guard lock(open.mutex);
  for (Calls* calls : open.members) {
    if (std::ranges::find(calls->multiplies, sample) == calls->multiplies.end())
      calls->multiplies.push_back(sample);
  }
}

void record(const layers::SampleLayer& layer) {
  OpenRecords& open = open_records();
  const std::lock_guard lock(open.mutex);
  for (Calls* calls : open.members) calls->layers.push_back(layer);
}

void define_preparation(nb::module_& module) {
  nb::class_<Record>(module, "CallRecord")
      .def(nb::init())
      .def("close", &Record::close)
      .def("prepare", &Record::prepare, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace tilemul::python
