// The state of one cluster of blocks while it runs. A grid's clusters run one after another, on the host
// thread that launched it, so nothing here needs a lock.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <vector>

#include "cuda/driver/driver.hpp"
#include "machine/fiber.hpp"
#include "machine/global_memory.hpp"
#include "machine/shared_memory.hpp"
#include "machine/tensor_copy.hpp"
#include "machine/tensor_core.hpp"
#include "machine/tensor_memory.hpp"
#include "machine/warp_multiply.hpp"

namespace tilemul::simulator {

struct Launch {
  EntryPoint entry;
  cuda::LaunchShape shape;
  const void* parameters;
  AddressSpace global;
  bool has_tensor_memory;
};

// A meeting of threads, which can be used again as soon as it has opened.
struct Gate {
  std::uint32_t arrived = 0;
  std::uint32_t openings = 0;

  void open_at(std::uint32_t threads) {
    if (arrived == 0 || arrived < threads) return;
    arrived = 0;
    ++openings;
  }
};

// A suspended thread can go on when `*word` differs from `value`, or at once if there is no word. The
// scheduler looks only when it picks a warp, so a thread can miss a change that is undone, as on the
// hardware.
struct Wait {
  const char* instruction = nullptr;
  const std::uint32_t* word = nullptr;
  std::uint32_t value = 0;
  const Barrier* barrier = nullptr;

  [[nodiscard]] bool over() const { return word == nullptr || *word != value; }
};

struct Block;
struct Cluster;
struct Warp;

// Bytes on their way to a block's shared memory, which signal an mbarrier when the scheduler lets them land.
struct PendingLoad {
  const char* name;
  Block* target;
  std::function<void()> land;
};

// A cp.async. It lands only when something waits for it.
struct PendingCopy {
  std::uint32_t destination;
  const void* source;
  std::uint32_t bytes;
};

struct PendingStore {
  BoxCopy copy;
  std::uint32_t group;
  SharedMemory::Time issued;
};

// A thread's tcgen05 operations in flight, and the fences that it owes.
struct Tcgen05State {
  struct Load {
    std::uint32_t* words;
    TensorMemory::Region region;
  };

  std::list<std::function<void()>> operations;  // Multiplies and copies.
  std::size_t finished = 0;                     // Those that have left the list.
  std::vector<Load> loads;
  bool has_unfenced_wait = false;
  bool has_unfenced_load = false;
};

struct Thread {
  Block* block = nullptr;
  Warp* warp = nullptr;
  std::uint32_t index = 0;
  Fiber* fiber = nullptr;  // Only between its first instruction and its exit.
  Wait wait;
  std::vector<PendingStore> stores;
  std::uint32_t store_groups = 0;
  std::vector<PendingCopy> copies;
  std::size_t landed_copies = 0;         // Those that have left `copies`.
  std::vector<std::size_t> copy_groups;  // How many it had issued at each commit that is not yet waited for.
  Tcgen05State tcgen05;

  [[nodiscard]] std::size_t issued_copies() const { return landed_copies + copies.size(); }
  void land_copies(std::size_t issued);  // The first `issued` of all that it ever issued.

  [[nodiscard]] int lane() const { return static_cast<int>(index % device::warp_threads); }
};

struct Warp {
  using Values = LaneWords;

  std::array<Thread, device::warp_threads> threads;
  std::uint32_t live_lanes = 0;  // A mask.
  Gate gate;
  const char* meeting_at = nullptr;
  // One lane can reach the next meeting while another still reads this one's values.
  std::array<Values, 2> exchanged{};
  std::array<WarpMultiply, 2> multiplies;
  TensorCore tensor_core;
  int registers = 0;  // Of each thread.
  bool previous_kernel_finished = false;
  SharedMemory::Time proxy_fence_time = 0;

  bool stalled = false;  // On an asynchronous unit.
  std::uint32_t priority = 0;
  std::uint32_t stalled_priority = 0;
};

struct Block {
  Block(Cluster& parent, std::uint32_t grid_index);

  // A shared address holds its block's rank above this bit, as the hardware's do.
  static constexpr int rank_shift = 24;

  Cluster& cluster;
  std::uint32_t index;
  std::uint32_t rank;
  std::uint32_t live_threads;
  std::vector<Warp> warps;
  SharedMemory shared;
  TensorMemory tensor_memory;
  std::array<Gate, 16> gates;
  std::array<std::uint32_t, 16> gate_threads{};
  std::uint32_t spare_registers = 0;  // Counted per lane: a warp that frees one in each thread adds one.
};

struct Cluster {
  Cluster(Launch& grid, std::uint32_t index);

  // Opens the gates that waited only for this thread. Faults if it leaves work unfinished.
  void retire(Thread& thread);

  // Who waits on what.
  [[nodiscard]] std::string describe_waits() const;

  Launch& launch;
  std::deque<Block> blocks;
  std::uint32_t live_threads;
  Gate gate;
  std::vector<PendingLoad> loads;
};

}  // namespace tilemul::simulator
