// Brings one tensor's part of each stage from global memory, through cp.async.
//
// Neighbouring threads take neighbouring units of a line. The tail of K arrives as zeros. Rows and columns
// beyond the edge are not loaded: they keep whatever the stage held, and their results are never stored.
#pragma once

#include "cuda/common/device/epilogue.cuh"
#include "cuda/common/device/index_checks.cuh"
#include "cuda/sm80/device/stage.cuh"

namespace tilemul::device::sm80 {

template <const Constants& kernel, SmemOperand operand, bool by_tma = operand.by_tma>
class OperandCopy {
 public:
  __forceinline__ OperandCopy(const Params& params, const Source& source, const Work& work, Position origin)
      : source_(source), depth_(work.depth), end_step_(work.first_step + work.steps) {
    const int32 start = operand.follows_columns ? origin.column : origin.row;
    const int32 end = operand.follows_columns ? origin.end_column : origin.end_row;
    const auto place =
        static_cast<int32>(operand.mn_major ? first_byte() / operand.element_bytes : first_line());
    const int32 first = start + place % operand.extent;
    const int32 first_k =
        operand.padded_groups ? padded_start(work.first_k, origin.inner_batch) : work.first_k;
    inside_ = first_line() < operand.lines() ? end - first : 0;
    pointer_ = source.data + origin.outer_batch * source.outer_batch_stride +
               origin.inner_batch * source.inner_batch_stride +
               (operand.halves > 1 ? place / operand.extent * source.up_offset : 0);
    if constexpr (operand.mn_major) {
      pointer_ += int64{first} * operand.element_bytes +
                  (gathers_k ? 0 : (int64{first_k} + first_line()) * source.line_stride);
      whole_steps_ =
          inside_ >= unit_bytes / operand.element_bytes ? static_cast<uint32>(depth_) / operand.lines() : 0;
    } else {
      pointer_ += int64{first_k} * operand.element_bytes + first_byte() +
                  (operand.gathered ? 0 : first * source.line_stride);
      const int64 whole_lines =
          (depth_bytes() - first_byte() - unit_bytes + operand.line_bytes()) / operand.line_bytes();
      whole_steps_ = static_cast<uint32>(whole_lines) * line_steps;
    }
    whole_steps_ = least(whole_steps_, end_step_);
    if constexpr (gathers_k) {
      indices_ = &params.epilogue.gathered_rows;
      first_k_ = first_k;
      fetch_rows(work.first_step);
    } else if constexpr (operand.gathered) {
#pragma unroll
      for (int i = 0; i < copies; ++i)
        rows_[i] = source_row<kernel.epilogue>(params.epilogue, least(first + i * lines_at_once, end - 1));
    }
  }

  // Whether the group has a bad index, which it reports. Each warp reads them all, which also brings them
  // into L1 for fetch_rows().
  __forceinline__ bool has_bad_rows(uint64* error_word) const {
    if constexpr (gathers_k) {
      int32 bad = -1;
      for_each_position<8>(ptx::thread_index() % warp_threads, warp_threads, depth_, [&](int32 k) {
        if (!is_in_range(*indices_, entry_at(*indices_, first_k_ + k))) bad = first_k_ + k;
      });
      if (bad >= 0) ptx::store_global(error_word, formats::error_word(IndexError::rows, bad));
      return ptx::any_lane(bad >= 0);
    }
    return false;
  }

  // Where rows are gathered along K, each step has its own. Call this once the step before has been copied.
  __forceinline__ void fetch_rows(uint32 step) {
    if constexpr (gathers_k) {
#pragma unroll
      for (int i = 0; i < copies; ++i) {
        const auto k = static_cast<int32>(step * operand.lines() + first_line() + i * lines_at_once);
        rows_[i] = index_at(*indices_, greatest(first_k_ + least(k, depth_ - 1), 0));
      }
    }
  }

  // Copies part `part` of `parts` of a step, if the work has that step and the thread's units in it are
  // whole. This has no branch, so that the compiler can slip it between the multiplies.
  __forceinline__ void copy_whole(uint32 stage, uint32 step, int part, int parts) const {
    const int32 inside = step < whole_steps_ ? inside_ : 0;
#pragma unroll
    for (int i = copies * part / parts; i < copies * (part + 1) / parts; ++i) {
      ptx::copy_unit_if(distance(i) < inside, destination(stage, i), source(step, i));
    }
  }

  __forceinline__ bool has_tail(uint32 step) const { return step >= whole_steps_ && step < end_step_; }

  // Copies what copy_whole() leaves out.
  __forceinline__ void copy_tail(uint32 stage, uint32 step) const {
    if (!has_tail(step)) return;
#pragma unroll(operand.gathered ? copies : 1)
    for (int i = 0; i < copies; ++i) {
      const uint32 bytes = tail_bytes(step, i);
      if (distance(i) < inside_)
        ptx::copy_unit(destination(stage, i), bytes > 0 ? source(step, i) : source_.data, bytes);
    }
  }

 private:
  static constexpr bool gathers_k = operand.gathered && operand.mn_major;
  static constexpr int line_units = operand.line_bytes() / unit_bytes;
  static constexpr int lines_at_once = kernel.threads() / line_units;
  static constexpr int copies = greatest(operand.lines() / lines_at_once, 1);
  static constexpr uint32 line_steps = operand.mn_major ? 1 : operand.line_bytes() / operand.step_bytes;

  static __forceinline__ uint32 first_line() { return ptx::thread_index() / line_units % lines_at_once; }
  static __forceinline__ uint32 first_byte() { return ptx::thread_index() % line_units * unit_bytes; }

  // Of copy `i` from the first, in rows or columns.
  static constexpr int distance(int i) { return operand.mn_major ? 0 : i * lines_at_once % operand.extent; }

  __forceinline__ uint32 destination(uint32 stage, int i) const {
    return cursor_.address(stage, i * lines_at_once, 0);
  }

  __forceinline__ const uint8* source(uint32 step, int i) const {
    if constexpr (gathers_k) return pointer_ + rows_[i] * source_.line_stride;
    if constexpr (operand.mn_major)
      return pointer_ + (int64{step} * operand.lines() + i * lines_at_once) * source_.line_stride;
    const int64 line = operand.gathered ? rows_[i] : distance(i);
    return pointer_ + int64{step / line_steps} * operand.line_bytes() +
           (line * source_.line_stride + i * lines_at_once / operand.extent * source_.up_offset);
  }

  __forceinline__ int64 depth_bytes() const {
    return kernel.scheduling.ragged == Ragged::depth ? int64{depth_} * operand.element_bytes
                                                     : source_.depth_bytes;
  }

  __forceinline__ uint32 tail_bytes(uint32 step, int i) const {
    int64 bytes = depth_bytes() - int64{step / line_steps} * operand.line_bytes() - first_byte();
    if constexpr (operand.mn_major) {
      const auto k = static_cast<int32>(step * operand.lines() + first_line() + i * lines_at_once);
      bytes = k < depth_ ? int64{inside_} * operand.element_bytes : 0;
    }
    return static_cast<uint32>(greatest(least(bytes, int64{unit_bytes}), int64{0}));
  }

  Cursor<operand> cursor_{first_line(), first_byte()};
  const Source& source_;
  int32 depth_;
  uint32 end_step_;
  uint32 whole_steps_;
  int32 inside_;  // How many rows or columns there are, from the thread's first on.
  const uint8* pointer_;
  int32 rows_[operand.gathered ? copies : 1] = {};
  const Indices* indices_ = nullptr;
  int32 first_k_ = 0;
};

// The threads have nothing to do for an operand that TMA loads.
template <const Constants& kernel, SmemOperand operand>
class OperandCopy<kernel, operand, true> {
 public:
  __forceinline__ OperandCopy(const Params& /*params*/, const Source& /*source*/, const Work& /*work*/,
                              Position /*origin*/) {}
  __forceinline__ void fetch_rows(uint32 /*step*/) {}
  __forceinline__ void copy_whole(uint32 /*stage*/, uint32 /*step*/, int /*part*/, int /*parts*/) const {}
  __forceinline__ bool has_tail(uint32 /*step*/) const { return false; }
  __forceinline__ void copy_tail(uint32 /*stage*/, uint32 /*step*/) const {}
};

}  // namespace tilemul::device::sm80
