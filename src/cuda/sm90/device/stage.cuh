// A consumer's view of one full stage: where its operands and scales are, and the wgmmas on them.
//
// `mma` counts wgmmas along K, within the consumer's part of the stage. An element's products are added in
// that order whatever the tile, which is what makes a row's bits independent of the kernel.
#pragma once

#include "cuda/ptx/tma.cuh"
#include "cuda/sm90/device/fragment.cuh"
#include "cuda/sm90/device/loader.cuh"

namespace tilemul::device::sm90 {

// Along a ragged K, the last stage of a group runs on into the next group, and those elements must become
// zeros.
template <const Constants& kernel, int index = 0>
__forceinline__ void clear_beyond(int32 depth, uint32 stage, int32 thread, int32 threads) {
  constexpr SmemOperand operand = kernel.operands[index];
  constexpr int layer_units = operand.boxes * operand.box_bytes / unit_bytes;
  constexpr int line_units = operand.line_bytes / unit_bytes;
#pragma unroll 2
  for (auto unit = static_cast<uint32>(thread); unit < operand.layers * layer_units; unit += threads) {
    const uint32 layer = unit / layer_units;
    const uint32 line = unit % layer_units / line_units;
    const uint32 k = operand.mn_major ? line % operand.layer_depth
                                      : (unit ^ line) % line_units * (operand.layer_depth / line_units);
    if (static_cast<int32>(layer * operand.layer_depth + k) >= depth) {
      ptx::store_shared(
          stage + operand.offset_bytes + layer * operand.layer_bytes + unit % layer_units * unit_bytes,
          Vector<uint32, 4>{});
    }
  }
  if constexpr (index + 1 < kernel.operand_count)
    clear_beyond<kernel, index + 1>(depth, stage, thread, threads);
}

template <const Constants& kernel>
class Stage {
 public:
  static constexpr ptx::MmaShape shape(int columns) {
    return {.left = kernel.left_input,
            .right = kernel.right_input,
            .columns = columns,
            .left_mn_major = kernel.left.mn_major && kernel.feed != Feed::decoded,
            .right_mn_major = kernel.right.mn_major};
  }

  // Waits for the next stage, which holds step `step` of the work, and advances the pipeline.
  __forceinline__ Stage(Pipeline<kernel>& pipeline, ThreadCoord<kernel> coord, const Work& work, uint32 step)
      : index(pipeline.stage()), coord(coord), step(work.first_step + step), place_(pipeline) {
    constexpr uint32 descriptor_address_mask = 0x3ffff;
    units_ = (ptx::shared_base() & descriptor_address_mask) / 16 + index * (kernel.stage_bytes / 16);
    pipeline.wait_until_full();
    pipeline.advance();
    // An issuer does the rest itself.
    if constexpr (kernel.has_issuer()) return;
    if constexpr (kernel.gathers()) ptx::fence_shared_for_tma();
    if constexpr (kernel.scheduling.ragged == Ragged::depth) {
      const int32 depth = work.depth - static_cast<int32>(step) * kernel.scheduling.tile_k;
      if (depth < kernel.scheduling.tile_k) clear_tail(depth);
    }
  }

  template <MmaOperand operand>
  __forceinline__ uint64 descriptor(int mma, int block = 0) const {
    constexpr bool is_left = operand.offset_bytes == kernel.left.offset_bytes;
    const uint32 rows = is_left ? coord.first_row() + block * kernel.block_lines : 0;
    const uint32 units = units_ + rows * (operand.row_bytes / 16) + part_offset<operand>() / 16 +
                         (layer_offset<operand>(mma) + mma % operand.layer_mmas * operand.mma_bytes) / 16;
    // A descriptor's low bits hold the address, in units of 16 bytes.
    return (operand.descriptor & 0xffffffff00000000ULL) | (static_cast<uint32>(operand.descriptor) + units);
  }

  // Of byte `byte` of what wgmma `mma` takes from row `row` of the block. The byte may lie in a later wgmma's
  // part.
  template <MmaOperand operand>
  __forceinline__ uint32 address(int mma, int block, uint32 row, uint32 byte) const {
    constexpr int layer_steps = greatest(operand.layer_mmas / (kernel.step_mmas * kernel.k_slices), 1);
    const uint32 in_line =
        (step % layer_steps * kernel.step_mmas + mma % operand.layer_mmas) * operand.mma_bytes + byte;
    // In a sparse kernel, only the positions are read by address.
    const uint32 start = kernel.position_ring.steps > 0 ? position_buffer<kernel>(step) : place_.address();
    return start + layer_offset<operand>(mma) + block * kernel.block_lines * operand.row_bytes +
           kept(part_offset<operand>() + coord.first_row() * operand.row_bytes +
                swizzled<operand.row_bytes>(row, in_line));
  }

  // Of the unit of MN-major codes that has the warp's rows of the block, `line` elements of K into wgmma
  // `mma`.
  __forceinline__ uint32 unit_address(int mma, int block, uint32 line) const {
    constexpr SmemOperand operand = kernel.operands[0];
    const uint32 row = coord.first_row() + block * kernel.block_lines + coord.warp * warp_rows;
    const uint32 byte = row % operand.box_extent * kernel.decoding.bits() / 8 / unit_bytes * unit_bytes;
    return place_.address() + layer_offset<kernel.left>(mma) +
           mma % kernel.left.layer_mmas * kernel.left.mma_bytes +
           kept(part_offset<kernel.left>() + row / operand.box_extent * operand.box_bytes +
                swizzled<operand.line_bytes>(line, byte));
  }

  // Of the scales of the thread's first pair in wgmma `mma`, or of its second, where the codes are MN-major.
  __forceinline__ uint32 scale_pair_address(int mma, int second, int block, bool of_zero) const {
    constexpr StagedScales scales = kernel.left_scales;
    const uint32 own_slot = coord.k_slice() * (scales.slots / kernel.k_slices) + lane_index() % 4;
    return address_of_scale<scales>(place_, mma * 8 + second * 4, 0, of_zero) +
           kept((own_slot * scales.entries + left_line(block, 0) / scales.run) * 4);
  }

  // Of the scale that applies to wgmma `mma` on line `line` of the tile.
  template <StagedScales scales>
  __forceinline__ uint32 scale_address(int mma, uint32 line, bool of_zero = false) const {
    constexpr int part_slots = scales.slots / kernel.k_slices;
    const uint32 own_bytes = kept((coord.k_slice() * part_slots * scales.entries + line / scales.run) * 4);
    return address_of_scale<scales>(place_, mma * kernel.mma_depth / scales.slot_depth, 0, of_zero) +
           own_bytes;
  }

  // The thread's upper or lower row in a block, as a line of the left operand.
  __forceinline__ uint32 left_line(int block, int lower) const {
    const uint32 line = coord.first_row() + block * kernel.block_lines + coord.row() + lower * 8;
    // A short tile has no scales for the rows that it ignores.
    return kernel.tiling().tile_m < mma_rows ? line % kernel.tiling().tile_m : line;
  }

  const uint32 index;
  const ThreadCoord<kernel> coord;
  const uint32 step;

 private:
  // For a thread's part of an address. Where common/device/recompute.cuh follows the mainloop, the compiler
  // would otherwise save a register by computing it again in every step.
  static __forceinline__ uint32 kept(uint32 offset) {
    return kernel.feed == Feed::decoded ? ptx::opaque(offset) : offset;
  }

  template <MmaOperand operand>
  static constexpr uint32 layer_offset(int mma) {
    return operand.offset_bytes + mma / operand.layer_mmas * operand.layer_bytes;
  }

  template <MmaOperand operand>
  __forceinline__ uint32 part_offset() const {
    return coord.k_slice() * (kernel.step_mmas / operand.layer_mmas * operand.layer_bytes);
  }

  __forceinline__ void clear_tail(int32 depth) const {
    constexpr int threads = (kernel.pingpong ? 1 : kernel.consumers) * warpgroup_threads;
    clear_beyond<kernel>(depth, place_.address(), static_cast<int32>(ptx::thread_index() % threads), threads);
    ptx::fence_shared_for_tma();
    ptx::sync_named(1 + (kernel.pingpong ? coord.consumer : kernel.consumers), threads);
  }

  Pipeline<kernel> place_;
  uint32 units_ = 0;
};

}  // namespace tilemul::device::sm90
