// The passes of a mixture of experts. The sort is serial, and the others share out the tokens. The layer has
// checked the ids.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/row_tasks.hpp"
#include "cpu/steps.hpp"
#include "formats/host.hpp"
#include "routing/job.hpp"
#include "tilemul/moe.hpp"

namespace tilemul::cpu {
namespace {

using formats::Host;
using namespace routing;  // NOLINT(google-build-using-namespace)

float number_at(const Array& array, int64 row, int64 column) {
  return load_number<Host>(array.dtype, array, row, column);
}

Choice& choice_at(const Params& params, int64 token, int64 place) {
  return static_cast<Choice*>(params.choices.data)[token * params.top_k + place];
}

// The first of the greatest keys, which then leaves the race.
int32 take_best(std::span<uint32> keys) {
  const auto best = std::ranges::max_element(keys);
  *best = no_key;
  return static_cast<int32>(best - keys.begin());
}

void score_experts(const Params& params, int64 token, std::span<float> scores) {
  for (int32 expert = 0; expert < params.experts; ++expert)
    scores[expert] = number_at(params.tokens, token, expert);
  if (!params.rule.is_softmax) {
    for (float& score : scores) score = 1 / (1 + std::exp(-score));
    return;
  }
  const float largest = std::ranges::max(scores, {}, key_of);
  for (float& score : scores) score = std::exp(score - largest);
  const auto sum = static_cast<float>(std::accumulate(scores.begin(), scores.end(), 0.0));
  for (float& score : scores) score /= sum;
}

void choose(const Params& params, int64 token) {
  // NOLINTBEGIN(*-member-init): only what is written is read.
  std::array<float, max_experts> scores;
  std::array<uint32, max_experts> keys;
  std::array<uint32, max_experts> group_keys;
  // NOLINTEND(*-member-init)
  const Rule& rule = params.rule;
  const bool has_bias = params.bias.data != nullptr;
  const int32 members = params.experts / rule.groups;
  score_experts(params, token, std::span(scores).first(params.experts));
  for (int32 group = 0; group < rule.groups; ++group) {
    TopTwo top;
    for (int32 expert = group * members; expert < (group + 1) * members; ++expert) {
      const uint32 biased =
          key_of(has_bias ? scores[expert] + number_at(params.bias, 0, expert) : scores[expert]);
      keys[expert] = has_bias ? biased : key_of(number_at(params.tokens, token, expert));
      top.add(biased);
    }
    group_keys[group] = top.key(rule);
  }
  for (int32 taken = 0; taken < rule.top_groups; ++taken) take_best(std::span(group_keys).first(rule.groups));
  for (int32 expert = 0; expert < params.experts; ++expert) {
    if (group_keys[expert / members] != no_key) keys[expert] = no_key;
  }

  float sum = 0;
  for (int32 place = 0; place < params.top_k; ++place) {
    const int32 expert = take_best(std::span(keys).first(params.experts));
    store_id<Host>(params.ids, token, place, expert);
    sum += scores[expert];
  }
  for (int32 place = 0; place < params.top_k; ++place) {
    const float score = scores[load_id<Host>(params.ids.dtype, params.ids, token, place)];
    store_number<Host>(params.weights.dtype, params.weights, token, place, weight_of(rule, score, sum));
  }
}

// Each offset is first its expert's count, then its next free row, and so at last its end.
void sort(const Params& params) {
  const auto for_each_choice = [&params](auto visit) {
    for (int32 token = 0; token < params.token_count; ++token) {
      for (int32 place = 0; place < params.top_k; ++place)
        visit(token, place, load_id<Host>(params.ids.dtype, params.ids, token, place));
    }
  };
  const std::span offsets(static_cast<int32*>(params.offsets.data), params.experts);
  std::ranges::fill(offsets, 0);
  for_each_choice([&](int32 /*token*/, int32 /*place*/, int64 id) {
    if (id != skipped_id) ++offsets[id];
  });
  int32 start = 0;
  for (int32& offset : offsets) start += std::exchange(offset, start);
  for_each_choice([&](int32 token, int32 place, int64 id) {
    Choice& choice = choice_at(params, token, place) = {no_row, 0};
    if (id == skipped_id) return;
    choice = {offsets[id]++, number_at(params.weights, token, place)};
    store_row<Host>(params, token, choice);
  });
}

void gather(const Params& params, int64 token) {
  const DType type = params.sorted.dtype;
  const auto bytes = static_cast<std::size_t>(bits_in(type) / 8);
  const int32 run = params.tokens.column_stride == 1 ? params.columns : 1;
  for (int32 place = 0; place < params.top_k; ++place) {
    const int32 row = choice_at(params, token, place).row;
    for (int32 column = 0; row != no_row && column < params.columns; column += run)
      std::memcpy(params.sorted.at(type, row, column), params.tokens.at(type, token, column), run * bytes);
  }
}

template <DType type>
void combine(const Params& params, int64 token) {
  constexpr int32 run = 256;
  for (int64 first = 0; first < params.columns; first += run) {
    const int64 count = std::min<int64>(run, params.columns - first);
    std::array<float, run> sums{};
    for (int32 place = 0; place < params.top_k; ++place) {
      const Choice choice = choice_at(params, token, place);
      if (choice.row == no_row) continue;
      const float weight = params.is_weighted ? choice.weight : 1;
      const Array row{.data = params.sorted.at(type, choice.row, first), .column_stride = 1};
      for (int64 i = 0; i < count; ++i) sums[i] += weight * load_number<Host>(type, row, 0, i);
    }
    const Array out = params.tokens;
    for (int64 i = 0; i < count; ++i) store_number<Host>(out.dtype, out, token, first + i, sums[i]);
  }
}

void weights_gradient(const Params& params, int64 token) {
  for (int32 place = 0; place < params.top_k; ++place) {
    const int32 row = choice_at(params, token, place).row;
    double sum = row != no_row ? number_at(params.row_weights, 0, row) : 0;
    if (row != no_row && params.bias.data != nullptr) {
      const int64 expert = load_id<Host>(params.ids.dtype, params.ids, token, place);
      for (int32 column = 0; column < params.columns; ++column)
        sum += number_at(params.tokens, token, column) * number_at(params.bias, expert, column);
    }
    store_number<Host>(params.weights.dtype, params.weights, token, place, static_cast<float>(sum));
  }
}

using TokenPass = void (*)(const Params&, int64);

TokenPass function_of(const Job& job) {
  if (job.pass == routing::Pass::choose) return choose;
  if (job.pass == routing::Pass::gather) return gather;
  if (job.pass == routing::Pass::weights_gradient) return weights_gradient;
  const DType type = job.params.sorted.dtype;
  if (type == DType::float32) return combine<DType::float32>;
  return type == DType::float16 ? combine<DType::float16> : combine<DType::bfloat16>;
}

}  // namespace

Step routing_step(const Job& job, const Settings& settings) {
  if (job.pass == routing::Pass::sort_and_quantize) return nullptr;
  return [job, settings](const Frame& frame) {
    Params params = job.params;
    routing::bind(frame, params);
    if (job.pass == routing::Pass::sort) return sort(params);
    RowTasks(function_of(job), params, params.token_count, int64{params.columns} * params.top_k)
        .run_all(settings);
  };
}

}  // namespace tilemul::cpu
