// The mainloop. Every thread both loads and multiplies, with all but one of the stages in flight.
//
// A step has one barrier, which comes before its last slice is multiplied. By then every warp has fetched all
// of the stage, so the next step may overwrite it; and the next stage has landed, so its first slice can be
// fetched while this last one keeps the tensor cores busy.
#pragma once

#include "cuda/sm80/device/operand_copy.cuh"
#include "cuda/sm80/device/slice.cuh"

namespace tilemul::device::sm80 {

// NVRTC ignores `#pragma unroll` on the smallest tiles' slices, and then keeps them in local memory.
template <int count, class Body>
__forceinline__ void unrolled(Body body) {
  if constexpr (count > 1) unrolled<count - 1>(body);
  body(count - 1);
}

// The loads that TMA makes. The sm80 family has none, and the sm120 family specialises this.
template <const Constants& kernel, bool has_tma = kernel.has_tma()>
class TmaPipeline {
 public:
  __forceinline__ explicit TmaPipeline(const Params& /*params*/) {}

  // Fills every stage, from the first.
  __forceinline__ void start(const Work& /*work*/, Position /*origin*/) {}

  // Each thread calls these once for each step, before the barrier. The first ends its use of shared memory
  // so far, and the second returns when the step has landed.
  static __forceinline__ void release() {}
  __forceinline__ void wait(uint32 /*step*/) {}

  // After the barrier: loads a step into the stage that has just been released.
  __forceinline__ void refill(uint32 /*step*/) const {}
};

template <const Constants& kernel>
class Mainloop {
 public:
  using Totals = Accumulators<kernel, AccumulatorOf<kernel.epilogue.sum>>;

  __forceinline__ Mainloop(const Params& params, const Work& work, Position origin, TmaPipeline<kernel>& tma)
      : tma_(tma),
        first_step_(work.first_step),
        end_step_(work.first_step + work.steps),
        left_(params, params.left, work, origin),
        right_(params, params.right, work, origin),
        positions_(params, params.positions, work, origin),
        left_scales_(params, work, origin),
        right_scales_(params, work, origin) {
    tma.start(work, origin);
  }

  // Along a ragged K, a bad index among `rows` makes its group's sums NaN.
  __forceinline__ void check_rows(const Params& params, Totals& totals) const {
    if constexpr (kernel.scheduling.ragged == Ragged::depth &&
                  (kernel.left.gathered || kernel.right.gathered)) {
      uint64* const error_word = params.epilogue.error_word;
      const bool is_bad = left_.has_bad_rows(error_word) || right_.has_bad_rows(error_word);
      for_each_block<kernel>([&](int row, int column) {
#pragma unroll
        for (float& sum : totals[row][column])
          sum = ptx::float_from_bits(is_bad ? formats::poison_bits(DType::float32) : 0);
      });
    }
  }

  // The product is added to `totals`. Shared memory must be free, and is in use until the next barrier.
  __forceinline__ void run(Totals& totals) {
    uint32 stage = ptx::shared_base();
    uint32 spare = stage;  // The one that is being filled.
    fetch_scales(first_step_);
#pragma unroll 1
    for (uint32 step = first_step_; step < first_step_ + lead; ++step, spare += kernel.stage_bytes) {
      copy_whole(spare, step, 0, 1);
      close_copies(spare, step);
    }
    await(stage, first_step_);
    const Reader reader;
    Slice slices[2];
    reader.fetch(stage, first_step_, 0, slices[0]);

#pragma unroll 1
    for (uint32 step = first_step_; step < end_step_; ++step) {
      const uint32 next = stage == ptx::shared_base() + lead * kernel.stage_bytes
                              ? ptx::shared_base()
                              : stage + kernel.stage_bytes;
      unrolled<last_slice>([&](int index) {
        reader.fetch(stage, step, index + 1, slices[(index + 1) % 2]);
        if (index < copying_slices) copy_whole(spare, step + lead, index, copying_slices);
        multiply(slices[index % 2], stage, index, totals);
      });
      close_copies(spare, step + lead);
      if constexpr (ends_before_barrier) multiply(slices[1], stage, last_slice, totals);
      await(next, step + 1);
      tma_.refill(step + kernel.stages);
      reader.fetch(next, step + 1, 0, slices[0]);
      if constexpr (!ends_before_barrier) multiply(slices[1], stage, last_slice, totals);
      spare = stage;
      stage = next;
    }
    if constexpr (kernel.method == Method::decoded) {
      for_each_block<kernel>([&](int row, int column) {
#pragma unroll
        for (float& sum : totals[row][column]) sum *= Decoder<kernel.decoding>::sum_factor;
      });
    }
  }

 private:
  static constexpr uint32 lead = kernel.stages - 1;
  static constexpr int last_slice = kernel.warp_depth() / kernel.slice_depth() - 1;
  // With two stages, the copies must land within the step.
  static constexpr int copying_slices = lead > 1 ? last_slice : 1;
  // Promotion reads the stage's scales. With two stages, the next step would replace them before its own
  // barrier.
  static constexpr bool ends_before_barrier =
      lead == 1 && kernel.promoted_depth > 0 && kernel.left_scales.slots + kernel.right_scales.slots > 0;
  static constexpr bool is_sparse = kernel.method == Method::sparse;
  static constexpr bool has_copies = !kernel.left.by_tma || !kernel.right.by_tma || is_sparse;
  static_assert(last_slice % 2 == 1 && kernel.stages >= 2);
  static_assert(kernel.warp_depth() % greatest(kernel.promoted_depth, 1) == 0);

  using Reader = Slicer<kernel>;
  using Slice = typename Reader::Slice;
  using LeftScales = ScaleCopy<kernel, false>;
  using RightScales = ScaleCopy<kernel, true>;

  __forceinline__ void copy_whole(uint32 stage, uint32 step, int part, int parts) const {
    left_.copy_whole(stage, step, part, parts);
    right_.copy_whole(stage, step, part, parts);
    if constexpr (is_sparse) positions_.copy_whole(stage, step, part, parts);
  }

  __forceinline__ void close_copies(uint32 stage, uint32 step) {
    if (left_.has_tail(step) || right_.has_tail(step) || (is_sparse && positions_.has_tail(step))) {
      left_.copy_tail(stage, step);
      right_.copy_tail(stage, step);
      if constexpr (is_sparse) positions_.copy_tail(stage, step);
    }
    if constexpr (has_copies) ptx::commit_copies();
    left_.fetch_rows(step + 1);
    right_.fetch_rows(step + 1);
  }

  __forceinline__ void fetch_scales(uint32 step) {
    left_scales_.fetch(step);
    right_scales_.fetch(step);
  }

  // Returns once `stage` holds all of `step`.
  __forceinline__ void await(uint32 stage, uint32 step) {
    tma_.release();
    left_scales_.store(stage);
    right_scales_.store(stage);
    fetch_scales(step + 1);
    if constexpr (has_copies) ptx::wait_for_copies<lead - 1>();
    tma_.wait(step);
    ptx::sync_block();
  }

  __forceinline__ void multiply(Slice& slice, uint32 stage, int index, Totals& totals) {
    if constexpr (kernel.promoted_depth == 0) {
      Reader::multiply(slice, totals);
    } else {
      const int k = index * kernel.slice_depth();
      if (k % kernel.promoted_depth == 0) {
        for_each_block<kernel>([&](int row, int column) {
#pragma unroll
          for (int i = 0; i < block_accums; ++i) parts_[row][column][i] = 0;
        });
      }
      Reader::multiply(slice, parts_);
      if ((k + kernel.slice_depth()) % kernel.promoted_depth == 0) promote(stage, k, totals);
    }
  }

  __forceinline__ void promote(uint32 stage, int k, Totals& totals) const {
    for_each_block<kernel>([&](int row, int column) {
      Vector<float, 2> right{{1, 1}};
      if constexpr (RightScales::is_present) {
        right = ptx::load_shared<Vector<float, 2>>(
            RightScales::address(stage, ThreadCoord<kernel>::column() + column * block_columns, k));
      }
#pragma unroll
      for (int i = 0; i < block_accums; ++i) {
        float scale = right.values[i % 2];
        if constexpr (LeftScales::is_present) {
          scale *= ptx::load_shared<float>(
              LeftScales::address(stage, ThreadCoord<kernel>::row() + row * block_rows + i / 2 * 8, k));
        }
        totals[row][column][i] =
            ptx::fma(static_cast<float>(parts_[row][column][i]), scale, totals[row][column][i]);
      }
    });
  }

  TmaPipeline<kernel>& tma_;
  uint32 first_step_;
  uint32 end_step_;
  OperandCopy<kernel, kernel.left> left_;
  OperandCopy<kernel, kernel.right> right_;
  OperandCopy<kernel, is_sparse ? kernel.positions : kernel.left> positions_;
  LeftScales left_scales_;
  RightScales right_scales_;
  Accumulators<kernel, AccumulatorOf<kernel.right_input>> parts_;  // Awaiting promotion.
};

}  // namespace tilemul::device::sm80
