// How each of the epilogue's arrays is reached: in registers, in boxes of shared memory, or straight from
// global memory.
#include <algorithm>
#include <numeric>

#include "core/arithmetic.hpp"
#include "cuda/common/host/epilogue_task.hpp"
#include "cuda/sm90/host/epilogue.hpp"

namespace tilemul::cuda::sm90 {
namespace {

using namespace device::sm90;  // NOLINT(google-build-using-namespace): this file fills in its structs.
using device::AccessPattern;
using device::EpilogueInput;
using device::EpilogueOutput;
using device::InputKind;
using Reason = std::string_view;

// A warp stages so many rows at once.
constexpr int staged_rows = 16;
constexpr int box_alignment_bytes = swizzle_lines * slab_depth_bytes;

AccessPattern access_of(const Task& task, const EpilogueInput& input, const EpilogueOperand& operand,
                        bool swapped) {
  if (input.access == AccessPattern::number) return input.access;
  if (input.kind == InputKind::index) return swapped ? AccessPattern::per_column : AccessPattern::per_row;
  const Array& array = operand.array;
  const std::size_t column_axis = swapped ? m_axis : n_axis;
  if (input.kind == InputKind::values) {
    if (operand.is_matrix()) return AccessPattern::strided;
    if (array.strides[column_axis] != 0) return AccessPattern::per_column;
    return array.strides[swapped ? n_axis : m_axis] != 0 ? AccessPattern::per_row : AccessPattern::uniform;
  }
  const auto odd_strides =
      std::ranges::count_if(array.strides, [](std::int64_t stride) { return stride % 2 != 0; });
  const bool ends_with_pair = !swapped && operand.table_columns % 8 == 0;
  const bool paired = array.strides[column_axis] == 1 && odd_strides == 1 && array.up_offset % 2 == 0 &&
                      ends_with_pair && !task.is_ragged(column_axis) &&
                      array.alignment_bytes >= 2 * device::size_of(array.element);
  return paired ? AccessPattern::pairs : AccessPattern::strided;
}

AccessPattern access_of(const ScaleArray& scales, bool swapped) {
  if (scales.block_lines == whole_axis) return AccessPattern::uniform;
  return (scales.axis == m_axis) == swapped ? AccessPattern::per_column : AccessPattern::per_row;
}

// For each element of a subtile.
int source_bytes(const Task& task) {
  int bytes = 0;
  for (std::size_t index = 0; index < task.inputs().size(); ++index) {
    const EpilogueInput& input = task.inputs()[index];
    if (task.arrays[index].is_aligned) bytes += input.halves() * device::size_of(input.element);
  }
  return bytes;
}

// As wide as keeps the results' lines, and the interleaved sources', within the widest swizzle, and a
// subtile's results and loads within the registers.
int subtile_columns(const Task& task, const Constants& kernel) {
  const device::EpilogueConfig& config = kernel.epilogue;
  // A ring takes its room from the stages. Half as many columns also spare some tiles an unswizzled tail.
  const int ring_bytes = kernel.overlaps_epilogue() ? source_bytes(task) : 0;
  int widest_bytes = ring_bytes > 2 || (ring_bytes > 0 && kernel.tiling().tile_n % 64 == 32) ? 4 : 2;
  int values = 0;
  for (const EpilogueOutput& result : task.results()) {
    const int bytes = device::size_of(result.element);
    if (result.kind == device::ResultKind::matrix) values += result.halves() * divide_up(bytes, 2);
    if (result.is_reduction()) continue;
    widest_bytes = std::max(widest_bytes, bytes * (task.arrays[result.array].is_interleaved ? 2 : 1));
  }
  int tables = 0;
  for (int index = 0; index < config.input_count; ++index) {
    const EpilogueInput& input = config.inputs[index];
    if (task.arrays[static_cast<std::size_t>(index)].is_interleaved)
      widest_bytes = std::max(widest_bytes, 2 * device::size_of(input.element));
    if (input.kind == InputKind::table) tables += input.halves();
  }
  // Narrower subtiles take more barriers. Ping-pong hides those, and its widest tiles have no registers to
  // spare.
  const bool is_crowded =
      kernel.pingpong && config.result_count > 1 && kernel.row_blocks * kernel.mma_columns > 320;
  const int held = std::max(values + 2 * tables, is_crowded ? 8 : 0);
  return std::clamp(slab_depth_bytes / widest_bytes, 16, held <= 4 ? 64 : held <= 8 ? 32 : 16);
}

BoxLayout box_layout(const Constants& kernel, const EpilogueOperand& operand, int halves) {
  const StoreConstants& store = kernel.store;
  const int tile_n = kernel.tiling().tile_n;
  const bool transposed = operand.m_major != kernel.swapped;
  const int bytes = device::size_of(operand.array.element) * (operand.is_interleaved ? 2 : 1);
  const auto shape_of = [&](int columns) {
    const int line_bytes = (transposed ? store.rows : columns) * bytes;
    const bool swizzles = line_bytes == 128 || (line_bytes == 64 && columns == store.columns && !transposed);
    return columns > 0 ? BoxShape{columns, line_bytes, swizzles ? line_bytes : 0} : BoxShape{};
  };
  BoxLayout layout{
      .boxes = operand.is_interleaved ? 1 : halves,
      .by_tma = false,
      .transposed = transposed,
      .interleaved = operand.is_interleaved,
      .full = shape_of(tile_n >= store.columns ? store.columns : 0),
      .tail = shape_of(tile_n % store.columns),
      .first_map = 0,
      .box_bytes = round_up(std::max(store.rows, staged_rows) * std::min(store.columns, tile_n) * bytes,
                            box_alignment_bytes),
      .offset_bytes = 0};
  layout.by_tma =
      operand.is_aligned && (layout.full.line_bytes | layout.tail.line_bytes) % device::unit_bytes == 0;
  return layout;
}

void add_maps(BoxLayout& layout, Constants& kernel) {
  layout.first_map = kernel.epilogue_maps;
  kernel.epilogue_maps += layout.boxes * layout.box_maps();
}

// Lays out each source for which fits(the bytes of a subtile with it) holds.
template <class Fits>
void add_sources(const Task& task, Constants& kernel, Fits fits) {
  SourceConstants& source = kernel.source;
  for (int index = 0; index < kernel.epilogue.input_count; ++index) {
    const EpilogueOperand& operand = task.arrays[static_cast<std::size_t>(index)];
    if (!operand.is_aligned) continue;
    BoxLayout layout = box_layout(kernel, operand, kernel.epilogue.inputs[index].halves());
    const int subtile_bytes = source.subtile_bytes + layout.boxes * layout.box_bytes;
    if (!layout.by_tma || !fits(subtile_bytes)) continue;
    layout.offset_bytes = std::exchange(source.subtile_bytes, subtile_bytes);
    add_maps(layout, kernel);
    source.inputs[index] = layout;
  }
}

void give_sources_ring(const Task& task, Constants& kernel) {
  constexpr int most_bytes = 24 << 10;
  add_sources(task, kernel, [](int subtile_bytes) { return subtile_bytes <= most_bytes; });
  kernel.source.has_ring = kernel.source.subtile_bytes > 0;
}

// `times` in each tile.
void take_buffers(int times, int bytes, StoreConstants& store) {
  store.tile_boxes += times;
  store.buffer_bytes = std::max(store.buffer_bytes, round_up(bytes, box_alignment_bytes));
}

Reason add_quantizer(const Task& task, const KernelConfig& config, const EpilogueOutput& result,
                     Constants& kernel) {
  const int rows = kernel.swapped ? result.block_n : result.block_m;
  const int columns = kernel.swapped ? result.block_m : result.block_n;
  const auto is_cut = [&task](std::size_t axis, int block) {
    return block > 1 &&
           (task.is_ragged(axis) || (task.panel[axis] < task.extents[axis] && task.panel[axis] % block != 0));
  };
  if (result.paired || is_cut(m_axis, result.block_m) || is_cut(n_axis, result.block_n))
    return "the kernel quantises no joined result, and no block that a group or a panel may cut";
  if ((rows != 1 && rows != kernel.tiling().tile_m) || (columns % 8 != 0 && (columns != 1 || rows == 1)) ||
      kernel.tiling().tile_n % columns != 0) {
    return "a quantised block has one of the tile's rows or all of them, and divides its columns";
  }
  if (rows > 1 && config.cluster_k > 1) return "blocks that join share no quantised block";
  if (rows > 1)
    take_buffers(1, (device::warpgroup_warps + 1) * kernel.tiling().tile_n / columns * 4, kernel.store);
  return {};
}

}  // namespace

device::EpilogueConfig with_access_patterns(const Task& task, bool swapped) {
  device::EpilogueConfig config = task.epilogue;
  if (task.a.line_scale) config.a_scale.access = access_of(*task.a.line_scale, swapped);
  if (task.b.line_scale) config.b_scale.access = access_of(*task.b.line_scale, swapped);
  for (int index = 0; index < config.input_count; ++index) {
    EpilogueInput& input = config.inputs[index];
    input.access = access_of(task, input, task.arrays[static_cast<std::size_t>(index)], swapped);
  }
  return config;
}

Reason lay_out_epilogue(const Task& task, const KernelConfig& config, Constants& kernel) {
  if (task.has_invariant_spans && kernel.swapped && !task.b.must_be_left())
    return "under reduction=\"batch_invariant\", a swapped tile would reduce a row in another order";
  StoreConstants& store = kernel.store;
  const int tile_n = kernel.tiling().tile_n;
  store.rows = std::min(kernel.tiling().tile_m, mma_rows);
  store.columns = subtile_columns(task, kernel);
  if (kernel.overlaps_epilogue() && store.rows == mma_rows) give_sources_ring(task, kernel);
  // In the finishing kernel, one thread takes a whole span.
  if (kernel.epilogue.reduces(kernel.swapped ? device::Along::m : device::Along::n)) {
    store.column_span = task.has_invariant_spans && !kernel.swapped ? invariant_span
                        : config.splits_k()                         ? std::gcd(tile_n, 32)
                                                                    : tile_n;
  }

  for (int index = 0; index < kernel.epilogue.result_count; ++index) {
    const EpilogueOutput& result = kernel.epilogue.results[index];
    if (result.is_reduction()) {
      const int part_bytes = 4 * device::partial_numbers(result.kind) * result.stored_halves();
      if ((result.reduced == device::Along::m) != kernel.swapped)
        take_buffers(kernel.consumer_subtiles(), device::warpgroup_warps * mma_rows * part_bytes, store);
      continue;
    }
    if (const Reason reason = result.is_quantized() ? add_quantizer(task, config, result, kernel) : Reason{};
        !reason.empty()) {
      return reason;
    }
    BoxLayout& layout = store.results[index];
    layout = box_layout(kernel, task.arrays[result.array], result.halves());
    if (layout.transposed && store.rows < staged_rows) return "a transposed store needs at least 16 rows";
    if (layout.by_tma) add_maps(layout, kernel);
    store.uses_tma = store.uses_tma || layout.by_tma;
    take_buffers(layout.boxes * kernel.consumer_subtiles(), layout.box_bytes, store);
  }
  return {};
}

Spans spans_of(const Task& task, const Constants& kernel) {
  const StoreConstants& store = kernel.store;
  const Spans spans =
      kernel.swapped ? Spans{store.column_span, store.rows} : Spans{store.rows, store.column_span};
  return {task.epilogue.reduces(device::Along::m) ? spans[0] : 0,
          task.epilogue.reduces(device::Along::n) ? spans[1] : 0};
}

// As many as a stage has room for.
void send_sources_through_pipeline(const Task& task, const KernelConfig& config, Constants& kernel) {
  // Under cluster split-K or sliced-K, only one of the consumers that share K runs the epilogue.
  if (config.k_partitions() > 1 || kernel.pingpong) return;
  const auto steps_for = [&kernel](int subtile_bytes) {
    const int most_subtiles = kernel.stage_bytes / (kernel.tile_consumers() * subtile_bytes);
    return most_subtiles == 0 ? 0 : divide_up(kernel.consumer_subtiles(), most_subtiles);
  };
  add_sources(task, kernel, [&](int subtile_bytes) { return steps_for(subtile_bytes) > 0; });
  SourceConstants& source = kernel.source;
  if (source.subtile_bytes == 0) return;
  source.steps = steps_for(source.subtile_bytes);
  source.stage_subtiles = divide_up(kernel.consumer_subtiles(), source.steps);
}

}  // namespace tilemul::cuda::sm90
