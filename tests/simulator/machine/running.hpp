// What instructions ask of the thread that runs them.
#pragma once

#include "machine/scheduler.hpp"

namespace tilemul::simulator::instructions {

inline Block& this_block() { return *running_thread->block; }
inline uint32 this_warp() { return running_thread->index / device::warp_threads; }

// Waits for all 32 lanes, and returns the value that each brought.
const Warp::Values& converge_whole_warp(const char* instruction, uint32 value = 0);

// A shared address of this block, without its rank.
[[nodiscard]] uint32 local(uint32 address);

// A block of the cluster that has not exited.
[[nodiscard]] Block& peer(uint32 rank, const char* instruction);

}  // namespace tilemul::simulator::instructions
