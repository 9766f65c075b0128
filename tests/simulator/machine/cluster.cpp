// The birth and death of threads, and the report of a deadlock.
#include "machine/cluster.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/arithmetic.hpp"

namespace tilemul::simulator {
namespace {

// The most that the launch bounds allow, which is what ptxas gives a kernel that uses setmaxnreg.
int registers_at_launch(const LaunchBounds& bounds) {
  constexpr std::uint32_t registers_per_sm = 65536;
  const std::uint32_t threads = round_up(bounds.threads, device::warpgroup_threads) * bounds.blocks_per_sm;
  return static_cast<int>(std::min(registers_per_sm / threads / 8 * 8, 256U));
}

void check_exit(const Block& block) {
  const auto leaves = [&](const auto&... what) { fault("block ", block.index, " exits with ", what...); };
  for (std::size_t i = 0; i < block.warps.size(); ++i) {
    const Warp& warp = block.warps[i];
    if (warp.tensor_core.history() != block.warps[i - i % device::warpgroup_warps].tensor_core.history()) {
      leaves("a warpgroup whose warps issued different wgmmas");
    }
    for (const Thread& thread : warp.threads) {
      if (!thread.stores.empty()) leaves("a TMA store still reading its shared memory");
      if (!thread.copies.empty()) leaves("a cp.async still writing its shared memory");
    }
  }
  if (block.tensor_memory.is_allocated()) leaves("tensor memory that it has not freed");
  for (const PendingLoad& load : block.cluster.loads) {
    if (load.target == &block) leaves(load.name, " still writing its shared memory");
  }
}

std::string describe(const Thread& thread) {
  if ((thread.warp->live_lanes >> thread.lane() & 1) == 0) return "exited";
  const Wait& wait = thread.wait;
  if (wait.barrier == nullptr) return concat("in ", wait.instruction);
  return concat("in wait, with parity ", wait.value, ", on ", wait.barrier->describe());
}

}  // namespace

void Thread::land_copies(std::size_t issued) {
  auto next = copies.begin();
  for (; landed_copies < issued; ++landed_copies, ++next) {
    std::byte* const chunk = block->shared.finish_ordered_load(next->destination);
    std::memset(chunk, 0, chunk_bytes);
    if (next->bytes != 0) std::memcpy(chunk, next->source, next->bytes);
  }
  copies.erase(copies.begin(), next);
}

Block::Block(Cluster& parent, std::uint32_t grid_index)
    : cluster(parent),
      index(grid_index),
      rank(grid_index % parent.launch.shape.cluster_blocks),
      live_threads(parent.launch.shape.threads),
      warps(divide_up(live_threads, device::warp_threads)),
      shared(parent.launch.shape.shared_bytes) {
  for (Warp& warp : warps) warp.registers = registers_at_launch(parent.launch.entry.bounds);
  for (std::uint32_t i = 0; i < live_threads; ++i) {
    Warp& warp = warps[i / device::warp_threads];
    Thread& thread = warp.threads[i % device::warp_threads];
    thread.block = this;
    thread.warp = &warp;
    thread.index = i;
    warp.live_lanes |= 1U << thread.lane();
  }
}

Cluster::Cluster(Launch& grid, std::uint32_t index)
    : launch(grid), live_threads(grid.shape.cluster_blocks * grid.shape.threads) {
  for (std::uint32_t rank = 0; rank < grid.shape.cluster_blocks; ++rank) {
    blocks.emplace_back(*this, index * grid.shape.cluster_blocks + rank);
  }
}

void Cluster::retire(Thread& thread) {
  Warp& warp = *thread.warp;
  Block& block = *thread.block;
  if (!warp.tensor_core.idle()) fault("it exits with a wgmma in flight");
  warp.live_lanes &= ~(1U << thread.lane());
  if (warp.gate.arrived != 0) warp.gate.open_at(std::popcount(warp.live_lanes));
  block.gates[0].open_at(--block.live_threads);
  gate.open_at(--live_threads);
  if (block.live_threads == 0) check_exit(block);
}

std::string Cluster::describe_waits() const {
  std::string report;
  for (const Block& block : blocks) {
    const auto state = [&](std::uint32_t i) {
      return describe(block.warps[i / device::warp_threads].threads[i % device::warp_threads]);
    };
    for (std::uint32_t first = 0, end = 1; first < launch.shape.threads; first = end++) {
      const std::string text = state(first);
      while (end < launch.shape.threads && state(end) == text) ++end;
      report += concat("\n  block ", block.index, ", threads ", first, "-", end - 1, ": ", text);
    }
  }
  return report;
}

}  // namespace tilemul::simulator
