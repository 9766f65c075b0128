// It runs on any GPU that has TMA. One that lacks the block-scaled mma.sync multiplies as the sm80 family
// does.
#include "cuda/sm120/host/family.hpp"

#include "core/text.hpp"

namespace tilemul::cuda::sm120 {
namespace {

constexpr std::string_view schedule = "sm120";

Task lower(const Request& request, const Hardware& hardware) {
  LoweringRules rules = sm80::lowering_rules(hardware);
  rules.multiplies_float4 = hardware.architecture().has_scaled_mma;
  Task task = make_task(request, hardware, rules);
  // These tensor cores keep as many bits of an FP8 sum as of a bfloat16 one, so only scales that they cannot
  // apply call for promotion.
  const auto is_native = [](const Input& input) {
    return is_float8(input.element) && !input.must_be_left() &&
           (!input.depth_scale || input.depth_scale->array.element == DType::float8_e8m0fnu);
  };
  if (hardware.architecture().has_scaled_mma && is_native(task.a) && is_native(task.b))
    task.promotion_depth = 0;
  return task;
}

std::string_view refusal_of(const Task& task) {
  if (!task.hardware.architecture().has_tma()) return "this family needs TMA, which came with Hopper";
  const bool needs_sm80 = task.is_true_float32 || task.input_element() == DType::float64;
  return needs_sm80 ? "float32 and float64 wait for arithmetic, so the sm80 family serves them" : "";
}

sm80::Features features_for(const Task& task) {
  return {.tma = true, .scaled_mma = task.hardware.architecture().has_scaled_mma};
}

Ranking rank(const Task& task, Search /*search*/) {
  if (const std::string_view reason = refusal_of(task); !reason.empty())
    return {{}, {{concat(schedule, "_*"), std::string(reason)}}};
  return sm80::rank_tiles(task, schedule, features_for(task));
}

GemmKernel derive(const Task& task, const KernelConfig& config) {
  if (const std::string_view reason = refusal_of(task); !reason.empty()) return {.refusal = reason};
  const sm80::KernelTraits traits = sm80::traits_of(task, config, features_for(task));
  GemmKernel kernel =
      sm80::kernel_of(task, config, traits, "sm120/device/kernel.cuh", "sm120::KernelParams<constants>");
  kernel.launch = launcher_of(traits.constants);
  return kernel;
}

}  // namespace

constinit const KernelFamily family{
    .schedules = {&schedule, 1}, .lower = lower, .rank = rank, .derive = derive, .needs_verification = true};

}  // namespace tilemul::cuda::sm120
