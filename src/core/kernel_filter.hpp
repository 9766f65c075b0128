// The `allow` and `deny` settings, applied to a kernel's name.
#pragma once

#include <algorithm>
#include <string>

#include "core/settings.hpp"
#include "core/text.hpp"

namespace tilemul {

// Empty if the kernel is permitted.
[[nodiscard]] inline std::string objection_to(const std::string& kernel, const Settings& settings) {
  const auto matches = [&kernel](const std::string& pattern) { return matches_pattern(kernel, pattern); };
  if (const auto denial = std::ranges::find_if(settings.deny, matches); denial != settings.deny.end()) {
    return concat("the setting deny has the pattern '", *denial, "'");
  }
  if (!settings.allow.empty() && std::ranges::none_of(settings.allow, matches)) {
    return concat("the setting allow has only '", join(settings.allow), "'");
  }
  return {};
}

}  // namespace tilemul
