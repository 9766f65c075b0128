// The host twin of cuda/ptx/counting.cuh.
#pragma once

#include "cuda/ptx/memory.cuh"
#include "cuda/ptx/thread.cuh"

namespace tilemul::device::ptx {

inline uint32 ballot(bool condition) {
  uint32 bits = condition ? 1U << thread_index() % 32 : 0;
  for (uint32 distance = 1; distance < 32; distance *= 2)
    bits |= shuffle(bits, static_cast<int>((thread_index() ^ distance) % 32));
  return bits;
}

inline uint32 warp_maximum(uint32 value) {
  for (uint32 distance = 1; distance < 32; distance *= 2)
    value = greatest(value, shuffle(value, static_cast<int>((thread_index() ^ distance) % 32)));
  return value;
}

inline uint32 count_bits(uint32 bits) {
  uint32 count = 0;
  for (; bits != 0; bits &= bits - 1) ++count;
  return count;
}

inline void add_shared(uint32 address, uint32 value) {
  store_shared(address, load_shared<uint32>(address) + value);
}

}  // namespace tilemul::device::ptx
