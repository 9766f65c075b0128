// Tensor memory, and the multiplies that accumulate in it. It has 128 lanes of 512 words, and an address is
// `lane << 16 | column`. `blocks` is 1, or 2 where a pair of blocks multiplies as one, and is the same
// throughout a kernel.
//
// Multiplies, copies and loads are asynchronous, and barriers order them only through the two fences.
#pragma once

#include "cuda/common/device/types.cuh"

namespace tilemul::device::ptx {

// A whole warp calls these two, in each block of a pair. This one leaves the address in shared memory, at
// `result`, and gives up the block's right to allocate more.
template <int blocks>
__forceinline__ void allocate_tensor_memory(uint32 result, uint32 columns) {
  static_assert(blocks > 0 && __CUDA_ARCH__ >= 1000, "this NVRTC is too old for the GPU's tensor cores");
  asm volatile(
      "tcgen05.alloc.cta_group::%2.sync.aligned.shared::cta.b32 [%0], %1;"
      " tcgen05.relinquish_alloc_permit.cta_group::%2.sync.aligned;" ::"r"(result),
      "r"(columns), "n"(blocks)
      : "memory");
}

template <int blocks>
__forceinline__ void free_tensor_memory(uint32 address, uint32 columns) {
  asm volatile("tcgen05.dealloc.cta_group::%2.sync.aligned.b32 %0, %1;" ::"r"(address), "r"(columns),
               "n"(blocks)
               : "memory");
}

__forceinline__ void fence_before_thread_sync() {
  asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
}

__forceinline__ void fence_after_thread_sync() {
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
}

#define TILEMUL_TCGEN05_MMA(kind)                                                                         \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %4, 0; tcgen05.mma.cta_group::%5.kind::" kind              \
               " [%0], %1, %2, %3, p; }" ::"r"(sums),                                                     \
               "l"(left), "l"(right), "r"(instruction), "r"(static_cast<uint32>(accumulate)), "n"(blocks) \
               : "memory")

// sums = left * right^T + (accumulate ? sums : 0), 32 bytes deep. One thread calls it. `input` is either
// operand's type, and the instruction descriptor has the rest.
template <DType input, int blocks>
__forceinline__ void tcgen05_mma(uint32 sums, uint64 left, uint64 right, uint32 instruction,
                                 bool accumulate) {
  if constexpr (input == DType::float32) {
    TILEMUL_TCGEN05_MMA("tf32");
  } else if constexpr (input == DType::int8) {
    TILEMUL_TCGEN05_MMA("i8");
  } else if constexpr (is_float8(input)) {
    TILEMUL_TCGEN05_MMA("f8f6f4");
  } else {
    TILEMUL_TCGEN05_MMA("f16");
  }
}

#undef TILEMUL_TCGEN05_MMA

#define TILEMUL_TCGEN05_MMA(kind)                                                            \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %6, 0; tcgen05.mma.cta_group::1.kind::" kind  \
               " [%0], %1, %2, %3, [%4], [%5], p; }" ::"r"(sums),                            \
               "l"(left), "l"(right), "r"(instruction), "r"(left_scales), "r"(right_scales), \
               "r"(static_cast<uint32>(accumulate))                                          \
               : "memory")

// The same for FP8 or FP4 in one block. Each line has scales in tensor memory: a float8_e8m0fnu for every 32
// elements or, with FP4, a float8_e4m3fn without a sign for every 16.
template <DType input, DType scale>
__forceinline__ void tcgen05_mma_scaled(uint32 sums, uint64 left, uint64 right, uint32 instruction,
                                        uint32 left_scales, uint32 right_scales, bool accumulate) {
  if constexpr (is_float8(input)) {
    TILEMUL_TCGEN05_MMA("mxf8f6f4.block_scale");
  } else if constexpr (scale == DType::float8_e8m0fnu) {
    TILEMUL_TCGEN05_MMA("mxf4.block_scale");
  } else {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1209  // B300 knows only the newer spelling.
    TILEMUL_TCGEN05_MMA("mxf4nvf4.block_scale.block16");
#else
    TILEMUL_TCGEN05_MMA("mxf4nvf4.block_scale.scale_vec::4X");
#endif
  }
}

#undef TILEMUL_TCGEN05_MMA

// Copies 32 lines of 16 bytes to four columns, in each quarter of the lanes. This thread's later multiplies
// see them.
__forceinline__ void copy_scale_atom(uint32 destination, uint64 source) {
  asm volatile("tcgen05.cp.cta_group::1.32x128b.warpx4 [%0], %1;" ::"r"(destination), "l"(source) : "memory");
}

// Arrives, in each of the blocks, once this thread's multiplies and copies so far have finished.
template <int blocks>
__forceinline__ void tcgen05_commit(uint32 barrier) {
  if constexpr (blocks == 1) {
    asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(barrier)
                 : "memory");
  } else {
    asm volatile(
        "tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%0], "
        "%1;" ::"r"(barrier),
        "h"(uint16{0b11})
        : "memory");
  }
}

// A warp loads 16 lanes, by `groups` times 8 columns, in the layout of a wgmma's accumulators. Warp w reaches
// only the 32 lanes from 32 * (w % 4).
template <int groups>
__forceinline__ void load_fragments(uint32* words, uint32 address) {
  static_assert(groups == 1 || groups == 4);
  if constexpr (groups == 1) {
    asm volatile("tcgen05.ld.sync.aligned.16x256b.x1.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile(
        "tcgen05.ld.sync.aligned.16x256b.x4.b32"
        " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, [%16];"
        : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]), "=r"(words[4]), "=r"(words[5]),
          "=r"(words[6]), "=r"(words[7]), "=r"(words[8]), "=r"(words[9]), "=r"(words[10]), "=r"(words[11]),
          "=r"(words[12]), "=r"(words[13]), "=r"(words[14]), "=r"(words[15])
        : "r"(address)
        : "memory");
  }
}

__forceinline__ void wait_for_fragments() { asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory"); }

}  // namespace tilemul::device::ptx
