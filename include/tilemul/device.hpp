// Where memory lives and where work is queued.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tilemul {

enum class DeviceKind : std::uint8_t { cpu, cuda, xpu };

struct Device {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {DeviceKind::cuda, index}; }
  static constexpr Device xpu(int index = 0) { return {DeviceKind::xpu, index}; }  // An Intel GPU.

  bool operator==(const Device&) const = default;
};

// "cpu", "cuda:0" or "xpu:0".
[[nodiscard]] std::string name(Device device);

// The hardware's own name, such as "NVIDIA H200". Throws, with the reason, if the device cannot be used.
[[nodiscard]] std::string model_name(Device device);

// The devices that tilemul has kernels for: NVIDIA GPUs, the CPU, and then Intel GPUs. So the first, which is
// the default wherever one is needed, is of a kind whose speed has been measured.
[[nodiscard]] std::vector<Device> available_devices();

// A cudaStream_t or CUstream converts to this, as does a cl_command_queue for xpu. The default is CUDA's
// default stream. Work on the CPU takes no stream, and is finished when the call returns, as is work on xpu
// that is given none.
struct Stream {
  Stream() = default;
  Stream(void* native) : handle(native) {}  // NOLINT(google-explicit-constructor)

  void* handle = nullptr;
};

}  // namespace tilemul
