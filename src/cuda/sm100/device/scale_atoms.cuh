// Block scales that the tensor cores apply themselves. A loader finds them as it does any others, so they may
// have any strides, and leaves them in the stage as atoms. A lane has every 32nd line, and so one unit of
// each.
#pragma once

#include "cuda/sm100/device/interface.cuh"
#include "cuda/sm90/device/scale_copy.cuh"

namespace tilemul::device::sm100 {

template <const Constants& kernel, bool is_right>
class ScaleAtomCopy : public sm90::ScaleCopy<kernel, is_right> {
 public:
  using sm90::ScaleCopy<kernel, is_right>::ScaleCopy;

  __forceinline__ void fetch(const sm90::Params& /*params*/, uint32 step) {
#pragma unroll
    for (int slot = 0; slot < scales.slots; ++slot) {
      const int64 offset_bytes = this->offset_of(step, slot);
#pragma unroll
      for (int entry = 0; entry < scales.entries; entry += warp_threads) {
        const int offset = offset_in_atom(entry % atom_lines, slot % atom_slots);
        const uint32 bits = ptx::load_global(this->first_scale(entry / warp_threads) + offset_bytes);
        uint32& word = units_[slot / atom_slots][entry / atom_lines].values[offset / 4];
        word = offset % 4 == 0 ? bits : word | bits << offset % 4 * 8;
      }
    }
  }

  // `depth` is what was left of K as the step began.
  __forceinline__ void store(const sm90::Pipeline<kernel>& pipeline, uint32 /*step*/, int32 depth) const {
#pragma unroll
    for (int atom = 0; atom < depth_count * line_count; ++atom) {
      Vector<uint32, 4> unit = units_[atom / line_count][atom % line_count];
#pragma unroll
      for (uint32& word : unit.values)
        word = usable(word, depth - atom / line_count * atom_slots * scales.slot_depth);
      ptx::store_shared(pipeline.address() + scales.offset_bytes + atom * atom_bytes +
                            offset_in_atom(static_cast<int>(lane_index()), 0),
                        unit);
    }
  }

 private:
  static constexpr sm90::StagedScales scales = is_right ? kernel.right_scales : kernel.left_scales;
  static constexpr int line_count = line_atoms(scales);
  static constexpr int depth_count = scales.slots / atom_slots;

  // Of a line's four slots.
  static __forceinline__ uint32 usable(uint32 word, int32 depth) {
    if constexpr (scales.element == DType::float8_e4m3fn) {
      // The tensor cores take no sign. A negative scale, which the format does not have, becomes NaN.
      const uint32 magnitudes = word & 0x7f7f7f7f;
      const uint32 negatives = (magnitudes + 0x7f7f7f7f) & word & 0x80808080;
      return magnitudes | (negatives - (negatives >> 7));
    } else if constexpr (kernel.scheduling.ragged == Ragged::depth) {
      // Past a group's end, its scales may be NaN.
      const int32 slots = (depth + scales.slot_depth - 1) / scales.slot_depth;
      return slots >= atom_slots ? word : word & ((1U << 8 * slots) - 1);
    } else {
      return word;
    }
  }

  Vector<uint32, 4> units_[depth_count][line_count] = {};
};

}  // namespace tilemul::device::sm100
