// prepare_layers(), for calls that were made under settings of their own.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/settings.hpp"

namespace tilemul::layers {

struct SampleLayer {
  std::int64_t most_tokens;
  std::function<void(std::int64_t tokens)> call;
  std::shared_ptr<const Settings> settings;  // Of NVIDIA GPUs. No other device compiles kernels for a layer.
};

void prepare(std::span<const SampleLayer> layers);

// While a thread has one, its calls of layers run nothing, and keep no plan.
struct DryRun {
  DryRun(const Settings& own_settings, bool is_building);
  DryRun(const DryRun&) = delete;
  DryRun& operator=(const DryRun&) = delete;
  ~DryRun();

  [[nodiscard]] static DryRun* of_this_thread();

  const Settings& settings;
  bool builds;
  std::vector<std::int64_t> keys{};  // Of the calls so far, end to end.
};

}  // namespace tilemul::layers
