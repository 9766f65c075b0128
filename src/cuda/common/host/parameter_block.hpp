// A kernel's parameters, where their size depends on its epilogue. Parts are placed as a struct's members
// would be, so a fixed part and then some arrays make a device::WithArrays.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "core/arithmetic.hpp"

namespace tilemul::cuda {

template <std::size_t capacity_bytes>
class ParameterBlock {  // NOLINT(cppcoreguidelines-pro-type-member-init): only what is added is cleared.
 public:
  template <class T>
  std::span<T> add(int count) {
    pad_to(alignof(T));
    T* const first = reinterpret_cast<T*>(storage_ + size_);
    std::uninitialized_value_construct_n(first, count);
    size_ += sizeof(T) * static_cast<std::size_t>(count);
    return {first, static_cast<std::size_t>(count)};
  }

  template <class T>
  T& add() {
    return add<T>(1).front();
  }

  void pad_to(std::size_t alignment_bytes) { size_ = round_up(size_, alignment_bytes); }

  [[nodiscard]] const void* data() const { return storage_; }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  alignas(64) std::byte storage_[capacity_bytes];
  std::size_t size_ = 0;
};

}  // namespace tilemul::cuda
