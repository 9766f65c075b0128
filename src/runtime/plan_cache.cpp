// How a call finds its plan: the hash of a Problem, and the look-ups.
#include "runtime/plan_cache.hpp"

#include <bit>

#include "core/epilogue_program.hpp"
#include "core/problem.hpp"

namespace tilemul {

std::size_t hash(const Problem& problem) {
  std::uint64_t state = 0;
  const auto mix = [&state](auto... values) {
    // The words of one call are folded cheaply, so that the chain of multiplies stays short.
    ((state = std::rotl(state, 11) ^ static_cast<std::uint64_t>(values)), ...);
    state *= 0x9e3779b97f4a7c15;
    state ^= state >> 32;
  };
  mix(problem.m, problem.n, problem.k);
  mix(problem.batch_shape[0], problem.batch_shape[1]);
  mix(problem.device.kind, problem.device.index, problem.activation, problem.alpha.kind,
      problem.out_scale.kind);
  // A Problem is hashed before it is checked, so nothing here may rely on its invariants.
  const auto mix_layout = [&mix](const Layout& layout) {
    mix(layout.dtype, layout.alignment_bytes, layout.row_stride, layout.column_stride,
        layout.batch_strides[0]);
  };
  for (const Layout* layout : {&problem.a, &problem.b, &problem.out}) mix_layout(*layout);
  if (problem.c) mix_layout(*problem.c);
  if (problem.bias) mix_layout(*problem.bias);
  for (const Encoding* encoding : {&problem.a_encoding, &problem.b_encoding}) {
    if (encoding->is_dense()) continue;
    mix(encoding->storage, encoding->format, encoding->block.rows, encoding->block.columns);
    if (encoding->scale) mix_layout(*encoding->scale);
  }
  if (problem.epilogue && problem.epilogue->program)
    mix(problem.epilogue->program->instructions.size(), problem.epilogue->inputs.size());
  if (problem.grouping) mix(problem.grouping->form, problem.grouping->source_rows);
  return state;
}

namespace runtime {

bool PlanCache::Entry::has(const Key& key) const {
  return options == key.options && (settings == key.settings || *settings == *key.settings) &&
         (unmerged != nullptr) == key.is_unmerged && (unmerged ? *unmerged : value.problem()) == key.problem;
}

std::optional<Plan> PlanCache::find(const Key& key) {
  return entries_.find(hash(key.problem), [&key](const Entry& entry) { return entry.has(key); });
}

void PlanCache::insert(const Key& key, const Plan& plan) {
  entries_.insert(
      hash(key.problem), [&key](const Entry& entry) { return entry.has(key); },
      {plan, key.is_unmerged ? std::make_unique<Problem>(key.problem) : nullptr, key.options, key.settings});
}

PlanCache& plan_cache() {
  // A server meets each layer's shape at thousands of batch sizes. Never destroyed, like the back ends.
  static auto* const instance = new PlanCache(16384);
  return *instance;
}

Plan plan_for(Description& call, Stream stream) {
  const std::shared_ptr<const Settings> settings = current_settings(call.problem.device.kind);
  const bool may_merge = call.problem.batch_axes > 0 && !call.problem.grouping;
  if (std::optional<Plan> found = plan_cache().find({call.problem, call.options, settings, may_merge}))
    return *std::move(found);
  const Problem unmerged = call.problem;
  check_and_merge(call);
  Plan plan = Plan::cached(call.problem, call.options, stream, Compilation::background);
  // A provisional plan is not kept under either key.
  if (const auto kept = plan_cache().find({call.problem, call.options, settings}); kept && may_merge)
    plan_cache().insert({unmerged, call.options, settings, true}, *kept);
  return plan;
}

}  // namespace runtime
}  // namespace tilemul
