// The sm80 family: cp.async and mma.sync, which every GPU from Ampere on has.
#include "cuda/common/host/decoder_rules.hpp"
#include "cuda/common/host/parameter_block.hpp"
#include "cuda/sm80/host/traits.hpp"

namespace tilemul::cuda::sm80 {
namespace {

Task lower(const Request& request, const Hardware& hardware) {
  return make_task(request, hardware, lowering_rules(hardware));
}

Ranking rank(const Task& task, Search /*search*/) { return rank_tiles(task, multistage, {}); }

void launch(std::span<const BoundPanel> problems) {
  const BoundPanel& bound = problems.front();
  ParameterBlock<sizeof(device::sm80::Params) + max_epilogue_array_bytes> block;
  block.add<device::sm80::Params>() = params_of(bound);
  bound.fill_epilogue_arrays(false, block.add<device::EpilogueArray>(bound.task.epilogue.array_count));
  bound.launch_gemm(bound.partition.clusters, block.data(), block.size());
}

GemmKernel derive(const Task& task, const KernelConfig& config) {
  GemmKernel kernel = kernel_of(task, config, traits_of(task, config), "sm80/device/kernel.cuh",
                                "sm80::KernelParams<constants>");
  kernel.launch = launch;
  return kernel;
}

}  // namespace

LoweringRules lowering_rules(const Hardware& hardware) {
  return {.can_load = has_aligned_lines,
          .mn_major_bits = 16,  // Which ldmatrix can transpose.
          .decodes = decoder_rules,
          .has_sparse_float8 = hardware.architecture().has_float8,
          .decoded_mma_k = 16,
          .eight_bit_mma_k = 32,
          .sparse_mma_k = 64,
          .promotion_bytes = 128};
}

// The planner may have swapped the operands, but the epilogue keeps their order.
device::sm80::Params params_of(const BoundPanel& bound) {
  const Input& left = bound.plan.config.swapped ? bound.task.b : bound.task.a;
  const Input& right = bound.plan.config.swapped ? bound.task.a : bound.task.b;
  return {.work = bound.work(),
          .epilogue = bound.epilogue(),
          .partials = bound.frame[bound.plan.partials],
          .left = source_of(left, bound.loaded(left)),
          .right = source_of(right, bound.loaded(right)),
          .positions = left.positions ? source_of(left, bound.positions(left)) : device::Source{},
          .left_scales = bound.depth_scales(left),
          .right_scales = bound.depth_scales(right),
          .zeros = bound.zeros(left)};
}

constinit const KernelFamily family{{&multistage, 1}, lower, rank, derive};

}  // namespace tilemul::cuda::sm80
