// The kinds of device, for code that treats them all alike.
#pragma once

#include <array>

#include "tilemul/config.hpp"
#include "tilemul/device.hpp"

namespace tilemul {

// In the order of available_devices().
inline constexpr std::array device_kinds{DeviceKind::cuda, DeviceKind::cpu, DeviceKind::xpu};

// Each kind has a scope of settings, whose name is the kind's.
[[nodiscard]] constexpr config::Scope scope_of(DeviceKind kind) {
  return static_cast<config::Scope>(static_cast<int>(kind) + 1);
}

static_assert(scope_of(DeviceKind::cpu) == config::Scope::cpu &&
              scope_of(DeviceKind::cuda) == config::Scope::cuda &&
              scope_of(DeviceKind::xpu) == config::Scope::xpu);

}  // namespace tilemul
