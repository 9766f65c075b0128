// Each of these kernels is a sweep over items that are independent.
#include "cuda/common/host/auxiliary.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/arithmetic.hpp"
#include "cuda/common/host/expansion.hpp"
#include "cuda/common/host/parameter_block.hpp"
#include "formats/host_device/index_error.hpp"
#include "formats/host_device/numbers.hpp"

namespace tilemul::cuda {
namespace {

using device::int32;
using device::uint32;

// Blocks spread over every SM there is, so under an SM limit there must be no more blocks than that.
void sweep(const BoundPanel& bound, KernelHandle kernel, const void* params, std::size_t params_bytes,
           device::Sweep& sweep, std::int64_t items, std::int64_t threads) {
  const bool limited = bound.task.limits_sms();
  const unsigned block_threads = limited ? device::max_block_threads : 128;
  const std::int64_t blocks = std::min<std::int64_t>(divide_up(threads, block_threads),
                                                     limited ? bound.task.sms : 64 * bound.task.sms);
  sweep = {.items = static_cast<device::uint64>(items), .block_threads = block_threads};
  bound.launch(kernel, {.blocks = static_cast<unsigned>(blocks), .threads = block_threads}, params,
               params_bytes);
}

// An array that index_groups.cuh fills: a result, one of its halves, or its scales.
struct Cleared {
  const device::EpilogueOutput& result;
  int half;
  bool is_scales;
  int bytes;  // That it stores at once.
};

template <class Visit>
void for_each_cleared(const Task& task, Visit visit) {
  for (const device::EpilogueOutput& result : task.results()) {
    if (result.is_reduction()) continue;
    const EpilogueOperand& operand = task.arrays[result.array];
    const int bytes = operand.is_aligned ? device::unit_bytes : device::size_of(result.element);
    for (int half = 0; half < (operand.is_interleaved ? 1 : result.halves()); ++half)
      visit(Cleared{result, half, false, bytes});
    if (result.is_quantized()) visit(Cleared{result, 0, true, device::size_of(result.scale)});
  }
}

device::ClearedArray array_to_clear(const BoundPanel& bound, const Cleared& cleared) {
  const Task& task = bound.task;
  const device::EpilogueOutput& result = cleared.result;
  const std::size_t other_axis = task.ragged_axis() == m_axis ? n_axis : m_axis;
  const Bound array =
      cleared.is_scales ? bound.result_scales(result) : bound.epilogue_array(result.array).half(cleared.half);
  const DType element = array.array.element;
  const int elements = cleared.bytes / device::size_of(element);
  std::int64_t columns = bound.panel.extents[other_axis];
  if (cleared.is_scales) {
    columns = divide_up(columns, other_axis == m_axis ? result.block_m : result.block_n);
  } else if (task.arrays[result.array].is_interleaved) {
    columns *= 2;
  }
  device::Strided strided = array.strided(array.array.strides[task.ragged_axis()] / elements,
                                          elements > 1 ? 1 : array.array.strides[other_axis]);
  strided.inner_batch_stride /= elements;
  return {strided, static_cast<int32>(columns / elements), cleared.is_scales ? formats::one_bits(element) : 0,
          formats::poison_bits(element)};
}

bool is_last_along(const BoundPanel& bound, std::size_t axis) {
  return bound.panel.first[axis] + bound.panel.extents[axis] == bound.task.extents[axis];
}

void launch_fold(const BoundPanel& bound, std::size_t index) {
  using device::Ragged;
  const Task& task = bound.task;
  const device::EpilogueOutput& result = task.results()[index];
  const Partials partials(task, bound.plan.kernel.spans, result);
  // Ragged lines belong to all the groups together.
  const bool has_batches = !task.is_ragged(partials.line_axis) || task.grouping == Grouping::Form::masked;
  if (!is_last_along(bound, partials.axis) ||
      (has_batches ? bound.plan.problem.batch_count() == 0 : !is_last_along(bound, inner_batch_axis))) {
    return;
  }
  Panel panel = bound.panel;
  panel.first[partials.axis] = 0;
  const std::byte* const first = bound.frame[bound.plan.reductions.at(index)] +
                                 partials.offset_of(task, panel) * device::size_of(partials.array.element);
  const Bound out = bound.epilogue_array(result.array);
  const ResultAxes& strides = partials.array.strides;
  device::FoldParams params{
      .sweep = {},
      .partials = Bound{partials.array, first}.strided(strides[partials.axis], strides[partials.line_axis]),
      .out = out.strided(0, out.array.strides[partials.line_axis]),
      .spans = partials.count,
      .span = partials.span,
      .lines = static_cast<int32>(panel.extents[partials.line_axis]),
      .halves = static_cast<uint32>(result.stored_halves()),
      .inner_batches = static_cast<uint32>(has_batches ? panel.extents[inner_batch_axis] : 1),
      .ragged = !task.grouping                  ? Ragged::none
                : task.has_ragged_k()           ? Ragged::depth
                : task.is_ragged(partials.axis) ? Ragged::rows
                                                : Ragged::columns,
      .groups = bound.work().groups};
  const std::int64_t items = round_up(std::int64_t{params.lines} * device::fold_lanes, device::warp_threads) *
                             params.halves * params.inner_batches * panel.extents[outer_batch_axis];
  sweep(bound, bound.plan.fold.at(index), &params, sizeof params, params.sweep, items, items);
}

}  // namespace

device::Clearing clearing_of(const Task& task) {
  device::Clearing clearing{};
  for_each_cleared(task, [&](const Cleared& cleared) { clearing.bytes[clearing.count++] = cleared.bytes; });
  return clearing;
}

void launch_prepare(const BoundPanel& bound, const Input& input) {
  const Task& task = bound.task;
  const Bound source = bound.stored(input);
  const Repacked copy = repacked(task, input, bound.panel.extents);
  const Bound destination = bound.loaded(input).values;

  const int element_bytes = device::size_of(input.element);
  const std::int64_t row_stride = input.array.strides[input.axis];
  const bool reads_across_rows =
      bound.panel.extents[input.axis] > 1 && std::abs(row_stride) < std::abs(input.array.k_stride);
  device::RepackParams params{};
  params.rows = static_cast<int32>(bound.panel.extents[input.axis]);
  params.depth = static_cast<int32>(task.k);
  params.row_units = static_cast<uint32>(copy.array.strides[input.axis] * element_bytes / device::unit_bytes);
  params.row_lanes = reads_across_rows ? device::warp_threads / std::min(element_bytes, 2) : 1;
  params.row_groups = divide_up(static_cast<uint32>(params.rows), params.row_lanes);
  params.inner_batches = static_cast<uint32>(copy.inner_batches);
  params.gathered_rows = bound.gathered_rows();
  params.order = static_cast<const int32*>(bound.part(input.axis == m_axis ? task.b : task.a, part_order));
  params.error_word = bound.plan.error_word;
  params.groups = bound.work().groups;
  params.group_count = static_cast<int32>(bound.panel.extents[inner_batch_axis]);
  const std::int64_t items =
      copy.outer_batches * copy.inner_batches * params.row_groups * params.row_lanes * params.row_units;

  KernelHandle const kernel = bound.plan.prepare.at(input.axis - m_axis);
  for (int half = 0; half < input.halves; ++half) {
    params.source = source.half(half).strided(row_stride, input.array.k_stride);
    params.destination = const_cast<void*>(destination.half(half).data);
    if (input.preparation == Preparation::repack) {
      sweep(bound, kernel, &params, sizeof params, params.sweep, items, items);
    } else {
      device::ExpandParams expansion = expand_params(bound, input, half, params);
      const std::int64_t all_items = items / params.row_groups * expansion.copy.row_groups;
      sweep(bound, kernel, &expansion, sizeof expansion, expansion.copy.sweep, all_items, all_items);
    }
  }
}

void launch_index_groups(const BoundPanel& bound) {
  const Task& task = bound.task;
  const Panel& panel = bound.panel;
  const device::GroupPlan groups = bound.work().groups;
  const std::int64_t count = std::min(panel.extents[inner_batch_axis], bound.plan.problem.batch_count());
  const bool has_last_group = panel.first[inner_batch_axis] + count == bound.plan.problem.batch_count();
  ParameterBlock<sizeof(device::IndexGroupsParams) + max_epilogue_array_bytes> block;
  auto& params = block.add<device::IndexGroupsParams>();
  params = {.sweep = {},
            .groups = groups,
            .group_count = static_cast<int32>(count),
            .strip_length = bound.partition.strip_length,
            .raster_width = bound.partition.strip_raster_width,
            .most_strips = static_cast<uint32>(bound.partition.most_strips),
            .gathered_rows = bound.gathered_rows(),
            .cleared_batches = static_cast<int32>(groups.rules.are_counts ? count
                                                  : has_last_group        ? 1
                                                                          : 0)};
  for_each_cleared(task, [&](const Cleared& cleared) {
    block.add<device::ClearedArray>() = array_to_clear(bound, cleared);
  });
  if (block.size() == sizeof params) block.add<device::ClearedArray>();
  // Enough warps to clear at the memory's speed, and few enough to start at once.
  const std::int64_t warps =
      std::min<std::int64_t>(params.cleared_batches * panel.extents[task.ragged_axis()], 8 * task.sms);
  const std::int64_t items = round_up(count, device::warp_threads);
  sweep(bound, bound.plan.index_groups, block.data(), block.size(), params.sweep, items,
        std::max(items, warps * device::warp_threads));
}

void launch_finish(const BoundPanel& bound) {
  if (bound.partition.work.shared_tiles == 0) return;
  const Task& task = bound.task;
  const device::SchedulerConfig scheduling = scheduling_of(task, bound.plan.config);
  ParameterBlock<sizeof(device::FinishParams) + max_epilogue_array_bytes> block;
  auto& params = block.add<device::FinishParams>();
  params.work = bound.work();
  params.tiling = scheduling.tiling;
  params.ragged = task.has_strips() ? scheduling.ragged : device::Ragged::none;
  params.swapped = bound.plan.config.swapped;
  params.partials = bound.frame[bound.plan.partials];
  params.epilogue = bound.epilogue();
  bound.fill_epilogue_arrays(false, block.add<device::EpilogueArray>(task.epilogue.array_count));

  const std::int64_t elements = std::int64_t{bound.partition.work.shared_tiles} *
                                bound.plan.config.multicast_blocks() * scheduling.tiling.tile_m *
                                scheduling.tiling.tile_n;
  const auto launch = [&](device::Along reduced, int span) {
    params.reduced = reduced;
    params.span = static_cast<uint32>(span);
    sweep(bound, bound.plan.finish, block.data(), block.size(), params.sweep, elements / span,
          elements / span);
  };
  if (task.epilogue.reduces(device::Along::m)) launch(device::Along::m, bound.plan.kernel.spans[0]);
  if (task.epilogue.reduces(device::Along::n)) launch(device::Along::n, bound.plan.kernel.spans[1]);
  launch(device::Along::none, device::finish_chunk_columns);
}

void launch_folds(const BoundPanel& bound) {
  for (std::size_t index = 0; index < bound.task.results().size(); ++index) {
    if (bound.task.results()[index].is_reduction()) launch_fold(bound, index);
  }
}

}  // namespace tilemul::cuda
