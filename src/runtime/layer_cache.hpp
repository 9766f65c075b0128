// The most recently used plans of layers. As for multiplies, the settings are part of the key.
#pragma once

#include <memory>
#include <vector>

#include "core/settings.hpp"
#include "core/steps.hpp"
#include "runtime/recent_cache.hpp"

namespace tilemul::runtime {

struct LayerEntry {
  std::shared_ptr<const Steps> value;
  std::vector<std::int64_t> key;
  std::shared_ptr<const Settings> settings;
};

[[nodiscard]] inline RecentCache<LayerEntry>& layer_cache() {
  // Never destroyed, like the back ends.
  static auto* const instance = new RecentCache<LayerEntry>(4096);
  return *instance;
}

}  // namespace tilemul::runtime
