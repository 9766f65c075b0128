// The arrays that one multiply stores: `out`, and then an epilogue program's further results.
#pragma once

#include <vector>

#include "conformance/harness/device_array.hpp"
#include "reference/call.hpp"

namespace tilemul::conformance {

struct Outputs {
  // All poison, but that `out` holds `initial` if there is one.
  Outputs(Device device, const std::vector<reference::Output>& outputs,
          const reference::Array* initial = nullptr);

  [[nodiscard]] MutableView view() const { return arrays.front().view(); }  // Of `out`.
  [[nodiscard]] bool is_unchanged() const;

  // The call with these as its results, and with `out` wherever the case reads it in place.
  [[nodiscard]] reference::Call bound(reference::Call call, const reference::Case& spec) const;

  std::vector<DeviceArray> arrays;
};

}  // namespace tilemul::conformance
