// Precedes every program: gives CUDA's keywords a meaning on the host, and describes the entry point.
#pragma once

#include "twin/instructions.hpp"

#define __forceinline__ inline
#define __device__
#define __global__
#define __grid_constant__

// It stands between `extern "C" void` and the kernel's name. So it finishes that declaration as a function
// that reports the bounds, and opens another for the kernel.
#define __launch_bounds__(...)                                                             \
  read_launch_bounds(tilemul::simulator::LaunchBounds& bounds) { bounds = {__VA_ARGS__}; } \
  static void

extern "C" void read_launch_bounds(tilemul::simulator::LaunchBounds& bounds);

namespace tilemul::simulator {

template <auto kernel, class Parameters>
EntryPoint describe_entry(void (*)(Parameters)) {
  EntryPoint entry;
  entry.run = [](const void* parameters) { kernel(*static_cast<const Parameters*>(parameters)); };
  entry.parameter_bytes = sizeof(Parameters);
  read_launch_bounds(entry.bounds);
  return entry;
}

}  // namespace tilemul::simulator
