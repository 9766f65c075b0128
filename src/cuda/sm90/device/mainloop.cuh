// The mainloop that accumulates in the tensor cores' own accumulators. One batch of wgmmas stays in flight
// from start() to finish(), while the next is prepared, so that the tensor cores never wait for this thread.
#pragma once

#include "cuda/sm90/device/batch.cuh"

namespace tilemul::device::sm90 {

// Overwrites `accum` with the product of the work's stages, and releases them. Beyond `columns` it leaves
// zeros.
template <const Constants& kernel, int columns = kernel.mma_columns>
class Mainloop {
 public:
  __forceinline__ Mainloop(Accumulators<kernel>& accum, Pipeline<kernel>& pipeline, ThreadCoord<kernel> coord,
                           const Work& work)
      : accum_(accum), pipeline_(pipeline), coord_(coord), work_(work) {}

  __forceinline__ void start() {
    // No instruction comes of this. But mainloops that all began with the same registers could be serialised.
    if constexpr (kernel.column_step > 0) {
#pragma unroll
      for (int i = 0; i < kernel.row_blocks * columns / 2; ++i)
        accum_[i % kernel.row_blocks][i / kernel.row_blocks] = 0;
    }
    issue_step<true>(0);
  }

  __forceinline__ void issue_rest() {
#pragma unroll 1
    for (uint32 step = 1; step < work_.steps; ++step) issue_step<false>(step);
  }

  __forceinline__ void finish() {
    ptx::wgmma_wait<0>();
    retire(batch_count - 1);
    Pipeline<kernel>::release(in_flight_);
#pragma unroll
    for (int block = 0; block < kernel.row_blocks; ++block) {
      pin_all(accum_of(block));
      if constexpr (kernel.feed == Feed::decoded) {
#pragma unroll
        for (float& sum : accum_of(block)) sum *= sum_factor();
      }
      if constexpr (kernel.column_step > 0) {
#pragma unroll
        for (int i = columns / 2; i < kernel.mma_columns / 2; ++i) accum_[block][i] = 0;
        pin_all(accum_of(block));
      }
    }
  }

 private:
  // One, or else an even number, since batches alternate between two sets of registers.
  static constexpr int batch_count = kernel.step_mmas / kernel.batch_mmas * kernel.block_turns;
  static constexpr int batch_blocks = kernel.row_blocks / kernel.block_turns;

  static constexpr int first_mma(int batch) { return batch / kernel.block_turns * kernel.batch_mmas; }
  static constexpr int first_block(int batch) { return batch % kernel.block_turns * batch_blocks; }

  // ptxas may serialise mainloops of several widths that end with the same registers. This multiply moves the
  // sums out of them, so the compiler must not see that a factor is 1.
  __forceinline__ float sum_factor() const {
    const uint32 zero = kernel.column_step > 0 ? static_cast<uint32>(work_.depth) >> 31 : 0;
    return ptx::float_from_bits(ptx::bits_of(DecoderOf<kernel.decoding>::sum_factor) | zero);
  }

  __forceinline__ auto& accum_of(int block) {
    return reinterpret_cast<Accumulator<kernel>(&)[columns / 2]>(accum_[block]);
  }

  template <bool is_first>
  __forceinline__ void issue_step(uint32 step) {
    const Stage<kernel> stage(pipeline_, coord_, work_, step);
    fetch(stage, 0);
#pragma unroll
    for (int batch = 0; batch < batch_count; ++batch) {
      if (batch + 1 < batch_count) fetch(stage, batch + 1);
      issue(stage, batch, !is_first);
      if (is_first && batch == 0) continue;
      // Frees the other set of registers and, the first time, the previous stage.
      ptx::wgmma_wait<1>();
      retire(batch + 1);
      if (batch == 0) Pipeline<kernel>::release(in_flight_);
    }
    in_flight_ = stage.index;
  }

  __forceinline__ void fetch(const Stage<kernel>& stage, int batch) {
#pragma unroll
    for (int i = 0; i < batch_blocks; ++i)
      batches_[batch % 2][i].fetch(stage, first_mma(batch), first_block(batch) + i);
  }

  __forceinline__ void issue(const Stage<kernel>& stage, int batch, bool accumulate) {
#pragma unroll
    for (int i = 0; i < batch_blocks; ++i)
      batches_[batch % 2][i].prepare(stage, first_mma(batch), first_block(batch) + i);
    ptx::wgmma_fence();
#pragma unroll
    for (int mma = first_mma(batch); mma < first_mma(batch) + kernel.batch_mmas; ++mma) {
#pragma unroll
      for (int i = 0; i < batch_blocks; ++i) {
        const int block = first_block(batch) + i;
        batches_[batch % 2][i].issue(stage, mma, block, accum_of(block), accumulate || mma > 0);
      }
    }
    ptx::wgmma_commit();
  }

  __forceinline__ void retire(int batch) const {
#pragma unroll
    for (int i = 0; i < batch_blocks; ++i) batches_[batch % 2][i].retire();
  }

  Accumulators<kernel>& accum_;
  Pipeline<kernel>& pipeline_;
  ThreadCoord<kernel> coord_;
  const Work& work_;
  Batch<kernel> batches_[2][batch_blocks];
  uint32 in_flight_ = 0;  // The stage that the newest batch reads.
};

}  // namespace tilemul::device::sm90
