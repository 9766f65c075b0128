// A fair random choice would keep all warps abreast, and hide the races in which one runs far ahead. So each
// warp, and the engine that completes loads, has a random priority; the highest that can run does; and
// the priorities are drawn again now and then. Asynchronous units usually rank below every warp, so they
// finish late.
#include "machine/scheduler.hpp"

#include <algorithm>
#include <bit>
#include <exception>
#include <numeric>
#include <random>
#include <utility>

namespace tilemul::simulator {

constinit thread_local Thread* running_thread = nullptr;

namespace {

using Random = std::mt19937;

// A thread takes a fiber when it starts and returns it when it exits, so threads that never wait share one.
class FiberPool {
 public:
  Fiber* take() {
    if (idle_.empty()) return &all_.emplace_back();
    Fiber* const fiber = idle_.back();
    idle_.pop_back();
    return fiber;
  }

  void give_back(Fiber* fiber) { idle_.push_back(fiber); }

  // Also those of threads that a fault left suspended.
  void reclaim() {
    idle_.clear();
    for (Fiber& fiber : all_) idle_.push_back(&fiber);
  }

 private:
  std::deque<Fiber> all_;
  std::vector<Fiber*> idle_;
};

// How the last thread to leave its fiber for good did so.
struct Outcome {
  bool finished = false;
  std::exception_ptr fault;
};

thread_local Outcome outcome;

void thread_body() {
  Thread& thread = *running_thread;
  Cluster& cluster = thread.block->cluster;
  try {
    cluster.launch.entry.run(cluster.launch.parameters);
    cluster.retire(thread);
  } catch (...) {
    outcome.fault = std::current_exception();
  }
  outcome.finished = true;
  thread.fiber->suspend();
}

std::uint32_t ready_lanes(const Warp& warp) {
  std::uint32_t ready = 0;
  for (std::uint32_t rest = warp.live_lanes; rest != 0; rest &= rest - 1) {
    const int lane = std::countr_zero(rest);
    if (warp.threads[lane].wait.over()) ready |= 1U << lane;
  }
  return ready;
}

class Scheduler {
 public:
  Scheduler(Cluster& cluster, FiberPool& fibers, Random& random)
      : cluster_(cluster), fibers_(fibers), random_(random), steps_per_draw_(4U << 3 * (random() % 4)) {}

  void run() {
    draw_priorities();
    while (cluster_.live_threads != 0) {
      if (random_() % steps_per_draw_ == 0) draw_priorities();
      step();
    }
  }

 private:
  static constexpr std::uint32_t band = 1 << 16;

  // In one of two bands. Never 0, which stands for nothing to run.
  std::uint32_t draw_priority(std::uint32_t eighths_fast) {
    const std::uint32_t bits = random_();
    return 1 + bits % band + (bits / band % 8 < eighths_fast ? band : 0);
  }

  void draw_priorities() {
    load_priority_ = draw_priority(2);
    for (Block& block : cluster_.blocks) {
      // Some races need a whole block to be ahead of its cluster.
      const std::uint32_t lead = cluster_.blocks.size() > 1 && random_() % 3 == 0 ? 2 * band : 0;
      for (Warp& warp : block.warps) {
        warp.priority = lead + draw_priority(7);
        warp.stalled_priority = lead + draw_priority(2);
      }
    }
  }

  void step() {
    std::uint32_t best = cluster_.loads.empty() ? 0 : load_priority_;
    Warp* chosen = nullptr;
    std::uint32_t lanes = 0;
    for (Block& block : cluster_.blocks) {
      for (Warp& warp : block.warps) {
        const std::uint32_t priority = warp.stalled ? warp.stalled_priority : warp.priority;
        const std::uint32_t ready = priority > best ? ready_lanes(warp) : 0;
        if (ready == 0) continue;
        best = priority;
        chosen = &warp;
        lanes = ready;
      }
    }
    if (best == 0) fault("deadlock:", cluster_.describe_waits());
    if (chosen == nullptr) {
      finish_a_load();
    } else {
      run_lanes(*chosen, lanes);
    }
  }

  void finish_a_load() {
    std::vector<PendingLoad>& loads = cluster_.loads;
    std::swap(loads[random_() % loads.size()], loads.back());
    const PendingLoad& load = loads.back();
    try {
      load.land();
    } catch (const Error& error) {
      fault(load.name, " into block ", load.target->index, ": ", error.what());
    }
    loads.pop_back();
  }

  // Each lane runs to its next wait, so a converged warp stays converged.
  void run_lanes(Warp& warp, std::uint32_t lanes) {
    warp.stalled = false;
    const std::uint32_t order = random_() % device::warp_threads;
    for (std::uint32_t i = 0; i < device::warp_threads; ++i) {
      if ((lanes >> (i ^ order) & 1) != 0) resume(warp.threads[i ^ order]);
    }
  }

  void resume(Thread& thread) {
    if (thread.fiber == nullptr) {
      thread.fiber = fibers_.take();
      thread.fiber->start(thread_body);
    }
    running_thread = &thread;
    thread.fiber->resume();
    if (!std::exchange(outcome.finished, false)) return;
    fibers_.give_back(std::exchange(thread.fiber, nullptr));
    if (!outcome.fault) return;
    try {
      std::rethrow_exception(std::exchange(outcome.fault, nullptr));
    } catch (const Error& error) {
      fault("block ", thread.block->index, ", thread ", thread.index, ": ", error.what());
    }
  }

  Cluster& cluster_;
  FiberPool& fibers_;
  Random& random_;
  std::uint32_t steps_per_draw_;  // On average.
  std::uint32_t load_priority_ = 0;
};

}  // namespace

void run_grid(Launch& launch, std::uint64_t seed) {
  thread_local FiberPool fibers;
  fibers.reclaim();
  Random random(static_cast<std::uint32_t>(seed * 0x9e3779b97f4a7c15 >> 32));
  std::vector<std::uint32_t> order(launch.shape.blocks / launch.shape.cluster_blocks);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  for (const std::uint32_t index : order) {
    Cluster cluster(launch, index);
    Scheduler(cluster, fibers, random).run();
  }
}

}  // namespace tilemul::simulator
