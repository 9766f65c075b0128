// What the host tells the sm80 kernel. The planner derives every constant; the device only follows them.
//
// The kernel computes result[row, column] = sum over k of left[row, k] * right[column, k]. Left is the
// caller's `a`, or `b` if the planner has swapped them, and the result is then transposed. Every extent is a
// power of two, except that there may be 192 columns.
#pragma once

#include "cuda/common/device/interface.cuh"

namespace tilemul::device::sm80 {

inline constexpr int block_rows = 16;  // Of one mma.sync.
inline constexpr int block_columns = 8;
inline constexpr int block_accums = 4;  // Accumulators in each lane.
inline constexpr int barrier_bytes = 8;

// One tensor's part of a stage. A line runs along K, for one row or column of the tile; in an MN-major
// operand it runs across them, for one k.
struct SmemOperand {
  bool follows_columns;  // Otherwise the tile's rows select the data.
  bool mn_major;
  bool gathered;       // An index picks its lines.
  bool padded_groups;  // Along a ragged K, groups start at padded_start().
  int extent;          // Rows or columns, in each half.
  int halves;          // 2 for the gates and then the ups.
  int element_bytes;
  int step_bytes;  // Along K. Where that is less than a unit, several steps load the same one.
  int offset_bytes;
  bool by_tma;  // Otherwise the threads copy it.

  constexpr int lines() const { return mn_major ? step_bytes / element_bytes : extent * halves; }
  constexpr int line_bytes() const {
    return mn_major ? extent * halves * element_bytes : greatest(step_bytes, int{unit_bytes});
  }
  // TMA writes no line that is longer than its swizzle, or that has both halves. So it cuts the lines into
  // slabs, which lie one after another.
  constexpr int slab_bytes() const {
    return by_tma ? least(line_bytes() / (mn_major ? halves : 1), int{widest_swizzle_bytes}) : line_bytes();
  }
};

// An operand's scales that change along K. They lie in each stage as [slots][rows or columns] words, or pairs
// of words with their zero points. Those that the tensor cores apply are bytes, as [slices][rows or
// columns][slots].
struct SmemScales {
  int slots;  // 0: there are none.
  int slot_depth;
  DType element;
  bool skips_blocks;  // They are compact.
  int offset_bytes;
};

// How the operands are multiplied.
enum class Method : uint8 {
  dense,
  widened,  // FP8 without its instruction, as float16.
  sparse,
  decoded,
  block_scaled,  // FP8 or FP4, in the sm120 family.
  float32,       // Without the tensor cores.
  float64,
};

// The elements of K that a warp takes from shared memory at once.
constexpr int slice_depth_of(Method method, DType right_input, Decoding decoding) {
  if (method == Method::float32 || method == Method::float64) return 4;
  if (method == Method::decoded) return unit_bytes * 8 / decoding.bits();
  return (method == Method::sparse ? 4 : 2) * unit_bytes * 8 / bits_in(right_input);
}

// Templates take this by reference, since by value it would be spelt out in every mangled name.
struct Constants {
  DType left_input;
  DType right_input;
  Method method;
  Decoding decoding;
  SchedulerConfig scheduling;
  bool swapped;
  int row_warps;
  int column_warps;
  int k_slices;  // Sliced-K: warps that share the same outputs, each with a part of every stage's K.

  int stages;
  int stage_bytes;
  int barriers_offset_bytes;  // One for each stage, if TMA fills them.
  SmemOperand left;
  SmemOperand right;
  SmemOperand positions;
  SmemScales left_scales;
  SmemScales right_scales;
  int promoted_depth;  // 0, or how much of K is summed before that sum is scaled and added in float32.

  EpilogueConfig epilogue;
  int passes;  // 2 where shared memory holds only half of the accumulators at once.
  bool out_m_major;
  int batch_chunks;  // The most whose inputs and results the registers hold at once.
  int m_span;        // How many elements a partial of a reduction covers.
  int n_span;

  constexpr int threads() const { return row_warps * column_warps * k_slices * warp_threads; }
  constexpr int tile_m() const { return left.extent * left.halves; }
  constexpr int tile_n() const { return right.extent * right.halves; }
  constexpr int row_blocks() const { return tile_m() / row_warps / block_rows; }
  constexpr int column_blocks() const { return tile_n() / column_warps / block_columns; }
  constexpr bool has_tma() const { return left.by_tma || right.by_tma; }
  // Whether the tensor cores apply any scales that change along K, and of what type they take them to be.
  constexpr bool scales_in_mma() const { return method == Method::block_scaled && promoted_depth == 0; }
  constexpr DType mma_scale() const {
    return bits_in(left_input) == 4 ? left_scales.element : DType::float8_e8m0fnu;
  }
  constexpr int warp_depth() const { return scheduling.tile_k / k_slices; }
  constexpr int slice_depth() const { return slice_depth_of(method, right_input, decoding); }

  // The accumulators reuse the stages' memory, as [k_slices][pass_m][n]. Padding spreads them over the banks.
  // Each pass takes an equal run of rows from every warp, so that all warps free registers for the epilogue.
  constexpr int result_m() const { return swapped ? tile_n() : tile_m(); }
  constexpr int result_n() const { return swapped ? tile_m() : tile_n(); }
  constexpr int pass_m() const { return result_m() / passes; }
  constexpr int run_m() const { return pass_m() / (swapped ? column_warps : row_warps); }
  constexpr int sum_pitch_bytes() const { return (result_n() + (swapped ? 4 : 8)) * size_of(epilogue.sum); }
};

struct Params {
  WorkPlan work;
  EpilogueParams epilogue;  // Never transposed.
  void* partials;
  Source left;
  Source right;
  Source positions;
  DepthScales left_scales;
  DepthScales right_scales;
  ScaleTensor zeros;
};

template <const Constants& kernel>
using KernelParams = WithArrays<Params, EpilogueArray, kernel.epilogue.array_count>;

}  // namespace tilemul::device::sm80
