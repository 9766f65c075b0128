// Brings one tensor's part of each stage from global memory, through cp.async.
//
// Neighbouring threads take neighbouring units of a line. The tail of K arrives as zeros. Rows and columns
// beyond the edge are not loaded: they keep whatever the stage held, which reaches only sums that nobody
// stores.
#pragma once

#include "cuda/device/common/epilogue.cuh"
#include "cuda/device/sm80/stage.cuh"

namespace tilemul::device::sm80 {

template <Constants kernel, Plane plane>
class PlaneCopy {
 public:
  __forceinline__ PlaneCopy(const Params& params, const Source& source, const Work& work, Position origin)
      : source_(source), depth_(work.depth), end_step_(work.first_step + work.steps) {
    const int32 start = plane.follows_columns ? origin.column : origin.row;
    const int32 end = plane.follows_columns ? origin.end_column : origin.end_row;
    const auto place = static_cast<int32>(plane.mn_major ? first_byte() / plane.element_bytes : first_line());
    const int32 first = start + place % plane.extent;
    const int32 first_k = plane.padded_groups ? padded_start(work.first_k, origin.inner_batch) : work.first_k;
    inside_ = first_line() < plane.lines() ? end - first : 0;
    pointer_ = source.data + origin.outer_batch * source.outer_batch_stride +
               origin.inner_batch * source.inner_batch_stride +
               (plane.halves > 1 ? place / plane.extent * source.up_offset : 0);
    if constexpr (plane.mn_major) {
      pointer_ += int64{first} * plane.element_bytes + (int64{first_k} + first_line()) * source.line_stride;
      whole_steps_ =
          inside_ >= unit_bytes / plane.element_bytes ? static_cast<uint32>(depth_) / plane.lines() : 0;
    } else {
      pointer_ += int64{first_k} * plane.element_bytes + first_byte() +
                  (plane.gathered ? 0 : first * source.line_stride);
      const int64 whole_lines =
          (depth_bytes() - first_byte() - unit_bytes + plane.line_bytes()) / plane.line_bytes();
      whole_steps_ = static_cast<uint32>(whole_lines) * line_steps;
    }
    whole_steps_ = least(whole_steps_, end_step_);
    if constexpr (plane.gathered) {
#pragma unroll
      for (int i = 0; i < copies; ++i)
        rows_[i] = source_row<kernel.formula>(params.epilogue, least(first + i * lines_at_once, end - 1));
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
#pragma unroll(plane.gathered ? copies : 1)
    for (int i = 0; i < copies; ++i) {
      const uint32 bytes = tail_bytes(step, i);
      if (distance(i) < inside_)
        ptx::copy_unit(destination(stage, i), bytes > 0 ? source(step, i) : source_.data, bytes);
    }
  }

 private:
  static constexpr int line_units = plane.line_bytes() / unit_bytes;
  static constexpr int lines_at_once = kernel.threads() / line_units;
  static constexpr int copies = greatest(plane.lines() / lines_at_once, 1);
  static constexpr uint32 line_steps = plane.mn_major ? 1 : plane.line_bytes() / plane.step_bytes;

  static __forceinline__ uint32 first_line() { return ptx::thread_index() / line_units % lines_at_once; }
  static __forceinline__ uint32 first_byte() { return ptx::thread_index() % line_units * unit_bytes; }

  // Of copy `i` from the first, in rows or columns.
  static constexpr int distance(int i) { return plane.mn_major ? 0 : i * lines_at_once % plane.extent; }

  __forceinline__ uint32 destination(uint32 stage, int i) const {
    return cursor_.address(stage, i * lines_at_once, 0);
  }

  __forceinline__ const uint8* source(uint32 step, int i) const {
    if constexpr (plane.mn_major)
      return pointer_ + (int64{step} * plane.lines() + i * lines_at_once) * source_.line_stride;
    const int64 line = plane.gathered ? rows_[i] : distance(i);
    return pointer_ + int64{step / line_steps} * plane.line_bytes() +
           (line * source_.line_stride + i * lines_at_once / plane.extent * source_.up_offset);
  }

  __forceinline__ int64 depth_bytes() const {
    return kernel.dealing.ragged == Ragged::depth ? int64{depth_} * plane.element_bytes : source_.depth_bytes;
  }

  __forceinline__ uint32 tail_bytes(uint32 step, int i) const {
    int64 bytes = depth_bytes() - int64{step / line_steps} * plane.line_bytes() - first_byte();
    if constexpr (plane.mn_major) {
      const auto k = static_cast<int32>(step * plane.lines() + first_line() + i * lines_at_once);
      bytes = k < depth_ ? int64{inside_} * plane.element_bytes : 0;
    }
    return static_cast<uint32>(greatest(least(bytes, int64{unit_bytes}), int64{0}));
  }

  Cursor<plane> cursor_{first_line(), first_byte()};
  const Source& source_;
  int32 depth_;
  uint32 end_step_;
  uint32 whole_steps_;
  int32 inside_;  // How many rows or columns there are, from the thread's first on.
  const uint8* pointer_;
  int32 rows_[plane.gathered ? copies : 1] = {};
};

}  // namespace tilemul::device::sm80
