// The Hopper kernel's parameters.
#include "core/arithmetic.hpp"
#include "cuda/common/host/parameter_block.hpp"
#include "cuda/common/host/tensor_map.hpp"
#include "cuda/sm90/host/traits.hpp"

namespace tilemul::cuda::sm90 {
namespace {

using device::evict_first;
using device::evict_normal;
using device::uint32;
using device::sm90::BoxLayout;
using device::sm90::Constants;
using device::sm90::Params;

using Block = ParameterBlock<device::sm90::max_params_bytes>;

void describe_operand(const Constants& kernel, const BoundPanel& bound, const Input& input,
                      const BoundInput& source, int index, Params& params) {
  const ResultAxes& extents = bound.panel.extents;
  const device::sm90::SmemOperand& operand = kernel.operands[index];
  const Array& array = source.values.array;
  if (operand.gathered) {
    params.gathered = source.values.data;
    const std::int64_t row_stride = operand.mn_major ? array.k_stride : array.strides[m_axis];
    params.gathered_row_bytes = static_cast<uint32>(row_stride * device::size_of(array.element));
    return;
  }
  const MapAxis mn =
      input.decoding.mn_major
          ? MapAxis{round_up(divide_up(extents[input.axis] * input.decoding.bits(), 8), device::unit_bytes),
                    1, operand.line_bytes}
          : MapAxis{extents[input.axis], array.strides[input.axis],
                    operand.mn_major ? operand.box_extent : operand.slice_lines};
  const MapAxis k{source.depth, array.k_stride, operand.mn_major ? operand.slice_lines : operand.layer_depth};
  TensorMapSpec spec =
      operand.mn_major ? spec_of(source.values, extents, mn, k) : spec_of(source.values, extents, k, mn);
  spec.swizzle_bytes = operand.line_bytes > device::unit_bytes ? operand.line_bytes : 0;
  // wgmma would truncate float32.
  if (array.element == DType::float32) spec.element = TensorElement::tfloat32;

  // Weights that will not be read again should not push the activations out of L2. But L2 fetches whole
  // lines, and later steps want the rest of them.
  const bool read_once =
      input.axis == n_axis && bound.partition.b_has_one_reader &&
      ((operand.mn_major && !input.is_decoded()) || operand.line_bytes == device::sm90::slab_depth_bytes);
  device::sm90::OperandParams& described = params.operands[index];
  described.l2_policy = read_once ? evict_first : evict_normal;
  described.inner_batch_step = spec.extents[2] > 1 ? 1 : 0;
  described.outer_batch_step = spec.extents[3] > 1 ? 1 : 0;

  const auto encode = [&](int slice, std::int64_t lines) {
    spec.box[1] = static_cast<uint32>(lines);
    described.has_map[slice] = true;
    bound.plan.driver->encode(bound.plan.device(), spec, &params.operand_maps[index][slice]);
  };
  const bool has_edge = !operand.mn_major && !bound.task.is_ragged(input.axis);
  if (!has_edge || mn.extent >= mn.box) encode(device::sm90::whole_slice, operand.slice_lines);
  if (has_edge && mn.extent % mn.box != 0) encode(device::sm90::edge_slice, mn.extent % mn.box);
}

// Of a result or a source, which is array `index` of the epilogue.
void encode_boxes(const Constants& kernel, const BoundPanel& bound, int index, const BoxLayout& layout,
                  std::span<device::TensorMap> maps) {
  if (!layout.by_tma) return;
  const Bound array = bound.epilogue_array(static_cast<std::size_t>(index));
  const ResultAxes& extents = bound.panel.extents;
  const auto axis_of = [&](std::size_t axis, int box) {
    return axis == n_axis && layout.interleaved ? MapAxis{2 * extents[axis], 1, 2 * box}
                                                : MapAxis{extents[axis], array.array.strides[axis], box};
  };
  const MapAxis rows = axis_of(kernel.swapped ? n_axis : m_axis, kernel.store.rows);
  for (int box = 0; box < layout.boxes; ++box) {
    for (const bool is_tail : {false, true}) {
      const device::sm90::BoxShape& shape = is_tail ? layout.tail : layout.full;
      if (shape.columns == 0) continue;
      const MapAxis columns = axis_of(kernel.swapped ? m_axis : n_axis, shape.columns);
      TensorMapSpec spec = layout.transposed ? spec_of(array.half(box), extents, rows, columns)
                                             : spec_of(array.half(box), extents, columns, rows);
      spec.swizzle_bytes = shape.swizzle_bytes;
      bound.plan.driver->encode(bound.plan.device(), spec,
                                &maps[static_cast<std::size_t>(layout.map(box, is_tail))]);
    }
  }
}

// Adds what makes the fixed parameters a KernelParams.
void add_epilogue_arrays(const Constants& kernel, const BoundPanel& bound, Block& block) {
  const device::EpilogueConfig& epilogue = kernel.epilogue;
  const std::span maps = block.add<device::TensorMap>(map_room(kernel));
  for (int index = 0; index < epilogue.result_count; ++index)
    encode_boxes(kernel, bound, epilogue.results[index].array, kernel.store.results[index], maps);
  for (int index = 0; index < epilogue.input_count; ++index)
    encode_boxes(kernel, bound, index, kernel.source.inputs[index], maps);
  bound.fill_epilogue_arrays(kernel.swapped, block.add<device::EpilogueArray>(epilogue.array_count));
  block.pad_to(alignof(Params));
}

Params& add_params(const KernelTraits& traits, const BoundPanel& bound, Block& block) {
  auto& params = block.add<Params>();
  const Task& task = bound.task;
  const Constants& kernel = traits.constants;
  const BoundInput a = bound.loaded(task.a);
  const BoundInput b = bound.loaded(task.b);
  params.work = bound.work();
  params.partials = bound.frame[bound.plan.partials];
  for (int index = 0; index < kernel.operand_count; ++index) {
    const OperandSource from = traits.sources.at(static_cast<std::size_t>(index));
    const Input& input = from.is_b ? task.b : task.a;
    BoundInput source = from.is_b ? b : a;
    if (from.is_positions) source = bound.positions(input);
    source.values = source.values.half(from.half);
    describe_operand(kernel, bound, input, source, index, params);
  }
  params.epilogue = bound.epilogue();
  add_epilogue_arrays(kernel, bound, block);

  const Input& left = kernel.swapped ? task.b : task.a;
  const Input& right = kernel.swapped ? task.a : task.b;
  params.left = source_of(left, kernel.swapped ? b : a);
  params.right = source_of(right, kernel.swapped ? a : b);
  params.left_scales = bound.depth_scales(left);
  params.right_scales = bound.depth_scales(right);
  params.zeros = bound.zeros(left);
  params.row_scales = bound.row_scales(left);
  return params;
}

// Each problem starts at the cluster where the one before it left off.
void launch_list(const KernelTraits& traits, std::span<const BoundPanel> problems) {
  const std::int64_t resident = problems.front().plan.resident_clusters;
  Block block;
  std::int64_t tiles = 0;
  for (const BoundPanel& problem : problems) {
    Params& params = add_params(traits, problem, block);
    params.work.first_cluster = static_cast<uint32>(tiles % resident);
    tiles += params.work.whole_tiles;
  }
  const Constants& kernel = traits.constants;
  block.add<std::byte>((max_list_problems(kernel) - static_cast<int>(problems.size())) *
                       params_bytes(kernel));
  block.add<device::int32>() = static_cast<device::int32>(problems.size());
  block.pad_to(alignof(Params));
  problems.front().launch_gemm(static_cast<int>(std::min(tiles, resident)), block.data(), block.size());
}

}  // namespace

decltype(GemmKernel::launch) launcher_of(const KernelTraits& traits) {
  return [traits](std::span<const BoundPanel> problems) {
    if (traits.constants.is_list) return launch_list(traits, problems);
    const BoundPanel& bound = problems.front();
    Block block;
    add_params(traits, bound, block);
    bound.launch_gemm(bound.partition.clusters, block.data(), block.size());
  };
}

}  // namespace tilemul::cuda::sm90
