// The host twin of cuda/ptx/barrier.cuh.
#pragma once

#include "twin/instructions.hpp"

namespace tilemul::device::ptx {

using simulator::instructions::arrive_expecting;
using simulator::instructions::arrive_expecting_in_block;
using simulator::instructions::init_barrier;
using simulator::instructions::wait;

inline void fence_barrier_init() {}
inline void arrive(uint32 barrier) { arrive_expecting(barrier, 0); }
inline void arrive_in_block(uint32 barrier, uint32 rank) { arrive_expecting_in_block(barrier, 0, rank); }

}  // namespace tilemul::device::ptx
