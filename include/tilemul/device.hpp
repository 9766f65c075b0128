// Where memory lives and where work is queued.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tilemul {

enum class DeviceKind : std::uint8_t { cpu, cuda };

struct Device {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {DeviceKind::cuda, index}; }

  bool operator==(const Device&) const = default;
};

// "cpu" or "cuda:0".
[[nodiscard]] std::string name(Device device);

// The hardware's own name, such as "NVIDIA H200". Throws, with the reason, if the device cannot be used.
[[nodiscard]] std::string model_name(Device device);

// The devices that tilemul has kernels for, fastest kind first. The CPU is always there, and last.
[[nodiscard]] std::vector<Device> available_devices();

// A cudaStream_t or CUstream converts to this. The default is CUDA's default stream. Work on the CPU is
// finished when the call returns, and takes no stream.
struct Stream {
  Stream() = default;
  Stream(void* native) : handle(native) {}  // NOLINT(google-explicit-constructor)

  void* handle = nullptr;
};

}  // namespace tilemul
