// Loads and stores. Shared memory is named by 32-bit addresses, as the instructions name it. Every access is
// aligned to its own size.
#pragma once

#include "cuda/device/common/types.cuh"

namespace tilemul::device::ptx {

// The start of the block's dynamic shared memory, a multiple of 1024.
__forceinline__ uint32 shared_base() {
  extern __shared__ __align__(1024) uint8 dynamic_shared[];
  return static_cast<uint32>(__cvta_generic_to_shared(dynamic_shared));
}

template <class T>
__forceinline__ T load_shared(uint32 address) {
  return *static_cast<const T*>(__cvta_shared_to_generic(address));
}

template <class T>
__forceinline__ void store_shared(uint32 address, T value) {
  *static_cast<T*>(__cvta_shared_to_generic(address)) = value;
}

template <class T>
__forceinline__ T load_global(const T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return *pointer;
}

template <class T>
__forceinline__ void store_global(T* pointer, T value) {
  __builtin_assume(__isGlobal(pointer));
  *pointer = value;
}

// stmatrix: the warp stores `count` 8x8 matrices of 16-bit elements. Lane 8i + r gives the address of row r
// of matrix i in memory.
template <bool transposed, int count>
__forceinline__ void store_matrices(uint32 address, const uint32 (&pairs)[count]) {
  static_assert(count == 2 || count == 4);
  if constexpr (count == 4 && transposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]));
  } else if constexpr (count == 4) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]));
  } else if constexpr (transposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(address),
                 "r"(pairs[0]), "r"(pairs[1]));
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(address), "r"(pairs[0]),
                 "r"(pairs[1]));
  }
}

}  // namespace tilemul::device::ptx
