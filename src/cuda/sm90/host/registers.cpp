// Shares out a block's registers, and sizes the mainloop's batches to what a consumer gets. The figures were
// found by compiling: the tests fail if a kernel spills.
#include <algorithm>

#include "core/arithmetic.hpp"
#include "cuda/sm90/host/epilogue.hpp"

namespace tilemul::cuda::sm90 {
namespace {

using namespace device::sm90;  // NOLINT(google-build-using-namespace): this file fills in its structs.

// What a consumer needs besides its accumulators, in the mainloop.
int loop_registers(const Constants& kernel) {
  int count = 24 + prefetch_registers(kernel) + (kernel.column_step > 0 ? 4 : 0);
  if (kernel.scratch_sets > 0) {
    const StagedScales& right = kernel.right_scales;
    const int scales =
        (kernel.left_scales.slots > 0 ? 3 : 0) + (right.slots == 0 ? 0
                                                  : right.run == 1 ? 8
                                                                   : std::max(right.entries, 2));
    if (kernel.feed == Feed::decoded)
      count += (kernel.scratch_sets == 1 ? 8 : 24 * kernel.scratch_sets) + 2 * kernel.decoding.scale_words();
    if (kernel.decoding.has_zeros && kernel.consumers > 2) count += 8;
    return count - 5 +
           kernel.scratch_sets *
               (kernel.mma_columns / 2 + scales + (kernel.feed == Feed::sparse ? 2 * kernel.batch_mmas : 0));
  }
  const int blocks = kernel.row_blocks / kernel.block_turns;
  if (kernel.feed == Feed::sparse) count += 2 * blocks * (kernel.batch_mmas + 1);
  if (kernel.decoding.mn_major) {
    const int fetched = 2 * kernel.batch_mmas * (1 + kernel.decoding.scale_words());
    count += 10 + 2 * blocks * (4 * kernel.batch_mmas + fetched + 1);
  } else if (kernel.feed == Feed::decoded) {
    const int groups = kernel.decoding.scaled
                           ? divide_up(kernel.batch_mmas * kernel.mma_depth, kernel.left_scales.slot_depth)
                           : 0;
    const int fetched =
        kernel.batch_mmas * kernel.decoding.bits() / 4 + groups * (kernel.decoding.has_zeros ? 4 : 2);
    count += 2 * blocks * (4 * kernel.batch_mmas + fetched + 6);
  }
  return count;
}

int consumer_registers(const Task& task, const Constants& kernel) {
  return kernel.row_blocks * kernel.mma_columns / 2 +
         std::max(epilogue_registers(task, kernel), loop_registers(kernel));
}

// The largest batches that fit, or else the smallest there are.
void choose_batches(const Task& task, int available, Constants& kernel) {
  const auto settle = [&](int& choice, std::initializer_list<int> sizes, auto divides) {
    for (const int size : sizes) {
      if (!divides(size)) continue;
      choice = size;
      if (consumer_registers(task, kernel) <= available) return;
    }
  };
  kernel.block_turns = 1;
  if (task.promotion_depth > 0) {
    kernel.batch_mmas = task.promotion_depth / kernel.mma_depth;
    if (kernel.step_mmas % kernel.batch_mmas != 0) kernel.batch_mmas = 0;
    if (kernel.batch_mmas == 0) return;
    const int batches = kernel.step_batches();
    settle(kernel.scratch_sets, {4, 2, 1}, [&](int sets) { return sets <= std::max(batches, 2); });
    // A longer run gains less than its instructions take to fetch.
    constexpr int run_batches = 8;
    kernel.run_steps = kernel.scratch_sets > 1 ? std::max(run_batches / batches, 1) : 1;
  } else if (kernel.feed == Feed::shared) {
    kernel.batch_mmas = kernel.step_mmas;
  } else {
    const int least = kernel.decoding.mn_major       ? 2
                      : kernel.feed == Feed::decoded ? 8 / kernel.decoding.bits()
                                                     : 1;
    const int slot_mmas = std::max(kernel.left_scales.slot_depth / kernel.mma_depth, 1);
    settle(kernel.batch_mmas, {8, 4, 2, 1}, [&](int mmas) {
      if (mmas == 8 && (kernel.feed != Feed::decoded || kernel.mma_columns > 32)) return false;
      return mmas >= least && kernel.step_mmas % (2 * mmas) == 0 &&
             (slot_mmas % mmas == 0 || mmas % slot_mmas == 0);
    });
    if (kernel.feed == Feed::decoded && kernel.batch_mmas > 0 && consumer_registers(task, kernel) > available)
      kernel.block_turns = kernel.row_blocks;
  }
}

}  // namespace

int producer_registers(const Constants& kernel) {
  if (!kernel.has_loaders) {
    const bool is_simple = kernel.scheduling.ragged == device::Ragged::none && !kernel.is_list &&
                           kernel.operand_count <= 3 && kernel.source.steps == 0;
    return is_simple ? 24 : 32;
  }
  int count = 20;
  const auto add_scales = [&](const StagedScales& scales, const device::Decoding& decoding) {
    if (scales.slots == 0) return;
    const int words = divide_up(scales.vector * device::size_of(scales.element), 4);
    count += (scales.slots * decoding.merged_groups() * words + 2) *
             divide_up(scales.entries, scales.vector * device::warp_threads) * (decoding.has_zeros ? 2 : 1);
    count += (scales.vector > 1 ? scales.slots : 0) + (scales.skips_blocks ? 1 : 0);
  };
  if (const StagedScales& pairs = kernel.left_scales; kernel.decoding.mn_major) {
    const int arrays =
        pairs.entries * kernel.decoding.scale_words() + (kernel.decoding.has_row_scale ? 1 : 0);
    count += 8 + arrays * (2 * pairs.slots / device::warp_threads + 2);
  } else {
    add_scales(kernel.left_scales, kernel.decoding);
  }
  add_scales(kernel.right_scales, {});
  for (const SmemOperand& operand : kernel.operands) {
    if (operand.gathered)
      count += 14 + (operand.mn_major ? 3 * gather_layers(operand) : gather_copies(operand));
    if (operand.gathered && operand.layers > 1 && kernel.left_scales.vector > 1)
      count += gather_copies(operand);
  }
  return std::max(round_up(count, 8), 40);
}

std::string_view assign_registers(const Task& task, KernelTraits& traits) {
  Constants& kernel = traits.constants;
  // A quarter of an SM has 512 registers for each lane, and holds one warp of every warpgroup.
  constexpr int lane_registers = 512;
  constexpr int comfortable_spare = 32;
  const int at_launch = std::min(lane_registers / (kernel.consumers + 1) / 8 * 8, 255);
  const auto left_by = [&](int producer) {
    return kernel.consumers == 1 ? at_launch
                                 : (at_launch * (kernel.consumers + 1) - producer) / kernel.consumers / 8 * 8;
  };
  const int least_producer = producer_registers(kernel);
  if (least_producer > at_launch) return "a stage has too many scales for the loaders' registers";
  // ptxas wants a single wgmma's accumulators to fit the budget at launch, before any is handed over.
  if (kernel.mma_columns / 2 + 32 > at_launch) return "the tile is too wide for so many consumers";

  choose_batches(task, left_by(least_producer), kernel);
  if (kernel.batch_mmas == 0)
    return "a stage does not divide into the batches that are promoted or scaled together";
  const int needed = consumer_registers(task, kernel);
  if (needed > left_by(least_producer))
    return "the sums and the epilogue need more registers than a thread has";

  const int roomy_producer = std::max(least_producer, 40);
  const int consumer =
      left_by(needed + comfortable_spare <= left_by(roomy_producer) ? roomy_producer : least_producer);
  if (needed + comfortable_spare > at_launch && consumer > at_launch) {
    kernel.consumer_registers = consumer;
    kernel.producer_registers = at_launch * (kernel.consumers + 1) - kernel.consumers * consumer;
  }
  const bool whole_warpgroup = kernel.has_loaders || kernel.producer_registers > 0;
  traits.threads = kernel.consumers * device::warpgroup_threads +
                   (whole_warpgroup ? device::warpgroup_threads : device::warp_threads);
  return {};
}

}  // namespace tilemul::cuda::sm90
