// Block scales that the tensor cores apply themselves. A loader fetches them as it does any others, so they
// may have any strides, and leaves them in the stage as atoms.
#pragma once

#include "cuda/sm100/device/interface.cuh"
#include "cuda/sm90/device/scale_copy.cuh"

namespace tilemul::device::sm100 {

template <const Constants& kernel, bool is_right>
class ScaleAtomCopy : public sm90::ScaleCopy<kernel, is_right> {
 public:
  using sm90::ScaleCopy<kernel, is_right>::ScaleCopy;

  // A lane holds every 32nd line, which makes one unit of each atom. `depth` is what was left of K as the
  // step began. Past a group's end, its scales may be NaN.
  __forceinline__ void store(const sm90::Pipeline<kernel>& pipeline, uint32 /*step*/, int32 depth) const {
    constexpr sm90::StagedScales scales = is_right ? kernel.right_scales : kernel.left_scales;
    constexpr int atoms = line_atoms(scales);
    static_assert(scales.slots == atom_slots && scales.run == 1);
#pragma unroll
    for (int atom = 0; atom < atoms; ++atom) {
      Vector<uint32, 4> unit{};
#pragma unroll
      for (int line = 0; line < atom_lines; line += warp_threads) {
        const int first_entry = atom * atom_lines + line;
        if (first_entry >= scales.entries) continue;
#pragma unroll
        for (int slot = 0; slot < atom_slots; ++slot) {
          const bool unused = kernel.scheduling.ragged == Ragged::depth && slot * scales.slot_depth >= depth;
          const uint32 bits = unused ? 0 : this->fetched(slot, first_entry / warp_threads);
          const int offset = offset_in_atom(line, slot);
          unit.values[offset / 4] |= bits << offset % 4 * 8;
        }
      }
      ptx::store_shared(pipeline.address() + scales.offset_bytes + atom * atom_bytes +
                            offset_in_atom(static_cast<int>(lane_index()), 0),
                        unit);
    }
  }
};

}  // namespace tilemul::device::sm100
