// Device memory for the length of a scope, taken and returned in stream order.
#pragma once

#include "core/backend.hpp"

namespace tilemul::runtime {

class Scratch {
 public:
  Scratch(Backend& backend, Device device, std::size_t bytes, Stream stream)
      : backend_(backend),
        device_(device),
        stream_(stream),
        data_(bytes > 0 ? backend.allocate(device, bytes, stream) : nullptr) {}

  ~Scratch() {
    if (data_ != nullptr) backend_.release(device_, data_, stream_);
  }

  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] void* data() const { return data_; }

 private:
  Backend& backend_;
  Device device_;
  Stream stream_;
  void* data_;
};

}  // namespace tilemul::runtime
