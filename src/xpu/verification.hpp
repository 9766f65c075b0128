// No Intel GPU has run a framework's arrays, so they are refused until `tilemul verify` has passed with that
// framework, on the model of device and the back end of SYCL, and with this build and these versions.
#pragma once

#include <string>
#include <string_view>

#include "tilemul/device.hpp"

namespace tilemul::xpu {

// Of the back end's host and device code. The build writes it.
[[nodiscard]] std::string_view source_digest();

struct Client {
  Device device;
  std::string framework;
  std::string versions;  // Of the framework, and of what tilemul reaches it through.
};

// Empty if it has passed. Reads the verdict each time.
[[nodiscard]] std::string why_off(const Client& client);

void record_verdict(const Client& client, bool has_passed);

}  // namespace tilemul::xpu
