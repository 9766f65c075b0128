// Builds a layer at every number of tokens, since its passes and its fusions change with that too.
#include "layers/prepare.hpp"

#include <algorithm>
#include <random>

#include "core/text.hpp"
#include "runtime/in_parallel.hpp"
#include "runtime/prepare.hpp"
#include "tilemul/prepare_layers.hpp"

namespace tilemul {
namespace layers {
namespace {

thread_local DryRun* current_run = nullptr;

struct Size {
  const SampleLayer* layer;
  std::int64_t tokens;
};

// Returns the keys.
std::vector<std::int64_t> run_dry(const Size& size, bool builds) {
  DryRun run(*size.layer->settings, builds);
  size.layer->call(size.tokens);
  return std::move(run.keys);
}

}  // namespace

DryRun::DryRun(const Settings& own_settings, bool is_building) : settings(own_settings), builds(is_building) {
  current_run = this;
}

DryRun::~DryRun() { current_run = nullptr; }

DryRun* DryRun::of_this_thread() { return current_run; }

void prepare(std::span<const SampleLayer> layers) {
  std::vector<std::pair<std::vector<std::int64_t>, Settings>> seen;
  std::vector<Size> sizes;
  bool tunes = false;
  for (const SampleLayer& layer : layers) {
    // A model repeats its layers.
    std::pair form(run_dry({&layer, layer.most_tokens}, false), *layer.settings);
    if (form.first.empty() || std::ranges::find(seen, form) != seen.end()) continue;
    seen.push_back(std::move(form));
    tunes |= layer.settings->autotune;
    for (std::int64_t tokens = layer.most_tokens; tokens > 0; tokens = runtime::fewer_rows(tokens))
      sizes.push_back({&layer, tokens});
  }
  const auto build = [](const Size& size) { run_dry(size, true); };
  if (tunes) {  // The tuner times kernels, which nothing else may disturb.
    std::ranges::for_each(sizes, build);
    return;
  }
  // Neighbouring sizes mostly choose alike, and threads that took them in order would queue for one compile.
  std::ranges::shuffle(sizes, std::minstd_rand(sizes.size()));
  runtime::in_parallel(sizes, build);
}

}  // namespace layers

void prepare_layers(std::int64_t most_tokens, const std::function<void(std::int64_t)>& call) {
  if (most_tokens < 0)
    fail(ErrorCode::invalid_argument, "most_tokens is ", most_tokens, ", but may not be negative");
  const layers::SampleLayer layer{most_tokens, call, current_settings(DeviceKind::cuda)};
  layers::prepare({&layer, 1});
}

}  // namespace tilemul
