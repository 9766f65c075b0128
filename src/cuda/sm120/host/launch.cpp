// The sm120 kernel's parameters: the sm80 kernel's, and the operands' tensor maps.
#include "cuda/common/host/parameter_block.hpp"
#include "cuda/common/host/tensor_map.hpp"
#include "cuda/sm120/device/interface.cuh"
#include "cuda/sm120/host/family.hpp"

namespace tilemul::cuda::sm120 {
namespace {

using device::sm120::Params;

void describe(const BoundPanel& bound, const device::sm80::SmemOperand& operand, Params& params) {
  if (!operand.by_tma) return;
  const int side = operand.follows_columns ? 1 : 0;
  const Input& input = operand.follows_columns == bound.plan.config.swapped ? bound.task.a : bound.task.b;
  const BoundInput source = bound.loaded(input);
  const Array& array = source.values.array;
  const ResultAxes& extents = bound.panel.extents;
  const int slab_elements = operand.slab_bytes() / operand.element_bytes;
  const MapAxis mn{extents[input.axis], array.strides[input.axis],
                   operand.mn_major ? slab_elements : operand.extent};
  const MapAxis k{source.depth, array.k_stride, operand.mn_major ? operand.lines() : slab_elements};
  for (int half = 0; half < operand.halves; ++half) {
    const Bound values = source.values.half(half);
    TensorMapSpec spec = operand.mn_major ? spec_of(values, extents, mn, k) : spec_of(values, extents, k, mn);
    spec.swizzle_bytes = operand.slab_bytes() > device::unit_bytes ? operand.slab_bytes() : 0;
    bound.plan.driver->encode(bound.plan.device(), spec, &params.maps[side][half]);
    params.inner_batch_steps[side] = spec.extents[2] > 1 ? 1 : 0;
    params.outer_batch_steps[side] = spec.extents[3] > 1 ? 1 : 0;
  }
}

}  // namespace

decltype(GemmKernel::launch) launcher_of(const device::sm80::Constants& kernel) {
  return [left = kernel.left, right = kernel.right](std::span<const BoundPanel> problems) {
    const BoundPanel& bound = problems.front();
    ParameterBlock<sizeof(Params) + max_epilogue_array_bytes + alignof(Params)> block;
    auto& params = block.add<Params>();
    static_cast<device::sm80::Params&>(params) = sm80::params_of(bound);
    describe(bound, left, params);
    describe(bound, right, params);
    bound.fill_epilogue_arrays(false, block.add<device::EpilogueArray>(bound.task.epilogue.array_count));
    block.pad_to(alignof(Params));
    bound.launch_gemm(bound.partition.clusters, block.data(), block.size());
  };
}

}  // namespace tilemul::cuda::sm120
