// The issuer: one warp that waits for the pipeline's stages, and whose elected thread has the tensor cores
// multiply them. It never waits for a multiply. Its commits release the stages, and hand over the sums.
//
// An accumulator takes a whole tile or, where the consumers promote, one batch.
#pragma once

#include "cuda/sm100/device/accumulator_ring.cuh"
#include "cuda/sm100/device/nvfp4_blocks.cuh"
#include "cuda/sm90/device/stage.cuh"

namespace tilemul::device::sm100 {

template <const Constants& kernel>
class Issuer {
 public:
  __forceinline__ explicit Issuer(AccumulatorRing<kernel> accumulators) : accumulators_(accumulators) {}

  // A warp that does not issue only helps to prepare the stages.
  __forceinline__ void run(const WorkPlan& plan, bool issues) {
    if constexpr (kernel.scheduling.ragged != Ragged::none) ptx::wait_for_previous_kernel();
    StaticTileScheduler<kernel.scheduling> scheduler(plan);
    for (Work work{}; scheduler.next(work);) {
#pragma unroll 1
      for (uint32 step = 0; step < work.steps; ++step, pipeline_.advance()) {
        wait_for_stage(work, step);
        if (!issues) continue;
#pragma unroll
        for (int mma = 0; mma < kernel.step_mmas; mma += kernel.batch_mmas)
          issue_batch(mma, promotes || step == 0, promotes || step + 1 == work.steps);
      }
    }
    if constexpr (blocks > 1) accumulators_.drain();
  }

 private:
  static constexpr int blocks = kernel.tcgen05.blocks;
  static constexpr int atoms = stage_atoms(kernel);
  static constexpr bool promotes = kernel.tcgen05.promotes;
  static constexpr bool is_block_scaled = kernel.tcgen05.is_block_scaled;

  // The tensor cores read shared memory as TMA does, so whatever threads wrote there needs the proxy fence.
  __forceinline__ void wait_for_stage(const Work& work, uint32 step) const {
    pipeline_.wait_until_full();
    if constexpr (is_nvfp4(kernel)) separate_blocks<kernel>(pipeline_.address());
    if constexpr (kernel.gathers() || is_block_scaled) ptx::fence_shared_for_tma();
    if constexpr (kernel.scheduling.ragged == Ragged::depth) {
      const int32 depth = work.depth - static_cast<int32>(step) * kernel.scheduling.tile_k;
      if (depth < kernel.scheduling.tile_k) {
        sm90::clear_beyond<kernel>(depth, pipeline_.address(), static_cast<int32>(lane_index()),
                                   warp_threads);
        ptx::fence_shared_for_tma();
        ptx::sync_warp();
      }
    }
    ptx::fence_after_thread_sync();
  }

  __forceinline__ void issue_batch(int first_mma, bool opens_sum, bool closes_sum) {
    if (opens_sum) accumulators_.wait_until_empty();
    if (ptx::elect_one()) {
      if constexpr (is_block_scaled) copy_scales();
#pragma unroll
      for (int mma = first_mma; mma < first_mma + kernel.batch_mmas; ++mma) {
#pragma unroll
        for (int block = 0; block < kernel.row_blocks; ++block)
          multiply(mma, block, !opens_sum || mma > first_mma);
      }
      if (first_mma + kernel.batch_mmas == kernel.step_mmas) ptx::tcgen05_commit<blocks>(pipeline_.empty());
      if (closes_sum) accumulators_.commit();
    }
    ptx::sync_warp();
    if (closes_sum) accumulators_.advance();
  }

  __forceinline__ void multiply(int mma, int block, bool accumulate) const {
    constexpr int columns = block_columns(kernel);
    const uint32 sums = accumulators_.address() + block * columns;
    const uint64 left = describe<kernel.left>(mma, block * tensor_memory_lanes);
    const uint64 right = describe<kernel.right>(mma, 0);
    constexpr uint32 instruction = instruction_descriptor(kernel);
    if constexpr (is_block_scaled) {
      constexpr uint32 next_slot = instruction_descriptor(kernel, 1) - instruction;
      constexpr int left_lines = line_atoms(kernel.left_scales);
      constexpr int right_lines = line_atoms(kernel.right_scales);
      constexpr int left_atoms = atoms_of(kernel.left_scales);
      const int slot = mma * (kernel.left_scales.slots / kernel.step_mmas);
      ptx::tcgen05_mma_scaled<kernel.left_input, kernel.left_scales.element>(
          sums, left, right, instruction + slot % atom_slots * next_slot,
          atom_address(slot / atom_slots * left_lines + block),
          atom_address(left_atoms + slot / atom_slots * right_lines), accumulate);
    } else {
      ptx::tcgen05_mma<kernel.left_input, blocks>(sums, left, right, instruction, accumulate);
    }
  }

  __forceinline__ void copy_scales() const {
#pragma unroll
    for (int atom = 0; atom < atoms; ++atom) {
      ptx::copy_scale_atom(atom_address(atom),
                           in_stage(atom_descriptor, kernel.left_scales.offset_bytes + atom * atom_bytes));
    }
  }

  // PTX does not keep a copy behind an earlier multiply, so each stage has columns of its own.
  __forceinline__ uint32 atom_address(int atom) const {
    return accumulators_.end() + (pipeline_.stage() * atoms + atom) * atom_columns;
  }

  template <sm90::MmaOperand operand>
  __forceinline__ uint64 describe(int mma, int first_line) const {
    return in_stage(matrix_descriptor(operand.descriptor),
                    operand.offset_bytes + first_line * operand.row_bytes +
                        mma / operand.layer_mmas * operand.layer_bytes +
                        mma % operand.layer_mmas * operand.mma_bytes);
  }

  __forceinline__ uint64 in_stage(uint64 descriptor, uint32 offset_bytes) const {
    constexpr uint32 address_mask = 0x3ffff;
    const uint32 units = (pipeline_.address() & address_mask) / unit_bytes + offset_bytes / unit_bytes;
    return (descriptor & 0xffffffff00000000ULL) | (static_cast<uint32>(descriptor) + units);
  }

  AccumulatorRing<kernel> accumulators_;
  sm90::Pipeline<kernel> pipeline_;
};

}  // namespace tilemul::device::sm100
