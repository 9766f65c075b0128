// What a stage holds, and where: the left operand, its positions if it is sparse, then the right operand.
// Scales have a ring of their own, since they would cost each stage its alignment.
#include <algorithm>
#include <numeric>

#include "core/arithmetic.hpp"
#include "cuda/plan/blueprint.hpp"

namespace tilemul::cuda {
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
  StageLayout(const Task& task, Blueprint& blueprint)
      : task_(task), blueprint_(blueprint), kernel_(blueprint.constants) {}

  // `mma_bytes` is what one wgmma takes of a row.
  Reason add(const Input& input, bool is_right, bool is_positions, int mma_bytes, MmaOperand& operand) {
    const device::Tiling tiling = kernel_.tiling();
    const int extent = is_right ? tiling.columns : tiling.rows;
    const int element_bytes = is_positions ? 1 : device::size_of(input.element);
    const int part_bytes = kernel_.step_mmas * mma_bytes;
    const int step_bytes = part_bytes * kernel_.join_consumers;
    const int row_bytes = std::max(std::gcd(part_bytes, slab_depth_bytes), device::unit_bytes);
    if (part_bytes % row_bytes != 0 && row_bytes % step_bytes != 0)
      return "a sparse stage is 1 slab deep, or an even number";
    if (part_bytes < row_bytes && kernel_.join_consumers > 1)
      return "a consumer's part of a sparse stage is too shallow";

    const bool gathered = input.gathers_rows && !input.is_prepared();
    const int sharers = gathered ? 1 : is_right ? tiling.cluster_rows : tiling.cluster_columns;
    Plane plane{.follows_columns = is_right,
                .mn_major = input.mn_major,
                .gathered = gathered,
                .padded_groups = task_.has_ragged_k() && input.is_prepared(),
                .offset_bytes = kernel_.stage_bytes,
                .line_bytes = row_bytes,
                .layers = divide_up(step_bytes, row_bytes),
                .layer_bytes = input.halves * extent * row_bytes,
                .layer_depth = row_bytes / element_bytes,
                .step_depth = step_bytes / element_bytes,
                .boxes = 1,
                .box_extent = extent,
                .box_bytes = extent * row_bytes,
                .slice_lines = extent / sharers};
    operand = {.mn_major = input.mn_major,
               .offset_bytes = plane.offset_bytes,
               .row_bytes = row_bytes,
               .layer_bytes = plane.layer_bytes,
               .layer_mmas = row_bytes / mma_bytes,
               .mma_bytes = mma_bytes,
               .descriptor = descriptor_of(row_bytes, 16)};
    if (input.mn_major) {
      if (extent % (is_right ? 16 : mma_rows) != 0)
        return "the tile is too narrow for an operand whose K is strided";
      turn_over(sharers, plane, operand);
    }
    if (plane.slice_lines % swizzle_lines != 0)
      return "the tile does not divide into multicast slices of 8 lines";

    for (int half = 0; half < input.halves; ++half, plane.offset_bytes += extent * row_bytes) {
      blueprint_.sources.at(static_cast<std::size_t>(kernel_.plane_count)) = {input.axis == n_axis,
                                                                              is_positions, half};
      kernel_.planes[kernel_.plane_count++] = plane;
    }
    kernel_.stage_bytes += plane.layers * plane.layer_bytes;
    return {};
  }

  [[nodiscard]] StagedScales scales_of(const Input& input, bool is_right) const {
    if (!input.depth_scale) return {};
    const FactorArray& scale = *input.depth_scale;
    const int extent = is_right ? kernel_.tiling().columns : kernel_.tiling().rows;
    const int part_depth = kernel_.step_mmas * kernel_.mma_depth;
    const int slot_depth = scale.block_depth == whole_axis
                               ? part_depth
                               : static_cast<int>(std::gcd<std::int64_t>(scale.block_depth, part_depth));
    int run = run_of(input, extent);
    // A thread's columns come in pairs, eight apart.
    if (is_right && run % 8 != 0) run = 1;
    StagedScales scales{.slots = kernel_.dealing.step_depth / slot_depth,
                        .slot_depth = slot_depth,
                        .entries = input.halves * extent / run,
                        .run = run,
                        .element = scale.array.element,
                        .may_be_bulk = run == 1 && may_be_bulk(input, extent),
                        .offset_bytes = 0,
                        .bytes = 0};
    scales.bytes = round_up(scales.slots * scales.entries * (input.zeros ? 8 : 4), device::unit_bytes);
    return scales;
  }

 private:
  // Always 16-bit, so a layer has 64 lines.
  static void turn_over(int sharers, Plane& plane, MmaOperand& operand) {
    const int extent = plane.box_extent;
    plane.line_bytes = std::gcd(2 * extent, slab_depth_bytes);
    plane.box_extent = plane.line_bytes / 2;
    plane.boxes = extent / plane.box_extent;
    plane.box_bytes = plane.layer_depth * plane.line_bytes;
    plane.slice_lines = plane.layer_depth / sharers;
    operand.mma_bytes = operand.mma_bytes / 2 * plane.line_bytes;
    operand.descriptor = descriptor_of(plane.line_bytes, plane.box_bytes);
  }

  // The consumers must be able to use the scales as they are stored, and the tile's lines be consecutive.
  [[nodiscard]] bool may_be_bulk(const Input& input, int extent) const {
    return input.depth_scale->array.element == device::Element::float32 && !input.is_decoded() &&
           !input.gathers_rows && !task_.has_ragged_k() &&
           (input.halves == 1 || extent % device::warp_threads == 0);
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
  Blueprint& blueprint_;
  Constants& kernel_;
};

}  // namespace

Reason lay_out_stage(const Task& task, const KernelConfig& config, Blueprint& blueprint) {
  Constants& kernel = blueprint.constants;
  const Input& left = config.swapped ? task.b : task.a;
  const Input& right = config.swapped ? task.a : task.b;
  const int right_mma_bytes = left.positions ? 2 * mma_depth_bytes : mma_depth_bytes;
  kernel.feed = left.is_decoded() ? Feed::decoded : left.positions ? Feed::sparse : Feed::shared;
  kernel.decoding = left.decoding;
  kernel.left_input = left.is_decoded() ? right.element : left.element;
  kernel.right_input = right.element;
  kernel.mma_depth = right_mma_bytes / task.input_bytes();
  kernel.step_mmas = config.depth / kernel.mma_depth / config.join_consumers;

  StageLayout layout(task, blueprint);
  const int left_mma_bytes =
      left.is_decoded() ? kernel.mma_depth * left.decoding.bits() / 8 : mma_depth_bytes;
  Reason reason = layout.add(left, false, false, left_mma_bytes, kernel.left);
  if (reason.empty() && left.positions)
    reason = layout.add(left, false, true, task.input_bytes() == 1 ? 8 : 4, kernel.positions);
  if (reason.empty()) reason = layout.add(right, true, false, right_mma_bytes, kernel.right);
  kernel.left_scales = layout.scales_of(left, false);
  kernel.right_scales = layout.scales_of(right, true);
  kernel.right_scales.offset_bytes = kernel.left_scales.bytes;
  // A decoder has used its scales by the time that it releases their stage. The promoting loop has not.
  kernel.scale_ring.laps = left.is_decoded() ? 1 : 2;
  kernel.scale_ring.place_bytes = kernel.left_scales.bytes + kernel.right_scales.bytes;
  kernel.has_loaders =
      left.depth_scale || right.depth_scale || (task.a.gathers_rows && !task.a.is_prepared());
  return reason;
}

}  // namespace tilemul::cuda
