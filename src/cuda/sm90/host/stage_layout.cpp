// What a stage holds, and where: the left operand, its positions if it is sparse, then the right operand.
// Scales have buffers of their own, since they would cost each stage its alignment.
#include <algorithm>
#include <numeric>

#include "core/arithmetic.hpp"
#include "cuda/sm90/host/traits.hpp"

namespace tilemul::cuda::sm90 {
namespace {

using namespace device::sm90;  // NOLINT(google-build-using-namespace): this file fills in its structs.
using Reason = std::string_view;

// Bits 16-29 hold the leading offset and 32-45 the stride offset, in units of 16 bytes; bits 62-63 the
// swizzle.
device::uint64 descriptor_of(int swizzle_bytes, int leading_bytes) {
  const device::uint64 mode = swizzle_bytes == 128 ? 1 : swizzle_bytes == 64 ? 2 : 3;
  return mode << 62 | static_cast<device::uint64>(swizzle_lines * swizzle_bytes / 16) << 32 |
         static_cast<device::uint64>(leading_bytes / 16) << 16;
}

class StageLayout {
 public:
  StageLayout(const Task& task, KernelTraits& traits)
      : task_(task), traits_(traits), kernel_(traits.constants) {}

  // `mma_bytes` is what one wgmma takes of a row.
  Reason add(const Input& input, bool is_right, bool is_positions, int mma_bytes, MmaOperand& mma) {
    const device::Tiling tiling = kernel_.tiling();
    const int extent = is_right ? tiling.tile_n / (kernel_.is_pair() ? 2 : 1) : tiling.tile_m;
    const int element_bytes = is_positions ? 1 : std::max(device::size_of(input.element), 1);
    const int part_bytes = kernel_.step_mmas * mma_bytes;
    const int step_bytes = part_bytes * kernel_.k_slices;
    const bool in_ring = is_positions && kernel_.position_ring.steps > 0;
    const int row_bytes = in_ring ? kernel_.position_ring.steps * step_bytes
                                  : std::max(std::gcd(part_bytes, slab_depth_bytes), device::unit_bytes);
    if (in_ring && (row_bytes <= device::unit_bytes || slab_depth_bytes % row_bytes != 0))
      return "the positions of so many steps are not a line that TMA can swizzle";
    int& taken_bytes = in_ring ? kernel_.position_ring.buffer_bytes : kernel_.stage_bytes;
    if (part_bytes % row_bytes != 0 && row_bytes % step_bytes != 0)
      return "a sparse stage is 1 slab deep, or an even number";
    if (part_bytes < row_bytes && kernel_.k_slices > 1)
      return "a consumer's part of a sparse stage is too shallow";

    const bool gathered = input.gathers_rows && !input.is_prepared();
    const int sharers = gathered || kernel_.is_pair() ? 1 : is_right ? tiling.cluster_m : tiling.cluster_n;
    SmemOperand operand{.follows_columns = is_right,
                        .mn_major = input.mn_major,
                        .gathered = gathered,
                        .padded_groups = task_.has_ragged_k() && input.is_prepared(),
                        .in_ring = in_ring,
                        .offset_bytes = taken_bytes,
                        .line_bytes = row_bytes,
                        .layers = divide_up(step_bytes, row_bytes),
                        .layer_bytes = input.halves * extent * row_bytes,
                        .layer_depth = row_bytes / element_bytes,
                        .step_depth = step_bytes / element_bytes,
                        .boxes = 1,
                        .box_extent = extent,
                        .box_bytes = extent * row_bytes,
                        .slice_lines = extent / sharers};
    mma = {.mn_major = input.mn_major,
           .offset_bytes = operand.offset_bytes,
           .row_bytes = row_bytes,
           .layer_bytes = operand.layer_bytes,
           .layer_mmas = row_bytes / mma_bytes,
           .mma_bytes = mma_bytes,
           .descriptor = descriptor_of(row_bytes, 16)};
    if (input.mn_major) {
      if (extent % (is_right ? 16 : mma_rows) != 0)
        return "the tile is too narrow for an operand whose K is strided";
      if (gathered && extent % mma_rows != 0)
        return "rows that are gathered along K come 64 columns at a time";
      lay_out_mn_major(input.is_decoded() ? input.decoding.bits() : 16, sharers, operand, mma);
    }
    if (operand.slice_lines % swizzle_lines != 0)
      return "the tile does not divide into multicast slices of 8 lines";

    for (int half = 0; half < input.halves; ++half, operand.offset_bytes += extent * row_bytes) {
      traits_.sources.at(static_cast<std::size_t>(kernel_.operand_count)) = {input.axis == n_axis,
                                                                             is_positions, half};
      kernel_.operands[kernel_.operand_count++] = operand;
    }
    taken_bytes += operand.layers * operand.layer_bytes;
    return {};
  }

  [[nodiscard]] StagedScales scales_of(const Input& input, bool is_right) const {
    if (!input.depth_scale) return {};
    const ScaleArray& scale = *input.depth_scale;
    const int extent = is_right ? kernel_.tiling().tile_n : kernel_.tiling().tile_m;
    const int part_depth = kernel_.step_mmas * kernel_.mma_depth;
    const int slot_depth = input.decoding.mn_major ? 2
                           : scale.block_depth == whole_axis
                               ? part_depth
                               : static_cast<int>(std::gcd<std::int64_t>(
                                     scale.block_depth * input.decoding.merged_groups(), part_depth));
    int run = run_of(input, extent);
    // A thread's columns come in pairs, eight apart.
    if (is_right && run % 8 != 0) run = 1;
    const int entries = input.halves * extent / run;
    const int vector = vector_of(input, entries);
    StagedScales scales{
        .slots = kernel_.scheduling.tile_k / slot_depth,
        .slot_depth = slot_depth,
        .entries = entries,
        .run = run,
        .vector = vector,
        .interleaved = vector > 1 && input.halves > 1 && task_.gate_layout == GateLayout::interleaved,
        .element = scale.array.element,
        .may_be_bulk = run == 1 && may_be_bulk(input, extent),
        .skips_blocks = input.skips_blocks,
        .offset_bytes = 0,
        .bytes = 0};
    scales.bytes =
        round_up(scales.slots * scales.entries * input.decoding.scale_words() * 4, device::unit_bytes);
    return scales;
  }

 private:
  // The tensor cores take it as 16 bits, so a layer of 64 lines is a slab deep.
  void lay_out_mn_major(int bits, int sharers, SmemOperand& operand, MmaOperand& mma) const {
    const int extent = operand.box_extent;
    operand.layer_depth = slab_depth_bytes / 2;
    operand.step_depth = kernel_.scheduling.tile_k;
    operand.layers = operand.step_depth / operand.layer_depth;
    mma.layer_bytes = operand.layer_bytes =
        operand.layer_bytes / mma.row_bytes * operand.layer_depth * bits / 8;
    mma.layer_mmas = operand.layer_depth / kernel_.mma_depth;
    mma.row_bytes = operand.layer_depth * bits / 8;
    operand.line_bytes = std::gcd(extent * bits / 8, slab_depth_bytes);
    operand.box_extent = operand.line_bytes * 8 / bits;
    operand.boxes = extent / operand.box_extent;
    operand.box_bytes = operand.layer_depth * operand.line_bytes;
    operand.slice_lines = operand.layer_depth / sharers;
    mma.mma_bytes = kernel_.mma_depth * operand.line_bytes;
    mma.descriptor = descriptor_of(operand.line_bytes, operand.box_bytes);
  }

  // The consumers must be able to use the scales as they are stored, and the tile's lines be consecutive.
  [[nodiscard]] bool may_be_bulk(const Input& input, int extent) const {
    return input.depth_scale->array.element == DType::float32 && !input.is_decoded() && !input.gathers_rows &&
           (!task_.has_ragged_k() || input.skips_blocks) &&
           (input.halves == 1 || extent % device::warp_threads == 0);
  }

  // Low-bit weights have so many scales that loading each alone would take the loaders' time and registers.
  [[nodiscard]] int vector_of(const Input& input, int entries) const {
    if (!input.is_decoded() || input.decoding.mn_major) return 1;
    for (const int vector : {4, 2}) {
      const auto is_multiple = [vector](std::int64_t count) { return count % vector == 0; };
      const auto suits = [&](const ScaleArray& scales) {
        const Array& array = scales.array;
        const int bytes = vector * device::size_of(array.element);
        return bytes <= 8 && array.alignment_bytes >= bytes && scales.block_lines == 1 &&
               array.strides[input.axis] == 1 && is_multiple(array.k_stride) &&
               std::all_of(array.strides.begin(), array.strides.begin() + m_axis, is_multiple);
      };
      if (entries % (vector * device::warp_threads) == 0 && is_multiple(task_.extents[input.axis]) &&
          is_multiple(task_.panel[input.axis]) && suits(*input.depth_scale) &&
          (!input.zeros || suits(*input.zeros)))
        return vector;
    }
    return 1;
  }

  // The longest runs of lines that start with the tile and never cross a block's edge.
  [[nodiscard]] int run_of(const Input& input, int extent) const {
    std::int64_t block = input.depth_scale->block_lines;
    if (block == whole_axis) return extent;
    if (task_.is_ragged(input.axis) && task_.grouping != Grouping::Form::masked) return 1;
    if (input.halves > 1) {
      const bool interleaved = task_.gate_layout == GateLayout::interleaved;
      block = interleaved ? (block % 2 == 0 ? block / 2 : 1) : std::gcd(block, task_.extents[n_axis]);
    }
    if (task_.panel[input.axis] < task_.extents[input.axis]) block = std::gcd(block, task_.panel[input.axis]);
    return static_cast<int>(std::gcd<std::int64_t>(block, extent));
  }

  const Task& task_;
  KernelTraits& traits_;
  Constants& kernel_;
};

}  // namespace

Reason lay_out_stage(const Task& task, const KernelConfig& config, KernelTraits& traits) {
  Constants& kernel = traits.constants;
  const Input& left = config.swapped ? task.b : task.a;
  const Input& right = config.swapped ? task.a : task.b;
  const int right_mma_bytes = left.positions ? 2 * mma_depth_bytes : mma_depth_bytes;
  kernel.feed = left.is_decoded() ? Feed::decoded : left.positions ? Feed::sparse : Feed::shared;
  kernel.decoding = left.decoding;
  kernel.left_input = left.is_decoded() ? left.decoding.result : left.element;
  kernel.right_input = right.element;
  kernel.mma_depth = task.k_of_bytes(right_mma_bytes);
  kernel.step_mmas = config.tile_k / kernel.mma_depth / config.k_slices;

  StageLayout layout(task, traits);
  const int left_mma_bytes =
      left.is_decoded() ? kernel.mma_depth * left.decoding.bits() / 8 : mma_depth_bytes;
  Reason reason = layout.add(left, false, false, left_mma_bytes, kernel.left);
  if (reason.empty() && left.positions)
    reason = layout.add(left, false, true, task.input_bits() == 8 ? 8 : 4, kernel.positions);
  if (reason.empty()) reason = layout.add(right, true, false, right_mma_bytes, kernel.right);
  kernel.left_scales = layout.scales_of(left, false);
  kernel.right_scales = layout.scales_of(right, true);
  kernel.right_scales.offset_bytes = kernel.left_scales.bytes;
  // A decoder has used its scales by the time that it releases their stage. The promoting mainloop has not.
  kernel.scale_buffers.phases = left.is_decoded() && task.promotion_depth == 0 ? 1 : 2;
  kernel.scale_buffers.place_bytes = kernel.left_scales.bytes + kernel.right_scales.bytes;
  kernel.has_loaders = left.depth_scale || right.depth_scale || kernel.gathers();
  return reason;
}

}  // namespace tilemul::cuda::sm90
