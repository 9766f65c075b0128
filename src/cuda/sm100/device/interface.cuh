// What the host and the kernel agree on besides Hopper's constants: the descriptors of tcgen05, and the
// layout of tensor memory and of block scales.
#pragma once

#include "cuda/sm90/device/interface.cuh"

namespace tilemul::device::sm100 {

using sm90::Constants;

inline constexpr int tensor_memory_lanes = 128;
inline constexpr int tensor_memory_columns = 512;
inline constexpr int lane_shift = 16;  // Within an address.

inline constexpr int issuer_registers = 40;

// An atom holds four scales for each of 128 lines, and takes four columns of tensor memory.
inline constexpr int atom_lines = 128;
inline constexpr int atom_slots = 4;
inline constexpr int atom_columns = 4;
inline constexpr int atom_bytes = atom_lines * atom_slots;

constexpr int offset_in_atom(int line, int slot) {
  return line % warp_threads * unit_bytes + line / warp_threads * atom_slots + slot;
}

constexpr int line_atoms(const sm90::StagedScales& scales) {
  return (scales.entries + atom_lines - 1) / atom_lines;
}

// In a stage they run along the lines first, and then along K.
constexpr int atoms_of(const sm90::StagedScales& scales) {
  return line_atoms(scales) * scales.slots / atom_slots;
}

// The left operand's come first.
constexpr int stage_atoms(const Constants& kernel) {
  return kernel.tcgen05.is_block_scaled ? atoms_of(kernel.left_scales) + atoms_of(kernel.right_scales) : 0;
}

constexpr bool is_nvfp4(const Constants& kernel) {
  return kernel.tcgen05.is_block_scaled && kernel.left_scales.element == DType::float8_e4m3fn;
}

// A shared-memory descriptor is wgmma's with a version. Its low bits are left for the address.
constexpr uint64 matrix_descriptor(uint64 of_wgmma) { return of_wgmma | uint64{1} << 46; }

// An atom is not swizzled, and eight of its lines of 16 bytes make a stride.
inline constexpr uint64 atom_descriptor = matrix_descriptor(uint64{sm90::swizzle_lines} << 32);

constexpr uint32 type_code(DType input) {
  if (input == DType::float32) return 2;
  return input == DType::float16 || input == DType::float8_e4m3fn ? 0 : 1;
}

// With block scales, `slot` is the first of an atom's that it takes.
constexpr uint32 instruction_descriptor(const Constants& kernel, uint32 slot = 0) {
  const uint32 common = type_code(kernel.left_input) << 7 | type_code(kernel.right_input) << 10 |
                        (kernel.left.mn_major ? 1U << 15 : 0) | (kernel.right.mn_major ? 1U << 16 : 0) |
                        static_cast<uint32>(kernel.mma_columns / 8) << 17 |
                        static_cast<uint32>(kernel.tcgen05.blocks * tensor_memory_lanes / 16) << 24;
  const uint32 scale_code = is_nvfp4(kernel) ? 0 : 1;
  if (kernel.tcgen05.is_block_scaled) return common | scale_code << 23 | slot << 4 | slot << 29;
  const uint32 sum_code = is_integral(kernel.left_input) ? 2 : 1;
  return common | sum_code << 4;
}

// The accumulators come first in tensor memory, and then each stage's atoms.
constexpr int block_columns(const Constants& kernel) { return (kernel.mma_columns + 31) / 32 * 32; }
constexpr int accumulator_columns(const Constants& kernel) {
  return kernel.row_blocks * block_columns(kernel);
}

}  // namespace tilemul::device::sm100
