// A verdict's lines are "passed" or "failed", the compiler, and then each kind that was won.
#include "jit/verdict.hpp"

#include <sstream>

#include "core/text.hpp"
#include "jit/disk_store.hpp"

namespace tilemul::jit {

std::optional<Verdict> load_verdict(const std::string& folder, const std::string& key) {
  const std::optional<std::string> text = load_entry(folder, key, verdict_entry);
  if (!text) return std::nullopt;
  std::istringstream lines(*text);
  std::string line;
  Verdict verdict{.has_passed = std::getline(lines, line) && line == "passed"};
  std::getline(lines, verdict.compiler);
  while (std::getline(lines, line)) verdict.kinds_won.push_back(line);
  return verdict;
}

void store_verdict(const std::string& folder, const std::string& key, Verdict verdict) {
  require_usable_folder(folder);
  verdict.kinds_won.insert(verdict.kinds_won.begin(),
                           {verdict.has_passed ? "passed" : "failed", verdict.compiler});
  const std::string text = join(verdict.kinds_won, "\n");
  store_entry(folder, key, text, verdict_entry);
  if (load_entry(folder, key, verdict_entry) != text)
    fail(ErrorCode::invalid_argument, "cache_dir '", folder, "' did not keep the verdict");
}

std::string why_off(const std::optional<Verdict>& verdict, const std::function<std::string()>& compiler) {
  if (!verdict) return "off until `tilemul verify` has passed on this model of GPU, with this build";
  if (!verdict->has_passed) return "off, since it failed `tilemul verify`";
  const std::string present = compiler();
  if (present == verdict->compiler) return {};
  return concat("off until `tilemul verify` has passed with ", present, ", as it did with ",
                verdict->compiler);
}

}  // namespace tilemul::jit
