// route(), against stable sorts in float64. The logits take few values, so ties are everywhere.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "conformance/cases/formats.hpp"
#include "conformance/harness/rng.hpp"
#include "core/text.hpp"
#include "tilemul/moe.hpp"

namespace tilemul::conformance {
namespace {

using enum DType;
using Values = std::vector<double>;

struct RouteCase {
  const char* name;
  std::int64_t experts;
  std::int64_t top_k;
  RouteOptions options{};
  bool has_bias = false;
  DType dtype = float32;  // Of the logits and the weights.
  DType id_dtype = int32;
  Storage storage{};
  int max_sms = 0;
};

// Best first, with NaN last.
std::vector<std::size_t> ranked(const Values& values, std::vector<std::size_t> indices) {
  std::ranges::stable_sort(indices, [&values](std::size_t a, std::size_t b) {
    return values[a] > values[b] || (!std::isnan(values[a]) && std::isnan(values[b]));
  });
  return indices;
}

std::vector<std::size_t> counting(std::size_t first, std::size_t count) {
  std::vector<std::size_t> indices(count);
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

Values scores_of(const Values& logits, Scoring scoring) {
  const double largest = logits[ranked(logits, counting(0, logits.size()))[0]];
  Values scores;
  for (const double logit : logits)
    scores.push_back(scoring == Scoring::softmax ? std::exp(logit - largest) : 1 / (1 + std::exp(-logit)));
  const double sum = scoring == Scoring::softmax ? std::accumulate(scores.begin(), scores.end(), 0.0) : 1;
  for (double& score : scores) score /= sum;
  return scores;
}

// Unset where float32 might rightly order two values the other way.
std::optional<std::vector<std::size_t>> expected_ids(const RouteCase& spec, const Values& logits,
                                                     Values biased, const Values& bias) {
  constexpr double too_close = 3e-6;
  const RouteOptions& options = spec.options;
  for (std::size_t expert = 0; expert < bias.size(); ++expert) biased[expert] += bias[expert];
  const std::size_t members = logits.size() / static_cast<std::size_t>(options.groups);
  Values best;
  Values totals;
  for (std::size_t first = 0; first < logits.size(); first += members) {
    const std::vector<std::size_t> order = ranked(biased, counting(first, members));
    best.push_back(biased[order[0]]);
    totals.push_back(best.back() + (options.group_top_k == 2 && members > 1 ? biased[order[1]] : 0));
  }
  const std::vector<std::size_t> groups = ranked(totals, counting(0, totals.size()));
  const std::size_t last = groups[options.top_groups - 1];
  std::vector<std::size_t> allowed;
  for (std::size_t place = 0; place < groups.size(); ++place) {
    const std::size_t group = groups[place];
    if (std::abs(totals[group] - totals[last]) < too_close &&
        (totals[group] != totals[last] || best[group] != best[last]))
      return std::nullopt;
    if (std::cmp_less(place, options.top_groups))
      std::ranges::copy(counting(group * members, members), std::back_inserter(allowed));
  }
  std::ranges::sort(allowed);
  std::vector<std::size_t> ids = ranked(bias.empty() ? logits : biased, allowed);
  for (std::size_t place = 1; !bias.empty() && place < ids.size() && std::cmp_less_equal(place, spec.top_k);
       ++place) {
    if (const double gap = biased[ids[place - 1]] - biased[ids[place]]; gap > 0 && gap < too_close)
      return std::nullopt;
  }
  ids.resize(static_cast<std::size_t>(spec.top_k));
  return ids;
}

// The first tokens are all minus infinity, all NaN, and zeros of both signs. Every fourth has a few such
// values.
Values draw_logits(std::int64_t tokens, std::int64_t experts) {
  Rng rng(2);
  Values logits;
  for (std::int64_t token = 0; token < tokens; ++token) {
    for (std::int64_t expert = 0; expert < experts; ++expert) {
      const std::array<double, 3> special{-INFINITY, NAN, rng.one_in(2) ? 0.0 : -0.0};
      const double usual = static_cast<double>(rng.below(23)) * 0.296875 - 3;
      logits.push_back(token < 3                         ? special.at(token)
                       : token % 4 == 0 && rng.one_in(3) ? special.at(rng.below(token / 4 % 2 + 1))
                                                         : usual);
    }
  }
  return logits;
}

void check_route(TestContext& context, const RouteCase& spec) {
  constexpr std::int64_t tokens = 41;
  const Device device = context.target().device;
  const auto place = [&](DType dtype, const Axes& shape, const Values& values) {
    return DeviceArray(device, {{dtype, shape, values}, shape, spec.storage}, spec.storage, Access::read);
  };
  const Values all_logits = draw_logits(tokens, spec.experts);
  const DeviceArray logits = place(spec.dtype, {tokens, spec.experts}, all_logits);
  Values bias;
  for (std::int64_t expert = 0; spec.has_bias && expert < spec.experts; ++expert)
    bias.push_back(static_cast<double>(expert * expert % 7 - 2) / 64);
  const DeviceArray bias_array = place(float32, {std::ssize(bias)}, bias);
  RouteOptions options = spec.options;
  if (spec.has_bias) options.bias = bias_array.view();
  const DeviceArray ids(device, spec.id_dtype, {tokens, spec.top_k}, spec.storage, Access::write);
  const DeviceArray weights(device, spec.dtype, {tokens, spec.top_k}, spec.storage, Access::write);
  const config::Patch patch(settings_for(context.target(), spec.max_sms));
  const auto shared = share_device();
  route(logits.view(), ids.view(), weights.view(), options);

  if (ids.read().stray_bytes + weights.read().stray_bytes != 0)
    throw Violation(concat(spec.name, ": bytes beside a result were written"));
  const Values found_ids = reference::values_of(ids.read().elements.view());
  const Values found_weights = reference::values_of(weights.read().elements.view());
  std::int64_t judged = 0;
  for (std::int64_t token = 0; token < tokens; ++token) {
    const Values own(all_logits.begin() + token * spec.experts,
                     all_logits.begin() + (token + 1) * spec.experts);
    const Values scores = scores_of(own, options.scoring);
    const auto expected = expected_ids(spec, own, scores, bias);
    if (!expected) continue;
    ++judged;
    double sum = 0;
    for (const std::size_t id : *expected) sum += scores[id];
    auto at = static_cast<std::size_t>(token * spec.top_k);
    for (const std::size_t id : *expected) {
      const double weight = scores[id] / (options.normalize && sum != 0 ? sum : 1) * options.scale;
      const double tolerance = weight * (spec.dtype == float32 ? 0x1p-16 : 0x1.1p-8);
      const bool is_right = std::isnan(weight) ? std::isnan(found_weights[at])
                                               : std::abs(found_weights[at] - weight) <= tolerance;
      if (found_ids[at] != static_cast<double>(id) || !is_right) {
        throw Violation(concat(spec.name, ": token ", token, " has expert ", found_ids[at], " with weight ",
                               found_weights[at], ", not ", id, " with ", weight));
      }
      ++at;
    }
  }
  if (2 * judged < tokens) throw Violation(concat(spec.name, ": only ", judged, " tokens could be judged"));
  context.record("route");
}

}  // namespace

void small_route(TestContext& context) {
  constexpr Scoring sigmoid = Scoring::sigmoid;
  for (const RouteCase& spec : std::initializer_list<RouteCase>{
           {"Mixtral", 8, 2},
           {"one expert", 1, 1},
           {"every expert", 40, 40, {.scoring = sigmoid}},
           {"Qwen", 60, 4, {.normalize = false}, false, bfloat16, int64, scattered},
           {"DeepSeek-V2",
            160,
            6,
            {.normalize = false, .groups = 8, .top_groups = 3, .group_top_k = 1, .scale = 16}},
           {"DeepSeek-V3", 256, 8, {.scoring = sigmoid, .groups = 8, .top_groups = 4, .scale = 2.5}, true},
           {"many groups", 210, 7, {.groups = 70, .top_groups = 5}, true, float32, int32, {}, 1},
           {"most experts", max_experts, 3, {.scoring = sigmoid}, true, float32, int32, {}, 1}}) {
    context.spawn([&context, spec] { check_route(context, spec); });
  }
}

}  // namespace tilemul::conformance
