// route(): one pass over the logits.
#include <cmath>

#include "layers/call.hpp"
#include "layers/experts.hpp"
#include "layers/routing_steps.hpp"

namespace tilemul {
namespace {

constexpr auto scorings = std::to_array<std::string_view>({"softmax", "sigmoid"});

void check_groups(const RouteOptions& options, std::int64_t experts, std::int64_t top_k) {
  const auto& [scoring, normalize, bias, groups, top_groups, group_top_k, scale] = options;
  if (groups < 1 || experts % groups != 0)
    fail(ErrorCode::invalid_argument, "groups is ", groups, ", but must divide the ", experts, " experts");
  if (top_groups < 1 || top_groups > groups)
    fail(ErrorCode::invalid_argument, "top_groups is ", top_groups, ", but must be from 1 to groups, ",
         groups);
  const std::int64_t members = experts / groups;
  if (group_top_k < 1 || group_top_k > (top_groups < groups && members == 1 ? 1 : 2)) {
    fail(ErrorCode::invalid_argument, "group_top_k is ", group_top_k,
         ", but must be 1, or 2 where a group has that many experts");
  }
  if (top_k > top_groups * members) {
    fail(ErrorCode::invalid_argument, "top_k is ", top_k, ", but a token has only ", top_groups * members,
         " experts to choose from", groups > 1 ? "; lower it, or raise top_groups" : "; lower it");
  }
}

void build(layers::Builder& builder, const View& logits, const View& ids, const View& weights,
           const RouteOptions& options) {
  layers::require_axes("logits", logits.shape, 2, "[tokens, experts]");
  require_dtype("logits", logits.dtype, floats);
  const std::int64_t experts = logits.shape[1];
  layers::check_expert_count("logits", logits.shape, experts);
  layers::check_choices(ids, weights, logits.shape[0]);
  if (options.bias) layers::require_floats("bias", *options.bias, {experts});
  check_groups(options, experts, ids.shape[1]);
  static_cast<void>(name(options.scoring));  // Refuses a number that is no enumerator.
  if (!std::isfinite(static_cast<float>(options.scale)))
    fail(ErrorCode::invalid_argument, "scale is ", options.scale, ", but must be finite in float32");
  if (is_empty(ids)) return;

  const auto narrow = [](std::int64_t count) { return static_cast<std::int32_t>(count); };
  const routing::Params params{.token_count = narrow(ids.shape[0]),
                               .top_k = narrow(ids.shape[1]),
                               .experts = narrow(experts),
                               .columns = narrow(experts),
                               .rule = {.is_softmax = options.scoring == Scoring::softmax,
                                        .normalizes = options.normalize,
                                        .sums_two = options.group_top_k == 2,
                                        .groups = narrow(options.groups),
                                        .top_groups = narrow(options.top_groups),
                                        .scale = static_cast<float>(options.scale)},
                               .tokens = layers::routing_array(logits),
                               .bias = options.bias ? layers::routing_array(*options.bias) : routing::Array{},
                               .ids = layers::routing_array(ids),
                               .weights = layers::routing_array(weights)};
  layers::add_pass(builder, routing::Pass::choose, params);
}

}  // namespace

std::string_view name(Scoring scoring) {
  const auto index = static_cast<std::size_t>(scoring);
  if (index >= scorings.size())
    fail(ErrorCode::invalid_argument, index, " is not a value of tilemul::Scoring");
  return scorings[index];
}

Scoring parse_scoring(std::string_view text) {
  return static_cast<Scoring>(index_of(text, scorings, "scoring"));
}

void route(const View& logits, const MutableView& ids, const MutableView& weights,
           const RouteOptions& options, Stream stream) {
  layers::Call call("route", {logits.device, "logits"}, stream);
  const View own_logits = call.input("logits", logits);
  const View own_ids = call.output("ids", ids);
  const View own_weights = call.output("weights", weights);
  RouteOptions own = options;
  own.bias = call.input("bias", options.bias);
  call.options(own.scoring, own.normalize, own.groups, own.top_groups, own.group_top_k, own.scale);
  call.run([&](layers::Builder& builder) { build(builder, own_logits, own_ids, own_weights, own); });
}

}  // namespace tilemul
