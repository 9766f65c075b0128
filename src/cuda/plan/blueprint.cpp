// Derives the Hopper kernel's constants, one resource at a time. Each step returns why it refuses, or
// nothing.
#include "cuda/plan/blueprint.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "cuda/plan/work.hpp"

namespace tilemul::cuda {
namespace {

using namespace device::sm90;  // NOLINT(google-build-using-namespace): this file fills in that namespace's
                               // structs.
using device::Walk;
using Reason = std::string_view;

// Swizzles repeat every eight lines, so every slice and buffer starts on such a boundary.
constexpr int swizzle_lines = 8;
constexpr int swizzle_span_bytes = swizzle_lines * slab_depth_bytes;

Reason check_choices(const Task& task, const KernelConfig& config) {
  const int depth_bytes = config.depth * task.input_bytes();
  const bool is_short = config.rows == 8 || config.rows == 16 || config.rows == 32;
  if (!is_short && (config.rows % mma_rows != 0 || config.rows > 256)) {
    return "a tile has 8, 16, 32, 64, 128, 192 or 256 rows";
  }
  if (config.columns % (8 * task.b.halves) != 0 || config.columns > 256) {
    return "a tile has up to 256 columns, in steps of 8, or of 16 under a gated activation";
  }
  if (task.input_bytes() == 1 && config.columns > 32 && config.columns % 16 != 0) {
    return "beyond 32 columns, int8 tiles come in steps of 16";
  }
  if (depth_bytes % slab_depth_bytes != 0 || depth_bytes > 8 * slab_depth_bytes) {
    return "a stage is a multiple of 128 bytes deep, up to 1024";
  }
  if (config.cluster_blocks() != 1 && config.cluster_blocks() != 2 && config.cluster_blocks() != 4) {
    return "a cluster has 1, 2 or 4 blocks";
  }
  if (config.cluster_blocks() > task.sms) return "the cluster needs more SMs than max_sms allows";
  if (config.swapped && task.b.halves > 1) return "a swapped tile would part a gate from its up column";
  if (config.splits_k() && !task.may_split) return "reduction=\"batch_invariant\" never splits K";
  if (config.splits < task.least_splits)
    return "K is so long that an int32 sum could overflow unless it is split further";
  return {};
}

Walk walk_of(const Task& task, const Array& array, bool swapped, bool is_bias) {
  const std::size_t column_axis = swapped ? m_axis : n_axis;
  const std::int64_t row_stride = array.strides[swapped ? n_axis : m_axis];
  if (array.strides[column_axis] == 0) return Walk::per_row;
  if (row_stride == 0 && is_bias) return Walk::per_column;
  const auto odd_strides =
      std::ranges::count_if(array.strides, [](std::int64_t stride) { return stride % 2 != 0; });
  const bool paired = array.strides[column_axis] == 1 && odd_strides == 1 && array.up_offset % 2 == 0 &&
                      task.extents[column_axis] % 2 == 0 &&
                      array.alignment_bytes >= 2 * device::size_of(array.element);
  return paired ? Walk::pairs : Walk::strided;
}

device::Formula formula_of(const Task& task, bool swapped) {
  device::Formula formula = task.formula;
  if (formula.bias.walk != Walk::absent) formula.bias.walk = walk_of(task, task.bias, swapped, true);
  if (formula.c.walk != Walk::absent) formula.c.walk = walk_of(task, task.c, swapped, false);
  return formula;
}

// What a consumer needs besides its sums, found by compiling: the tests fail if a kernel spills.
int working_registers(const Constants& kernel) {
  const device::Formula& formula = kernel.formula;
  const device::Formula bare{.sum = formula.sum,
                             .out = formula.out,
                             .has_alpha = false,
                             .bias = {},
                             .c = {},
                             .activation = {},
                             .has_out_scale = false};
  if (formula == bare) return device::size_of(formula.out) == 2 ? 32 : 48;
  // A piece's worth of loads is in flight at once, and an integer epilogue works in pairs of registers.
  const auto for_loads = [](device::Addend addend) {
    return addend.walk == Walk::strided ? 64 : addend.walk == Walk::pairs ? 48 : 0;
  };
  return 48 + for_loads(formula.bias) + for_loads(formula.c) + (device::is_integer(formula.out) ? 48 : 0);
}

Reason assign_roles(const KernelConfig& config, Blueprint& blueprint) {
  Constants& kernel = blueprint.constants;
  const int blocks = divide_up(config.rows, mma_rows);
  kernel.pingpong = config.schedule == Schedule::pingpong;
  kernel.consumers = kernel.pingpong || blocks == 4 ? 2 : blocks;
  kernel.row_blocks = kernel.pingpong ? blocks : blocks / kernel.consumers;

  // ptxas wants a single wgmma's sums to fit the budget at launch, before any is handed over.
  if (kernel.consumers == 3 && config.columns > 192) return "a tile of 192 rows has at most 192 columns";

  // A quarter of an SM has 512 registers for each lane, and holds one warp of every warpgroup.
  constexpr int lane_registers = 512;
  constexpr int comfortable_spare = 32;
  const int needed = kernel.row_blocks * config.columns / 2 + working_registers(kernel);
  int available = std::min(lane_registers / (kernel.consumers + 1) / 8 * 8, 255);
  int producer_threads = device::warp_threads;
  if (kernel.consumers > 1 && needed + comfortable_spare > available) {
    const int pool = available * (kernel.consumers + 1);
    kernel.producer_registers = kernel.consumers == 3 ? 32 : needed + comfortable_spare > 232 ? 24 : 40;
    kernel.consumer_registers = available = (pool - kernel.producer_registers) / kernel.consumers;
    producer_threads = device::warpgroup_threads;
  }
  blueprint.threads = kernel.consumers * device::warpgroup_threads + producer_threads;
  return needed > available ? "the sums and the epilogue need more registers than a thread has" : Reason{};
}

// Bits 16-29 hold the leading offset and 32-45 the stride offset, in units of 16 bytes; bits 62-63 the
// swizzle.
device::uint64 descriptor_of(int swizzle_bytes, int leading_bytes) {
  const device::uint64 mode = swizzle_bytes == 128 ? 1 : swizzle_bytes == 64 ? 2 : 3;
  return mode << 62 | static_cast<device::uint64>(swizzle_lines * swizzle_bytes / 16) << 32 |
         static_cast<device::uint64>(leading_bytes / 16) << 16;
}

// Appends an input's planes to the slab.
Reason add_operand(const Input& input, bool is_right, Blueprint& blueprint) {
  Constants& kernel = blueprint.constants;
  const int extent = is_right ? kernel.tiling.columns : kernel.tiling.rows;
  const int sharers = is_right ? kernel.tiling.cluster_rows : kernel.tiling.cluster_columns;
  Plane plane{.follows_columns = is_right,
              .mn_major = input.mn_major,
              .is_weight = input.axis == n_axis,
              .offset_bytes = 0,
              .boxes = 1,
              .box_extent = extent,
              .box_bytes = extent * slab_depth_bytes,
              .slice_lines = extent / sharers};
  int swizzle_bytes = slab_depth_bytes;
  MmaOperand operand{.mn_major = input.mn_major,
                     .offset_bytes = kernel.slab_bytes,
                     .depth_step_bytes = mma_depth_bytes,
                     .descriptor = descriptor_of(swizzle_bytes, 16)};
  if (input.mn_major) {
    // Always 16-bit, so a slab has 64 lines and a wgmma takes 16 of them.
    if (extent % (is_right ? 16 : mma_rows) != 0)
      return "the tile is too narrow for an operand whose K is strided";
    while (extent * 2 % swizzle_bytes != 0) swizzle_bytes /= 2;
    plane.box_extent = swizzle_bytes / 2;
    plane.boxes = extent / plane.box_extent;
    plane.box_bytes = 64 * swizzle_bytes;
    plane.slice_lines = 64 / sharers;
    operand.depth_step_bytes = 16 * swizzle_bytes;
    operand.descriptor = descriptor_of(swizzle_bytes, plane.box_bytes);
  }
  if (plane.slice_lines % swizzle_lines != 0)
    return "the tile does not divide into multicast slices of 8 lines";

  (is_right ? kernel.right : kernel.left) = operand;
  for (int half = 0; half < input.halves; ++half) {
    plane.offset_bytes = kernel.slab_bytes;
    kernel.slab_bytes += extent * slab_depth_bytes;
    blueprint.swizzle_bytes.at(static_cast<std::size_t>(kernel.plane_count)) = swizzle_bytes;
    kernel.planes[kernel.plane_count++] = plane;
  }
  return {};
}

Reason shape_pieces(const Task& task, Constants& kernel) {
  const int element_bytes = device::size_of(kernel.formula.out);
  StoreConstants& store = kernel.store;
  store.transposed = task.out_m_major != kernel.swapped;
  store.rows = std::min(kernel.tiling.rows, mma_rows);
  // A warp stages 16 rows at once.
  const int staged_rows = std::max(store.rows, 16);
  if (store.transposed && store.rows < staged_rows) return "a transposed store needs at least 16 rows";

  const auto piece_of = [&](int columns) {
    return Piece{.columns = columns, .line_bytes = (store.transposed ? store.rows : columns) * element_bytes};
  };
  store.full = piece_of(element_bytes == 4 ? 32 : 64);
  store.tail = piece_of(kernel.tiling.columns % store.full.columns);
  store.by_tma = task.out_by_tma && store.tail.line_bytes % 16 == 0;
  store.buffer_bytes = round_up(
      staged_rows * std::min(store.full.columns, kernel.tiling.columns) * element_bytes, swizzle_span_bytes);
  return {};
}

// Stages come first. What they leave becomes store buffers, which spare a consumer from waiting on its
// stores.
Reason lay_out_shared_memory(const Task& task, const KernelConfig& config, Blueprint& blueprint) {
  constexpr int most_stages = 16;
  Constants& kernel = blueprint.constants;
  StoreConstants& store = kernel.store;
  const int stage_bytes = kernel.slabs * kernel.slab_bytes;
  const int buffer_set_bytes = kernel.consumers * store.buffer_bytes;
  const int bias_bytes =
      kernel.formula.bias.walk == Walk::per_column ? kernel.consumers * kernel.mma_columns * 4 : 0;
  const int barriers_bytes = (2 * most_stages + 2) * barrier_bytes;
  // wgmma reads 64 rows, even of a shorter box.
  const int overread_bytes = std::max(mma_rows * slab_depth_bytes - kernel.slab_bytes, 0);
  const int free_bytes = task.hardware.shared_bytes_per_block - bias_bytes - barriers_bytes;

  const int possible =
      std::min((free_bytes - std::max(buffer_set_bytes, overread_bytes)) / stage_bytes, most_stages);
  kernel.stages = config.stages > 0 ? config.stages : possible;
  if (kernel.stages > possible || possible < 2) return "the stages do not fit in shared memory";
  if (kernel.stages < 2) return "the ring needs at least 2 stages";

  const int pieces = kernel.row_blocks * divide_up(kernel.tiling.columns, store.full.columns);
  store.offset_bytes = kernel.stages * stage_bytes;
  store.buffers = std::min((free_bytes - store.offset_bytes) / buffer_set_bytes, pieces);
  kernel.bias_offset_bytes = store.offset_bytes + std::max(store.buffers * buffer_set_bytes, overread_bytes);
  kernel.barriers_offset_bytes = kernel.bias_offset_bytes + bias_bytes;
  blueprint.shared_bytes = kernel.barriers_offset_bytes + barriers_bytes;
  return {};
}

}  // namespace

Blueprint derive(const Task& task, const KernelConfig& config) {
  Reason reason = check_choices(task, config);
  if (!reason.empty()) return {.refusal = reason};

  Blueprint blueprint;
  Constants& kernel = blueprint.constants;
  kernel.input = task.a.array.element;
  kernel.tiling = tiling_of(task, config);
  kernel.mma_columns = config.columns;
  kernel.swapped = config.swapped;
  kernel.splits = config.splits_k();
  kernel.slabs = config.depth * task.input_bytes() / slab_depth_bytes;
  kernel.formula = formula_of(task, config.swapped);

  reason = assign_roles(config, blueprint);
  if (reason.empty()) reason = add_operand(config.swapped ? task.b : task.a, false, blueprint);
  if (reason.empty()) reason = add_operand(config.swapped ? task.a : task.b, true, blueprint);
  if (reason.empty()) reason = shape_pieces(task, kernel);
  if (reason.empty()) reason = lay_out_shared_memory(task, config, blueprint);
  if (reason.empty()) reason = check_partials(task, config);
  return reason.empty() ? blueprint : Blueprint{.refusal = reason};
}

}  // namespace tilemul::cuda
