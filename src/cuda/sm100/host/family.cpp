// The family of B200, B300 and Thor: TMA, tcgen05 and tensor memory.
#include "cuda/common/host/decoder_rules.hpp"
#include "cuda/common/host/program.hpp"
#include "cuda/sm100/host/traits.hpp"

namespace tilemul::cuda::sm100 {
namespace {

// It has no decoder. The rules name those of the next family, so that weights which that one decodes are left
// to it and not expanded.
Task lower(const Request& request, const Hardware& hardware) {
  Task task = make_task(request, hardware,
                        {.can_load = has_aligned_lines,
                         .mn_major_bits = 16,
                         .decodes = decoder_rules,
                         .multiplies_float4 = true,
                         .has_sparse_float8 = true,
                         .decoded_mma_k = 16,
                         .eight_bit_mma_k = 32,
                         .sparse_mma_k = 64,
                         .promotion_bytes = 128});
  // These tensor cores add FP8 as precisely as any other type, so only scales call for promotion.
  const bool has_depth_scales = task.a.depth_scale || task.b.depth_scale;
  if (is_float8(task.input_element()) && (!has_depth_scales || is_block_scaled(task)))
    task.promotion_depth = 0;
  return task;
}

Program program_for(const KernelConfig& config, const KernelTraits& traits, const EpilogueCode& code) {
  return program_of({.name = entry_name(config),
                     .header = "sm100/device/kernel.cuh",
                     .constants = sm90::definition_of(traits.constants),
                     .function = "sm100::run_block",
                     .params = "sm90::KernelParams<constants>",
                     .threads = traits.threads,
                     .epilogue = code.source});
}

GemmKernel derive(const Task& task, const KernelConfig& config) {
  const KernelTraits traits = traits_of(task, config);
  if (!traits.refusal.empty()) return {.refusal = traits.refusal};
  return {.threads = traits.threads,
          .shared_bytes = traits.shared_bytes,
          .spans = sm90::spans_of(task, traits.constants),
          .estimated_seconds = estimate_seconds(task, config, traits),
          .program = [config, traits, code = task.code] { return program_for(config, traits, code); },
          .launch = sm90::launcher_of(traits)};
}

}  // namespace

constinit const KernelFamily family{
    .schedules = {&schedule, 1}, .lower = lower, .rank = rank, .derive = derive, .needs_verification = true};

}  // namespace tilemul::cuda::sm100
