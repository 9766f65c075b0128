// The value of one warp's quarter of a wgmma: its descriptors decoded, and its products summed.
#pragma once

#include "machine/products.hpp"
#include "machine/shared_memory.hpp"

namespace tilemul::simulator {

// What the lanes bring to those forms that take it.
struct MmaRegisters {
  std::array<LaneWords, 4> left;
  LaneWords positions;
};

// Faults unless the hardware has this instruction.
void check_form(const Mma& mma);

// `quarter` is the warp's place in its warpgroup.
void multiply(const Mma& mma, const MmaRegisters& registers, int quarter, const SharedMemory& shared,
              SharedMemory::Time issued, std::span<SumColumn> sums);

}  // namespace tilemul::simulator
