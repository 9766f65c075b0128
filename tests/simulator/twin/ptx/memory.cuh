// The host twin of cuda/device/ptx/memory.cuh.
#pragma once

#include "twin/instructions.hpp"

namespace tilemul::device::ptx {

using simulator::instructions::shared_base;

template <class T>
T load_shared(uint32 address) {
  return *static_cast<const T*>(simulator::instructions::shared_to_read(address, sizeof(T)));
}

template <class T>
void store_shared(uint32 address, T value) {
  *static_cast<T*>(simulator::instructions::shared_to_write(address, sizeof(T))) = value;
}

template <class T>
T load_global(const T* pointer) {
  simulator::instructions::check_global(pointer, sizeof(T));
  return *pointer;
}

template <class T>
void store_global(T* pointer, T value) {
  simulator::instructions::check_global(pointer, sizeof(T));
  *pointer = value;
}

template <bool transposed, int count>
void store_matrices(uint32 address, const uint32 (&pairs)[count]) {
  static_assert(count == 2 || count == 4);
  simulator::instructions::store_matrices(address, pairs, count, transposed);
}

}  // namespace tilemul::device::ptx
