// The host twin of cuda/ptx/tcgen05.cuh.
#pragma once

#include "twin/instructions.hpp"

namespace tilemul::device::ptx {

using simulator::instructions::copy_scale_atom;
using simulator::instructions::fence_after_thread_sync;
using simulator::instructions::fence_before_thread_sync;
using simulator::instructions::wait_for_fragments;

template <int blocks>
void allocate_tensor_memory(uint32 result, uint32 columns) {
  simulator::instructions::allocate_tensor_memory(result, columns, blocks);
}

template <int blocks>
void free_tensor_memory(uint32 address, uint32 columns) {
  simulator::instructions::free_tensor_memory(address, columns, blocks);
}

template <DType input, int blocks>
void tcgen05_mma(uint32 sums, uint64 left, uint64 right, uint32 instruction, bool accumulate) {
  simulator::instructions::issue_tcgen05_mma({input, blocks, sums, left, right, instruction, accumulate});
}

template <DType input, DType scale>
void tcgen05_mma_scaled(uint32 sums, uint64 left, uint64 right, uint32 instruction, uint32 left_scales,
                        uint32 right_scales, bool accumulate) {
  simulator::instructions::issue_tcgen05_mma({input, 1, sums, left, right, instruction, accumulate,
                                              scale == DType::float8_e8m0fnu ? 32 : 16, left_scales,
                                              right_scales});
}

template <int blocks>
void tcgen05_commit(uint32 barrier) {
  simulator::instructions::tcgen05_commit(barrier, blocks);
}

template <int groups>
void load_fragments(uint32* words, uint32 address) {
  simulator::instructions::load_fragments(words, address, groups);
}

}  // namespace tilemul::device::ptx
