// Each array has margins of its own.
#include "conformance/harness/outputs.hpp"

#include <algorithm>

namespace tilemul::conformance {

Outputs::Outputs(Device device, const std::vector<reference::Output>& outputs,
                 const reference::Array* initial) {
  for (const reference::Output& output : outputs) {
    if (arrays.empty() && initial != nullptr) {
      arrays.emplace_back(device, *initial, output.storage, Access::write);
    } else {
      arrays.emplace_back(device, output.dtype, output.shape, output.storage, Access::write);
    }
  }
}

bool Outputs::is_unchanged() const { return std::ranges::all_of(arrays, &DeviceArray::is_unchanged); }

reference::Call Outputs::bound(reference::Call call, const reference::Case& spec) const {
  if (spec.c_is_out) call.options.c = view();
  for (std::size_t i = 0; spec.program && i < spec.program->arguments.size(); ++i) {
    if (spec.program->arguments[i].is_out) call.options.epilogue.value().arguments.at(i) = View(view());
  }
  for (std::size_t i = 1; i < arrays.size(); ++i) call.options.results.push_back(arrays[i].view());
  return call;
}

}  // namespace tilemul::conformance
