// The tcgen05 instructions. Each asynchronous one runs as late as it may: a multiply or a copy when a commit
// that covers it lands, and a load at its wait.
#include <algorithm>
#include <cstring>

#include "machine/running.hpp"
#include "machine/shared_operand.hpp"
#include "machine/tcgen05_multiply.hpp"

namespace tilemul::simulator::instructions {
namespace {

using Use = TensorMemory::Use;

constexpr uint32 poison_word = 0x7fdead00;

// This block, or both of its pair.
std::vector<Block*> group_of(int blocks, const char* instruction) {
  std::vector<Block*> group;
  group.reserve(blocks);
  for (int i = 0; i < blocks; ++i)
    group.push_back(&peer(this_block().rank / blocks * blocks + i, instruction));
  return group;
}

void check_fenced(const char* instruction) {
  if (running_thread->tcgen05.has_unfenced_wait)
    fault(instruction, " follows a barrier with no fence_after_thread_sync between them");
}

// A proxy fence of the issuing warp covers only its own block.
IssuedIn issue_in(Block& block, int blocks) {
  block.tensor_memory.check_blocks(blocks);
  return {&block.shared, &block.tensor_memory, block.shared.now(),
          &block == &this_block() ? running_thread->warp->proxy_fence_time : 0};
}

}  // namespace

void allocate_tensor_memory(uint32 result, uint32 columns, int blocks) {
  if (!this_block().cluster.launch.has_tensor_memory) fault("this GPU has no tensor memory");
  converge_whole_warp("allocate_tensor_memory");
  if (running_thread->lane() == 0) {
    static_cast<void>(group_of(blocks, "allocate_tensor_memory"));
    const uint32 address = this_block().tensor_memory.allocate(columns, blocks);
    write_shared(result, &address, sizeof address);
  }
  converge_whole_warp("allocate_tensor_memory");
}

void free_tensor_memory(uint32 address, uint32 columns, int blocks) {
  converge_whole_warp("free_tensor_memory");
  check_fenced("free_tensor_memory");
  if (running_thread->lane() != 0) return;
  this_block().tensor_memory.check_blocks(blocks);
  this_block().tensor_memory.free(address, columns);
}

void fence_before_thread_sync() {
  Tcgen05State& state = running_thread->tcgen05;
  state.has_unfenced_load = !state.loads.empty();
}

void fence_after_thread_sync() {
  finish_shared_reads();
  running_thread->tcgen05.has_unfenced_wait = false;
}

void issue_tcgen05_mma(const Tcgen05Mma& mma) {
  check_fenced("a tcgen05.mma");
  std::vector<IssuedIn> blocks;
  for (Block* block : group_of(mma.blocks, "a tcgen05.mma")) blocks.push_back(issue_in(*block, mma.blocks));
  running_thread->tcgen05.operations.emplace_back(Tcgen05Multiply(mma, std::move(blocks)));
}

void copy_scale_atom(uint32 destination, uint64 source) {
  check_fenced("a tcgen05.cp");
  const IssuedIn block = issue_in(this_block(), 1);
  const TensorMemory::Region region = TensorMemory::region_at(destination, chunk_bytes / 4);
  block.tensor_memory->begin(region, Use::copied);
  running_thread->tcgen05.operations.emplace_back([block, region, lines = Descriptor::of_tcgen05(source)] {
    for (uint32 lane = 0; lane < TensorMemory::lanes; ++lane) {
      const std::byte* const line = block.read(lines.k_major(lane % 32, 0), "a tcgen05.cp's source");
      for (uint32 column = 0; column < region.column_count; ++column)
        std::memcpy(&block.tensor_memory->word(lane, region.first_column + column),
                    line + column * std::size_t{4}, 4);
    }
    block.tensor_memory->finish(region, Use::copied);
  });
}

// Arrivals may land in any order.
void tcgen05_commit(uint32 barrier, int blocks) {
  Tcgen05State& state = running_thread->tcgen05;
  this_block().tensor_memory.check_blocks(blocks);
  for (Block* target : group_of(blocks, "tcgen05_commit")) {
    static_cast<void>(target->shared.barrier(local(barrier)));  // It must be initialised by now.
    target->cluster.loads.push_back(
        {"a tcgen05.commit", target,
         [&state, target, at = local(barrier), issued = state.finished + state.operations.size()] {
           for (; state.finished < issued; ++state.finished, state.operations.pop_front())
             state.operations.front()();
           target->shared.barrier(at).arrive(0);
         }});
  }
}

void load_fragments(uint32* words, uint32 address, int groups) {
  const Warp::Values& addresses = converge_whole_warp("load_fragments", address);
  if (addresses[0] != address) fault("the lanes of a warp disagree about a tcgen05.ld");
  check_fenced("a tcgen05.ld");
  const uint32 lane = address >> 16;
  if (lane % warp_rows != 0 || lane / device::warp_threads != this_warp() % device::warpgroup_warps)
    fault("warp ", this_warp(), " cannot reach lane ", lane, " of tensor memory");
  const TensorMemory::Region region{lane, warp_rows, address & 0xffff, static_cast<uint32>(groups) * 8};
  this_block().tensor_memory.begin(region, Use::loaded);
  std::fill_n(words, groups * 4, poison_word);
  running_thread->tcgen05.loads.push_back({words, region});
  running_thread->tcgen05.has_unfenced_load = true;
}

void wait_for_fragments() {
  running_thread->warp->stalled = true;
  converge_whole_warp("wait_for_fragments");
  TensorMemory& memory = this_block().tensor_memory;
  for (const auto& [words, region] : running_thread->tcgen05.loads) {
    const std::span<SumColumn> sums =
        memory.words(region.first_lane, region.first_column, region.column_count);
    for (std::size_t i = 0; i < sums.size() / 2; ++i) words[i] = sum_of(sums, running_thread->lane(), i);
    memory.finish(region, Use::loaded);
  }
  running_thread->tcgen05.loads.clear();
}

}  // namespace tilemul::simulator::instructions
