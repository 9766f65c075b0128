// What `tilemul verify` found of code that is off until it has passed. It is a file in the kernel cache.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tilemul::jit {

struct Verdict {
  bool has_passed = false;
  std::vector<std::string> kinds_won{};
  std::string compiler{};
};

[[nodiscard]] std::optional<Verdict> load_verdict(const std::string& folder, const std::string& key);

// Fails if the folder cannot be written.
void store_verdict(const std::string& folder, const std::string& key, Verdict verdict);

// Empty if the verdict turns the code on. `compiler` is called only for one that has passed.
[[nodiscard]] std::string why_off(const std::optional<Verdict>& verdict,
                                  const std::function<std::string()>& compiler);

}  // namespace tilemul::jit
