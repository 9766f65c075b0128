// The rows of `a` that a tile takes through an index, which TMA cannot follow.
//
// All three loaders copy every stage, so that its last copy is issued soon after its release. Eight
// neighbouring lanes copy each line, and a thread keeps its lines' indices in registers for the whole tile.
// A copy then costs one multiply-add.
#pragma once

#include "cuda/sm90/device/pipeline.cuh"

namespace tilemul::device::sm90 {

template <const Constants& kernel>
class Gather {
 public:
  __forceinline__ Gather(const Params& params, Position origin, uint32 loader)
      : first_line_(loader * swizzle_lines + lane_index() / line_units) {
    if constexpr (operand.gathered) {
      const int32 start = operand.follows_columns ? origin.column : origin.row;
      const int32 end = operand.follows_columns ? origin.end_column : origin.end_row;
      lines_left_ = least(end - start, int32{operand.box_extent}) - static_cast<int32>(first_line_);
#pragma unroll
      for (int copy = 0; copy < copies; ++copy) {
        const int32 row = least(start + static_cast<int32>(first_line_) + line_of(copy), end - 1);
        rows_[copy] = static_cast<uint32>(index_at(params.epilogue.gathered_rows, row));
      }
    }
  }

  __forceinline__ void copy(const Params& params, uint32 step, const Pipeline<kernel>& pipeline) const {
    if constexpr (operand.gathered) {
#pragma unroll
      for (int layer = 0; layer < operand.layers; ++layer) {
        const auto first_k = static_cast<int32>(step * operand.step_depth + layer * operand.layer_depth);
        const uint32 address = pipeline.address() + operand.offset_bytes + layer * operand.layer_bytes;
        if (first_k + operand.layer_depth <= depth_of(params)) {
          copy_layer<true>(params, first_k, address);
        } else {
          copy_layer<false>(params, first_k, address);
        }
      }
      ptx::hold_for_copies(pipeline.full());
    }
  }

 private:
  static constexpr SmemOperand operand = kernel.operands[kernel.swapped ? kernel.operand_count - 1 : 0];
  static constexpr int copies = gather_copies(operand);
  static constexpr int line_units = slab_depth_bytes / unit_bytes;
  static constexpr int lines_at_once = warp_threads / line_units;

  // In the stored array's elements, which for FP4 are bytes.
  static __forceinline__ int32 depth_of(const Params& params) {
    return kernel.right_input == DType::float4_e2m1fn ? params.work.depth / 2 : params.work.depth;
  }

  // From the thread's first line. The loaders alternate by whole repeats of the swizzle, so that a thread's
  // destinations are two addresses and constant offsets from them.
  static constexpr int repeat_of(int copy) { return copy / 2 * loader_warps * swizzle_lines; }
  static constexpr int line_of(int copy) { return repeat_of(copy) + copy % 2 * lines_at_once; }

  // What lies beyond the end of K becomes zeros. Such a copy takes thrice the instructions of a whole one.
  template <bool is_whole>
  __forceinline__ void copy_layer(const Params& params, int32 first_k, uint32 layer) const {
    constexpr int element_bytes = slab_depth_bytes / operand.layer_depth;
    const uint32 in_line = lane_index() % line_units * unit_bytes;
    const int32 k = first_k + static_cast<int32>(in_line / element_bytes);
    const int32 elements = least(greatest(depth_of(params) - k, 0), unit_bytes / element_bytes);
    const uint8* const first_row = ptx::opaque(static_cast<const uint8*>(params.gathered) +
                                               int64{is_whole || elements > 0 ? k : 0} * element_bytes);
#pragma unroll
    for (int copy = 0; copy < copies; ++copy) {
      const uint32 destination = layer + repeat_of(copy) * slab_depth_bytes +
                                 swizzled<slab_depth_bytes>(first_line_ + copy % 2 * lines_at_once, in_line);
      const uint8* const source = first_row + uint64{rows_[copy]} * params.gathered_row_bytes;
      if constexpr (is_whole) {
        ptx::copy_unit_if(line_of(copy) < lines_left_, destination, source);
      } else if (line_of(copy) < lines_left_) {
        ptx::copy_unit(destination, source, elements * element_bytes);
      }
    }
  }

  uint32 first_line_;
  int32 lines_left_ = 0;
  uint32 rows_[copies] = {};
};

}  // namespace tilemul::device::sm90
