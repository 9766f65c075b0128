// The K loop, with both operands in shared memory. An element's products are added in the order of K, one
// wgmma's depth at a time, whatever the tile: that is what makes a row's bits independent of the kernel.
#pragma once

#include "cuda/device/ptx/wgmma.cuh"
#include "cuda/device/sm90/fragment.cuh"

namespace tilemul::device::sm90 {

// A descriptor's low bits hold the address, in units of 16 bytes.
template <MmaOperand operand>
__forceinline__ uint64 descriptor_of(uint32 stage_units, uint32 offset_bytes, int depth_step) {
  const uint32 units =
      stage_units + (offset_bytes + operand.offset_bytes + depth_step * operand.depth_step_bytes) / 16;
  return (operand.descriptor & 0xffffffff00000000ULL) | (static_cast<uint32>(operand.descriptor) + units);
}

// Overwrites `sums` with the product of the next stages of the ring, and releases them. One group of wgmmas
// stays in flight from start() to finish(), so that the tensor cores never wait for this thread.
template <Constants kernel>
class KLoop {
 public:
  __forceinline__ KLoop(Sums<kernel>& sums, Ring<kernel>& ring, Seat<kernel> seat)
      : sums_(sums), ring_(ring), seat_(seat) {}

  __forceinline__ void start() { issue_stage(false); }

  // `steps` includes the one that start() took.
  __forceinline__ void issue_rest(uint32 steps) {
#pragma unroll 1
    for (uint32 step = 1; step < steps; ++step) {
      const uint32 previous = in_flight_;
      issue_stage(true);
      ptx::wgmma_wait<1>();
      Ring<kernel>::release(previous);
    }
  }

  __forceinline__ void finish() {
    ptx::wgmma_wait<0>();
    Ring<kernel>::release(in_flight_);
#pragma unroll
    for (int block = 0; block < kernel.row_blocks; ++block) {
#pragma unroll
      for (int i = 0; i < kernel.mma_columns / 2; ++i) ptx::pin(sums_[block][i]);
    }
  }

 private:
  __forceinline__ void issue_stage(bool accumulate) {
    constexpr ptx::MmaShape shape{.left = kernel.input,
                                  .right = kernel.input,
                                  .columns = kernel.mma_columns,
                                  .left_mn_major = kernel.left.mn_major,
                                  .right_mn_major = kernel.right.mn_major};
    constexpr uint32 descriptor_address_mask = 0x3ffff;
    const uint32 right_units = (ptx::shared_base() & descriptor_address_mask) / 16 +
                               ring_.stage() * (Ring<kernel>::stage_bytes / 16);
    const uint32 left_units = right_units + seat_.first_row() * (slab_depth_bytes / 16);

    ring_.wait_until_full();
    ptx::wgmma_fence();
#pragma unroll
    for (int slab = 0; slab < kernel.slabs; ++slab) {
#pragma unroll
      for (int depth_step = 0; depth_step < slab_depth_bytes / mma_depth_bytes; ++depth_step) {
#pragma unroll
        for (int block = 0; block < kernel.row_blocks; ++block) {
          const uint32 slab_offset = slab * kernel.slab_bytes;
          const uint32 block_offset = slab_offset + block * mma_rows * slab_depth_bytes;
          ptx::wgmma<shape>(sums_[block], descriptor_of<kernel.left>(left_units, block_offset, depth_step),
                            descriptor_of<kernel.right>(right_units, slab_offset, depth_step),
                            accumulate || slab > 0 || depth_step > 0);
        }
      }
    }
    ptx::wgmma_commit();
    in_flight_ = ring_.stage();
    ring_.advance();
  }

  Sums<kernel>& sums_;
  Ring<kernel>& ring_;
  Seat<kernel> seat_;
  uint32 in_flight_ = 0;  // The stage that the newest group reads.
};

}  // namespace tilemul::device::sm90
