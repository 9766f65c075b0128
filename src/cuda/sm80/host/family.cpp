// The sm80 family: cp.async and mma.sync, which every GPU from Ampere on has.
#include "cuda/common/host/bound_panel.hpp"
#include "cuda/common/host/decoder_rules.hpp"
#include "cuda/common/host/parameter_block.hpp"
#include "cuda/sm80/host/traits.hpp"

namespace tilemul::cuda::sm80 {
namespace {

Task lower(const Request& request, const Hardware& hardware) {
  return make_task(request, hardware,
                   {.can_load = has_aligned_lines,
                    .mn_major_bits = 16,  // Which ldmatrix can transpose.
                    .decodes = decoder_rules,
                    .has_sparse_float8 = hardware.architecture().has_float8,
                    .decoded_mma_k = 16,
                    .eight_bit_mma_k = 32,
                    .sparse_mma_k = 64,
                    .promotion_bytes = 128});
}

// The planner may have swapped the operands, but the epilogue keeps their order.
void launch(std::span<const BoundPanel> problems) {
  const BoundPanel& bound = problems.front();
  const Input& left = bound.plan.config.swapped ? bound.task.b : bound.task.a;
  const Input& right = bound.plan.config.swapped ? bound.task.a : bound.task.b;
  ParameterBlock<sizeof(device::sm80::Params) + max_epilogue_array_bytes> block;
  block.add<device::sm80::Params>() = {
      .work = bound.work(),
      .epilogue = bound.epilogue(),
      .partials = bound.frame[bound.plan.partials],
      .left = source_of(left, bound.loaded(left)),
      .right = source_of(right, bound.loaded(right)),
      .positions = left.positions ? source_of(left, bound.positions(left)) : device::Source{},
      .left_scales = bound.depth_scales(left),
      .right_scales = bound.depth_scales(right),
      .zeros = bound.zeros(left)};
  bound.fill_epilogue_arrays(false, block.add<device::EpilogueArray>(bound.task.epilogue.array_count));
  bound.launch_gemm(bound.partition.clusters, block.data(), block.size());
}

GemmKernel derive(const Task& task, const KernelConfig& config) {
  const KernelTraits traits = traits_of(task, config);
  if (!traits.refusal.empty()) return {.refusal = traits.refusal};
  return {.threads = traits.constants.threads(),
          .shared_bytes = traits.shared_bytes,
          .spans = {traits.constants.m_span, traits.constants.n_span},
          .estimated_seconds = estimate_seconds(task, config, traits),
          .program = [config, traits, code = task.code] { return program_of(config, traits, code); },
          .launch = launch};
}

}  // namespace

constinit const KernelFamily family{{&multistage, 1}, lower, rank, derive};

}  // namespace tilemul::cuda::sm80
