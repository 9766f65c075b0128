// Operands and a stopwatch for the tuning tools: random data, weights rotated so that L2 is cold, graph
// replays.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <stdexcept>
#include <vector>

namespace tilemul::tools {

inline void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

class DeviceBuffer {
 public:
  explicit DeviceBuffer(std::size_t size_bytes) : bytes(size_bytes) { check(cudaMalloc(&data_, size_bytes)); }
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;
  ~DeviceBuffer() { cudaFree(data_); }

  [[nodiscard]] std::byte* at(std::size_t offset_bytes) const {
    return static_cast<std::byte*>(data_) + offset_bytes;
  }

  // With 16-bit words from draw(generator). How much power a multiply draws depends on its data.
  template <class Draw>
  void fill(Draw draw) const {
    std::vector<std::uint16_t> values(1'000'003);
    std::mt19937 generator(bytes);
    for (std::uint16_t& value : values) value = static_cast<std::uint16_t>(draw(generator));
    std::size_t filled = std::min(bytes, 2 * values.size());
    check(cudaMemcpy(data_, values.data(), filled, cudaMemcpyHostToDevice));
    for (; filled < bytes; filled *= 2) {
      check(cudaMemcpy(at(filled), data_, std::min(filled, bytes - filled), cudaMemcpyDeviceToDevice));
    }
  }

  const std::size_t bytes;

 private:
  void* data_ = nullptr;
};

// A captured run of calls.
class Replay {
 public:
  Replay(cudaStream_t stream, int calls, const std::function<void(int)>& call)
      : stream_(stream), calls_(calls) {
    cudaGraph_t graph = nullptr;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    for (int index = 0; index < calls; ++index) call(index);
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiate(&executable_, graph));
    check(cudaGraphDestroy(graph));
    check(cudaGraphUpload(executable_, stream));
    check(cudaEventCreate(&start_));
    check(cudaEventCreate(&stop_));
  }
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;
  ~Replay() {
    cudaGraphExecDestroy(executable_);
    cudaEventDestroy(start_);
    cudaEventDestroy(stop_);
  }

  void queue() const {
    check(cudaEventRecord(start_, stream_));
    check(cudaGraphLaunch(executable_, stream_));
    check(cudaEventRecord(stop_, stream_));
  }

  // Of the last queue().
  [[nodiscard]] double seconds_per_call() const {
    float milliseconds = 0;
    check(cudaEventSynchronize(stop_));
    check(cudaEventElapsedTime(&milliseconds, start_, stop_));
    return 1e-3 * milliseconds / calls_;
  }

 private:
  cudaStream_t stream_;
  int calls_;
  cudaGraphExec_t executable_ = nullptr;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t stop_ = nullptr;
};

}  // namespace tilemul::tools
