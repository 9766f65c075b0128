// The K loop that adds each batch's sums into float32 registers, times the scales of that part of K. Hopper's
// FP8 accumulator keeps only about 14 bits, so FP8 needs this even without such scales.
//
// A consumer's tensor work stops while it adds. The other consumers' wgmmas fill the gap.
#pragma once

#include "cuda/device/sm90/batch.cuh"

namespace tilemul::device::sm90 {

// The scales of one batch of one block.
template <Constants kernel>
class BatchScales {
 public:
  // Where every column has its own, there are too many to hold: they are read as they are used.
  static constexpr bool reads_late = kernel.right_scales.slots > 0 && kernel.right_scales.run < group_columns;

  __forceinline__ void fetch(const Stage<kernel>& stage, int mma, int block) {
    if constexpr (has_left) {
#pragma unroll
      for (int lower = 0; lower < 2; ++lower) {
        left_[lower] = ptx::load_shared<float>(
            stage.template scale_address<kernel.left_scales>(mma, stage.left_line(block, lower)));
      }
    }
    if constexpr (has_right)
      right_address_ =
          stage.template scale_address<kernel.right_scales>(mma, reads_late ? stage.seat.column() : 0);
    if constexpr (has_right && !reads_late) {
#pragma unroll
      for (int run = 0; run < runs; ++run) right_[run] = ptx::load_shared<float>(right_address_ + run * 4);
    }
  }

  // Makes the scales depend on a finished sum, without changing them. Otherwise ptxas multiplies them between
  // two wgmmas, and the second waits for their loads.
  template <class Part>
  __forceinline__ void follow(Part part, uint32 zero) {
    if constexpr (has_left && has_right && !reads_late) {
#pragma unroll
      for (float& scale : left_)
        scale = ptx::float_from_bits(ptx::mask_and_set(word_of(part), zero, ptx::bits_of(scale)));
    }
  }

  // For sums `index` and `index + 1`.
  template <class Part>
  __forceinline__ void add(float* totals, const Part* parts, int index) const {
    Vector<float, 2> right{{1, 1}};
    if constexpr (reads_late) {
      right = ptx::load_shared<Vector<float, 2>>(right_address_ + column_of_sum(index) * 4);
    } else if constexpr (has_right) {
      right.values[0] = right.values[1] = right_[column_of_sum(index) / kernel.right_scales.run];
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto part = static_cast<float>(parts[index + i]);
      float& total = totals[index + i];
      total = has_left || has_right ? ptx::fma(part, left_[row_of_sum(index) / 8] * right.values[i], total)
                                    : total + part;
    }
  }

 private:
  static constexpr bool has_left = kernel.left_scales.slots > 0;
  static constexpr bool has_right = kernel.right_scales.slots > 0;
  static constexpr int runs = has_right && !reads_late ? kernel.right_scales.entries : 1;

  float left_[2] = {1, 1};
  float right_[runs] = {};
  uint32 right_address_ = 0;
};

// Has the interface of KLoop.
template <Constants kernel>
class PromotingLoop {
 public:
  __forceinline__ PromotingLoop(Sums<kernel>& sums, Ring<kernel>& ring, Seat<kernel> seat, const Work& work)
      : sums_(sums), ring_(ring), seat_(seat), work_(work) {}

  __forceinline__ void start() {
#pragma unroll
    for (int i = 0; i < kernel.row_blocks * count; ++i) sums_[i / count][i % count] = 0;
  }

  __forceinline__ void issue_rest() {
#pragma unroll 1
    for (uint32 step = 0; step < work_.steps; ++step) {
      const Stage<kernel> stage(ring_, seat_, work_, step);
#pragma unroll
      for (int first = 0; first < turns; first += sets) {
        issue(stage, first);
        promote(stage, first);
      }
    }
  }

  __forceinline__ void finish() {}

 private:
  static constexpr int count = kernel.mma_columns / 2;
  static constexpr int sets = kernel.scratch_sets;
  // A turn is one batch of one block.
  static constexpr int turns = kernel.step_mmas / kernel.batch_mmas * kernel.row_blocks;

  static constexpr int block_of(int turn) { return turn % kernel.row_blocks; }
  static constexpr int first_mma_of(int turn) { return turn / kernel.row_blocks * kernel.batch_mmas; }

  __forceinline__ void issue(const Stage<kernel>& stage, int first) {
#pragma unroll
    for (int set = 0; set < sets; ++set)
      batches_[set].prepare(stage, first_mma_of(first + set), block_of(first + set));
    ptx::wgmma_fence();
#pragma unroll
    for (int set = 0; set < sets; ++set) {
#pragma unroll
      for (int mma = 0; mma < kernel.batch_mmas; ++mma) {
        batches_[set].issue(stage, first_mma_of(first + set) + mma, block_of(first + set), scratch_[set],
                            mma > 0);
      }
      ptx::wgmma_commit();
    }
#pragma unroll
    for (int set = 0; set < sets; ++set)
      scales_[set].fetch(stage, first_mma_of(first + set), block_of(first + set));
  }

  template <int set = 0>
  __forceinline__ void promote(const Stage<kernel>& stage, int first) {
    const bool is_last = first + set + 1 == turns;
    ptx::wgmma_wait<sets - 1 - set>();
    batches_[set].retire();
    pin_all(scratch_[set]);
    scales_[set].follow(scratch_[set][0], static_cast<uint32>(work_.depth) >> 31);
    if (is_last && !BatchScales<kernel>::reads_late) release(stage);
#pragma unroll
    for (int i = 0; i < count; i += 2) scales_[set].add(sums_[block_of(first + set)], scratch_[set], i);
    if (is_last && BatchScales<kernel>::reads_late) release(stage);
    if constexpr (set + 1 < sets) promote<set + 1>(stage, first);
  }

  // One lane arrives for the warp, so the others must have read their scales by then.
  static __forceinline__ void release(const Stage<kernel>& stage) {
    if constexpr (kernel.has_loaders) ptx::sync_warp();
    Ring<kernel>::release(stage.index);
  }

  Sums<kernel>& sums_;
  Ring<kernel>& ring_;
  Seat<kernel> seat_;
  const Work& work_;
  Choose<is_integer(kernel.right_input), int32, float> scratch_[sets][count];
  Batch<kernel> batches_[sets];
  BatchScales<kernel> scales_[sets];
};

}  // namespace tilemul::device::sm90
