// The value of one warp's quarter of a wgmma: its descriptors decoded, and its products summed.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "machine/shared_memory.hpp"
#include "twin/instructions.hpp"

namespace tilemul::simulator {

inline constexpr int warp_rows = 16;

// The bits of one column of a warp's sums: floats, or integers for int8.
using SumColumn = std::array<std::uint32_t, warp_rows>;

// Faults unless the hardware has this instruction.
void check_shape(const MmaShape& shape);

// Each element's products are added in fp32 in the order of K, and their total is added to its sum. That does
// not depend on the shape, nor on which operand is which. `quarter` is the warp's place in its warpgroup.
void multiply(const Mma& mma, int quarter, const SharedMemory& shared, SharedMemory::Time issued,
              std::span<SumColumn> sums);

}  // namespace tilemul::simulator
