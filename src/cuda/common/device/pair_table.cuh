// A table in shared memory from two 4-bit codes to their two 16-bit values. It is for codes that take many
// instructions to convert.
//
// An entry fills all 32 banks with copies, and each lane reads its own, so that no lookup conflicts.
#pragma once

#include "cuda/common/device/interface.cuh"
#include "cuda/ptx/math.cuh"
#include "cuda/ptx/memory.cuh"
#include "cuda/ptx/thread.cuh"

namespace tilemul::device {

template <int offset_bytes>
struct PairTable {
  // convert() takes a word with a code at the bottom of each half. The threads must then synchronise.
  template <class Convert>
  static __forceinline__ void fill(uint32 thread, uint32 threads, Convert convert) {
#pragma unroll 2
    for (uint32 byte = thread * unit_bytes; byte < pair_table_bytes; byte += threads * unit_bytes) {
      const uint32 entry = byte / entry_bytes;
      const uint32 pair = convert(entry % 16 | entry / 16 << 16);
      ptx::store_shared(ptx::shared_base() + offset_bytes + byte,
                        Vector<uint32, 4>{{pair, pair, pair, pair}});
    }
  }

  // Of nibble `field` in each half of the word. One dot product makes the address, with no shifts.
  static __forceinline__ uint32 look_up(uint32 word, int field) {
    const bool upper = field % 2 == 1;
    const uint32 codes = ptx::pick_bytes(word, 0, 0x3120) & (upper ? 0xf0f0f0f0 : 0x0f0f0f0f);
    const uint32 step = upper ? entry_bytes / 16 : entry_bytes;
    const uint32 first = ptx::shared_base() + offset_bytes + ptx::thread_index() % warp_threads * 4;
    return ptx::load_shared<uint32>(ptx::dot_pair(step | 16 * step << 16, codes, field >= 2, first));
  }

 private:
  static constexpr uint32 entry_bytes = widest_swizzle_bytes;
};

}  // namespace tilemul::device
