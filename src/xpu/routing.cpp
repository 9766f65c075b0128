// The passes of a mixture of experts. Each is one launch, whose work-groups loop over what is left.
#include <algorithm>
#include <memory>

#include "routing/tiles.hpp"
#include "xpu/steps.hpp"

namespace tilemul::xpu {
namespace {

using routing::Params;

static_assert(routing_work_items == routing::tile_side);

// In the order of device/interface.h.
constexpr std::array kernel_arrays{
    &Params::tokens,         &Params::bias,       &Params::ids,        &Params::weights,
    &Params::choices,        &Params::offsets,    &Params::rows,       &Params::row_weights,
    &Params::narrow_weights, &Params::sorted,     &Params::quantized,  &Params::scales,
    &Params::padded_offsets, &Params::row_blocks, &Params::transposed, &Params::transposed_scales};
static_assert(kernel_arrays.size() == device::moe_array_count);

device::Routing numbers_of(const Params& params) {
  const routing::Rule& rule = params.rule;
  return {.token_count = params.token_count,
          .top_k = params.top_k,
          .experts = params.experts,
          .columns = params.columns,
          .is_weighted = params.is_weighted ? 1 : 0,
          .is_softmax = rule.is_softmax ? 1 : 0,
          .normalizes = rule.normalizes ? 1 : 0,
          .sums_two = rule.sums_two ? 1 : 0,
          .groups = rule.groups,
          .top_groups = rule.top_groups,
          .scale = rule.scale,
          .matrices = params.tiles.matrices,
          .row_blocks = params.tiles.row_blocks,
          .scales_lines = params.tiles.scales_lines ? 1 : 0};
}

// With the work-groups that it can use.
std::pair<const char*, std::int64_t> kernel_of(routing::Pass pass, const Params& params) {
  using enum routing::Pass;
  const std::int64_t tokens = params.token_count;
  const auto for_items = [](std::int64_t items) { return divide_up(items, routing_work_items); };
  if (pass == choose) return {"choose", tokens};
  if (pass == sort) return {"sort_choices", params.experts};
  if (pass == weights_gradient) return {"weights_gradient", for_items(tokens * params.top_k)};
  if (pass == pad_groups) return {"pad_groups", for_items(params.experts + 1)};
  if (pass == gather || pass == combine)
    return {pass == gather ? "gather" : "combine", for_items(tokens * params.columns)};
  return {"quantize_tiles", std::int64_t{params.tiles.matrices} * params.tiles.row_blocks *
                                routing::tiles_along(params.columns)};
}

}  // namespace

Step routing_step(const Context& context, const routing::Job& job, Handle program) {
  Params params = job.params;
  const auto slots = routing::arrays_of(params);
  device::Shape shape{};
  shape.batch_axes = 1;
  shape.routing = numbers_of(params);
  std::vector<Argument> arguments;
  for (const auto member : kernel_arrays) {
    const routing::Array& array = params.*member;
    if (array.data == nullptr) {
      arguments.emplace_back();
      continue;
    }
    shape.arrays[arguments.size()] = {
        array.row_stride,      array.column_stride,           0,
        {array.matrix_stride}, static_cast<int>(array.dtype), size_bytes(array.dtype)};
    arguments.push_back({static_cast<int>(std::ranges::find(slots, &array) - slots.begin())});
  }
  const auto [kernel, work_groups] = kernel_of(job.pass, params);
  const Launch launch{program, at_most_enough(work_groups), routing_work_items};
  return [launcher = std::make_shared<const Launcher>(context, shape, std::move(arguments)), launch,
          name = kernel](const Frame& frame) { launcher->run(launch, name, frame); };
}

}  // namespace tilemul::xpu
