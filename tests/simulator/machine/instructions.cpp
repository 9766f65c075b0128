// What each instruction does to the machine. These run on the device thread's fiber, which a fault elsewhere
// abandons, so none holds a resource while it is suspended.
#include "twin/instructions.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "machine/running.hpp"

namespace tilemul::simulator::instructions {
namespace {

void meet(Gate& gate, std::uint32_t threads, const char* instruction) {
  const Wait wait{instruction, &gate.openings, gate.openings};
  ++gate.arrived;
  gate.open_at(threads);
  suspend(*running_thread, wait);
}

// A barrier orders tcgen05 operations only through a fence on either side of it.
void signal_other_threads() {
  if (running_thread->tcgen05.has_unfenced_load)
    fault("it signals a barrier after a tcgen05.ld, without its wait and fence_before_thread_sync");
}

void meet_other_warps(Gate& gate, std::uint32_t threads, const char* instruction) {
  signal_other_threads();
  meet(gate, threads, instruction);
  running_thread->tcgen05.has_unfenced_wait = true;
}

// Waits for the warp's other lanes, and returns the value that each brought.
const Warp::Values& converge(const char* instruction, uint32 value = 0) {
  Warp& warp = *running_thread->warp;
  if (warp.gate.arrived != 0 && warp.meeting_at != instruction) {
    fault("it is in ", instruction, " while other lanes of its warp are in ", warp.meeting_at);
  }
  warp.meeting_at = instruction;
  Warp::Values& values = warp.exchanged[warp.gate.openings % 2];
  values[running_thread->lane()] = value;
  meet(warp.gate, std::popcount(warp.live_lanes), instruction);
  return values;
}

AddressSpace& global_memory() {
  if (!running_thread->warp->previous_kernel_finished)
    fault("it touches global memory before wait_for_previous_kernel");
  return this_block().cluster.launch.global;
}

void start_box_load(const BoxCopy& copy, Block& target, Block& signalled, uint32 barrier) {
  static_cast<void>(signalled.shared.barrier(barrier));  // It must be initialised by now.
  copy.begin_load(target.shared);
  target.cluster.loads.push_back({"a TMA load", &target, [copy, &target, &signalled, barrier] {
                                    copy.finish_load(target.cluster.launch.global, target.shared);
                                    signalled.shared.barrier(barrier).receive(copy.bytes());
                                  }});
}

WarpMultiply& next_multiply() {
  Warp& warp = *running_thread->warp;
  return warp.multiplies[warp.gate.openings % 2];
}

// Of each 8x8 matrix, a lane holds two neighbours in row lane / 4, or in that column if it is transposed.
// Calls visit(shared address, offset in the lane's registers, bytes).
template <class Visit>
void for_each_held_element(const char* instruction, uint32 address, int count, bool transposed,
                           const Visit& visit) {
  const int lane = running_thread->lane();
  if (lane < count * 8 && address % chunk_bytes != 0) fault("a row of ", instruction, " is misaligned");
  const Warp::Values& rows = converge_whole_warp(instruction, address);
  const int row = lane / 4;
  const int column = lane % 4 * 2;
  for (int matrix = 0; matrix < count; ++matrix) {
    if (transposed) {
      for (int half = 0; half < 2; ++half)
        visit(rows[matrix * 8 + column + half] + row * 2, matrix * 4 + half * 2, 2);
    } else {
      visit(rows[matrix * 8 + row] + column * 2, matrix * 4, 4);
    }
  }
}

}  // namespace

const Warp::Values& converge_whole_warp(const char* instruction, uint32 value) {
  if (running_thread->warp->live_lanes != ~0U)
    fault(instruction, " needs all 32 lanes, and some have exited");
  return converge(instruction, value);
}

uint32 local(uint32 address) {
  const uint32 rank = this_block().rank;
  if (address >> Block::rank_shift != rank)
    fault("shared address ", address, " is out of bounds for this block");
  return address - (rank << Block::rank_shift);
}

Block& peer(uint32 rank, const char* instruction) {
  std::deque<Block>& blocks = this_block().cluster.blocks;
  if (rank >= blocks.size()) fault(instruction, " names rank ", rank, " in a cluster of ", blocks.size());
  if (blocks[rank].live_threads == 0)
    fault(instruction, " reaches block ", blocks[rank].index, ", which has exited");
  return blocks[rank];
}

uint32 thread_index() { return running_thread->index; }
uint32 block_index() { return this_block().index; }
uint32 block_count() { return this_block().cluster.launch.shape.blocks; }

uint32 shuffle(uint32 value, int lane) {
  lane &= device::warp_threads - 1;
  if ((running_thread->warp->live_lanes >> lane & 1) == 0)
    fault("shuffle reads lane ", lane, ", which has exited");
  return converge("shuffle", value)[lane];
}

bool elect_one() {
  converge_whole_warp("elect_one");
  return running_thread->lane() == 0;
}

void sync_warp() { converge("sync_warp"); }
void sync_block() { meet_other_warps(this_block().gates[0], this_block().live_threads, "sync_block"); }
void sync_cluster() {
  meet_other_warps(this_block().cluster.gate, this_block().cluster.live_threads, "sync_cluster");
}

void sync_named(uint32 barrier, uint32 threads) {
  Block& block = this_block();
  if (barrier >= block.gates.size() || threads == 0 || threads % device::warp_threads != 0) {
    fault("there is no named barrier ", barrier, " for ", threads, " threads");
  }
  if (block.gates[barrier].arrived != 0 && block.gate_threads[barrier] != threads) {
    fault("named barrier ", barrier, " is in use for another number of threads than ", threads);
  }
  block.gate_threads[barrier] = threads;
  meet_other_warps(block.gates[barrier], threads, "sync_named");
}

void set_registers(int registers, bool grow) {
  Warp& warp = *running_thread->warp;
  std::uint32_t& spare = this_block().spare_registers;
  if (registers < 24 || registers > 256 || registers % 8 != 0 || (!grow && registers > warp.registers)) {
    fault("setmaxnreg cannot ", grow ? "grow" : "shrink", " from ", warp.registers, " to ", registers);
  }
  converge_whole_warp("setmaxnreg");
  while (registers - warp.registers > static_cast<int>(spare)) {
    suspend(*running_thread, {"grow_registers", &spare, spare});
  }
  spare -= registers - warp.registers;
  warp.registers = registers;
  converge_whole_warp("setmaxnreg");
}

void wait_for_previous_kernel() { running_thread->warp->previous_kernel_finished = true; }

void init_barrier(uint32 barrier, uint32 arrivals) {
  this_block().shared.init_barrier(local(barrier), arrivals);
}

void arrive_expecting_in_block(uint32 barrier, uint32 bytes, uint32 rank) {
  signal_other_threads();
  peer(rank, "arrive_in_block").shared.barrier(local(barrier)).arrive(bytes);
}

void arrive_expecting(uint32 barrier, uint32 bytes) {
  arrive_expecting_in_block(barrier, bytes, this_block().rank);
}

void wait(uint32 barrier, uint32 parity) {
  if (parity > 1) fault("an mbarrier has no parity ", parity);
  Barrier& state = this_block().shared.barrier(local(barrier));
  suspend(*running_thread, {"wait", &state.parity(), parity, &state});
  state.mark_seen();
  running_thread->tcgen05.has_unfenced_wait = true;
}

uint32 shared_base() { return this_block().rank << Block::rank_shift | SharedMemory::base; }
const void* shared_to_read(uint32 address, uint32 bytes) {
  this_block().shared.begin_read(this_warp(), local(address));
  return this_block().shared.read(local(address), bytes);
}

// Values are not traced. A store, a wgmma or the fence before one of tcgen05's is taken to use all that its
// warp has loaded.
void finish_shared_reads() { this_block().shared.finish_reads(this_warp()); }

void fence_shared_for_tma() {
  finish_shared_reads();
  running_thread->warp->proxy_fence_time = this_block().shared.now();
}

void write_shared(uint32 address, const void* value, uint32 bytes) {
  finish_shared_reads();
  this_block().shared.write(local(address), value, bytes);
}

void check_global(const void* pointer, uint32 bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  global_memory().check(address, bytes);
  if (address % std::min(bytes, chunk_bytes) != 0) fault("global access of ", bytes, " bytes is misaligned");
}

void copy_unit(uint32 destination, const void* source, uint32 bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(source);
  if (bytes > chunk_bytes) fault("a cp.async cannot read ", bytes, " bytes");
  if (address % chunk_bytes != 0) fault("the source of a cp.async is misaligned");
  if (bytes != 0) global_memory().check(address, bytes);
  this_block().shared.begin_ordered_load(local(destination));
  running_thread->copies.push_back({local(destination), source, bytes});
}

void commit_copies() { running_thread->copy_groups.push_back(running_thread->issued_copies()); }

void wait_for_copies(int pending) {
  std::vector<std::size_t>& groups = running_thread->copy_groups;
  if (std::ssize(groups) <= pending) return;
  const auto end = groups.end() - pending;
  running_thread->land_copies(end[-1]);
  groups.erase(groups.begin(), end);
}

void hold_for_copies(uint32 barrier) {
  Thread& thread = *running_thread;
  Block& block = this_block();
  block.shared.barrier(local(barrier)).await_another_arrival();
  block.cluster.loads.push_back(
      {"a cp.async", &block, [&thread, issued = thread.issued_copies(), at = local(barrier)] {
         thread.land_copies(issued);
         thread.block->shared.barrier(at).arrive(0);
       }});
}

void store_in_block(uint32 address, uint32 barrier, uint32 rank, const uint32 (&words)[4]) {
  if (this_block().cluster.blocks.size() == 1) fault("st.async needs a cluster of two blocks or more");
  Block& target = peer(rank, "store_in_block");
  static_cast<void>(target.shared.barrier(local(barrier)));  // It must be initialised by now.
  target.shared.begin_load(local(address));
  target.cluster.loads.push_back(
      {"an st.async", &target,
       [&target, to = local(address), at = local(barrier), value = std::to_array(words)] {
         std::memcpy(target.shared.finish_load(to), value.data(), chunk_bytes);
         target.shared.barrier(at).receive(chunk_bytes);
       }});
}

void load_matrices(uint32 address, uint32* words, int count, bool transposed) {
  for_each_held_element("load_matrices", address, count, transposed, [&](uint32 at, int offset, int bytes) {
    std::memcpy(reinterpret_cast<std::byte*>(words) + offset, shared_to_read(at, bytes), bytes);
  });
}

void store_matrices(uint32 address, const uint32* pairs, int count, bool transposed) {
  for_each_held_element("store_matrices", address, count, transposed, [&](uint32 at, int offset, int bytes) {
    write_shared(at, reinterpret_cast<const std::byte*>(pairs) + offset, bytes);
  });
}

void check_map(const device::TensorMap& map) { static_cast<void>(decode_map(map)); }

void load_box(uint32 destination, const device::TensorMap& map, Coordinates at, uint32 barrier,
              uint64 l2_policy) {
  multicast_box(destination, map, at, barrier, 1U << this_block().rank, l2_policy);
}

void load_bytes(uint32 destination, const void* source, uint32 bytes, uint32 barrier) {
  const auto address = reinterpret_cast<std::uintptr_t>(source);
  if ((address | destination | bytes) % chunk_bytes != 0) fault("a bulk copy is misaligned");
  global_memory().check(address, bytes);
  Block& block = this_block();
  const uint32 first = local(destination);
  for (uint32 offset = 0; offset < bytes; offset += chunk_bytes) block.shared.begin_load(first + offset);
  block.cluster.loads.push_back({"a bulk copy", &block, [=, &block, at = local(barrier)] {
                                   for (uint32 offset = 0; offset < bytes; offset += chunk_bytes)
                                     std::memcpy(block.shared.finish_load(first + offset),
                                                 static_cast<const std::byte*>(source) + offset, chunk_bytes);
                                   block.shared.barrier(at).receive(bytes);
                                 }});
}

// Each block's copy lands on its own.
void multicast_box(uint32 destination, const device::TensorMap& map, Coordinates at, uint32 barrier,
                   uint32 ranks, uint64 /*l2_policy*/) {
  global_memory();
  if (ranks == 0) fault("multicast_box names no block");
  const BoxCopy copy(map, at, local(destination));
  for (; ranks != 0; ranks &= ranks - 1) {
    Block& target = peer(std::countr_zero(ranks), "multicast_box");
    start_box_load(copy, target, target, local(barrier));
  }
}

void load_box_for_pair(uint32 destination, const device::TensorMap& map, Coordinates at, uint32 barrier,
                       uint64 /*l2_policy*/) {
  global_memory();
  if (this_block().cluster.blocks.size() != 2) fault("load_box_for_pair needs a cluster of two blocks");
  start_box_load(BoxCopy(map, at, local(destination)), this_block(), peer(0, "load_box_for_pair"),
                 local(barrier));
}

void store_box(const device::TensorMap& map, Coordinates at, uint32 source) {
  global_memory();
  Thread& thread = *running_thread;
  thread.stores.push_back({BoxCopy(map, at, local(source)), thread.store_groups, thread.block->shared.now()});
}

void commit_stores() { ++running_thread->store_groups; }

// A store runs as late as it may: here, after other threads have had the chance to overwrite its source.
void wait_for_store_reads(int pending) {
  Thread& thread = *running_thread;
  thread.warp->stalled = true;
  suspend(thread, {"wait_for_store_reads"});
  auto next = thread.stores.begin();
  for (; next != thread.stores.end() && next->group + pending < thread.store_groups; ++next) {
    next->copy.store(global_memory(), thread.block->shared, next->issued);
  }
  thread.stores.erase(thread.stores.begin(), next);
}

void issue_wgmma(const Mma& mma, const LaneOperands& operands) {
  Thread& thread = *running_thread;
  finish_shared_reads();
  thread.warp->tensor_core.issue(thread.lane(), mma, operands, thread.block->shared);
}

void wgmma_commit() { running_thread->warp->tensor_core.commit(running_thread->lane()); }

void wait_for_wgmma(int pending) {
  Thread& thread = *running_thread;
  thread.warp->stalled = true;
  converge_whole_warp("wgmma_wait");
  const auto quarter = static_cast<int>(this_warp() % device::warpgroup_warps);
  thread.warp->tensor_core.wait(thread.lane(), pending, quarter, thread.block->shared);
}

void mma(const WarpMma& form, const LaneOperands& operands, const uint32* right) {
  WarpMultiply& multiply = next_multiply();
  multiply.bring(running_thread->lane(), form, operands, right);
  converge_whole_warp("mma");
  multiply.take(running_thread->lane(), form, operands.sums);
}

void mma_scaled(const ScaledMma& form, const ScaledOperands& operands, float (&sums)[4]) {
  ScaledMultiply& multiply = next_multiply().scaled();
  multiply.bring(running_thread->lane(), form, operands);
  converge_whole_warp("mma_scaled");
  multiply.take(running_thread->lane(), sums);
}

void mma_float64(double (&sums)[4], const double (&left)[2], double right) {
  WarpMultiply& multiply = next_multiply();
  multiply.bring(running_thread->lane(), left, right);
  converge_whole_warp("mma_float64");
  multiply.take(running_thread->lane(), sums);
}

}  // namespace tilemul::simulator::instructions
