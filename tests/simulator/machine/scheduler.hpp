// Runs a grid, in an order that a seed decides.
#pragma once

#include <cstdint>

#include "machine/cluster.hpp"

namespace tilemul::simulator {

// Returns when every thread has exited. A fault or a deadlock is an Error.
void run_grid(Launch& launch, std::uint64_t seed);

// The device thread whose code this host thread is running.
extern constinit thread_local Thread* running_thread;

// Gives way to other threads, even if the wait is already over.
inline void suspend(Thread& thread, const Wait& wait) {
  thread.wait = wait;
  thread.fiber->suspend();
}

}  // namespace tilemul::simulator
