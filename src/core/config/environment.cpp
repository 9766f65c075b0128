// Settings from environment variables. The prefix is ours, so an unknown variable under it is a misspelling.
#include <unistd.h>

#include <algorithm>

#include "core/config/table.hpp"
#include "core/text.hpp"

namespace tilemul::config {
namespace {

constexpr std::string_view prefix = "TILEMUL_";

Slot slot_of(std::string_view variable) {
  std::vector<std::string> known;
  for (std::size_t row = 0; row < rows().size(); ++row) {
    for (const Scope scope : rows()[row].scopes) {
      if (known.emplace_back(environment_variable({row, scope})) == variable) return {row, scope};
    }
  }
  // A right name in a wrong scope is nearer than its spelling suggests.
  std::vector<std::string_view> choices(known.begin(), known.end());
  const auto has_other_name = [tail = variable.substr(variable.rfind('_'))](std::string_view choice) {
    return !choice.ends_with(tail);
  };
  if (!std::ranges::all_of(choices, has_other_name)) std::erase_if(choices, has_other_name);
  for (std::string_view& choice : choices) choice.remove_prefix(prefix.size());  // It makes all look alike.
  const std::string_view typed = variable.substr(prefix.size());
  std::string_view meant = nearest(typed, choices);
  if (meant.empty()) meant = nearest(typed.substr(typed.find('_') + 1), choices);  // Without its scope.
  fail(ErrorCode::invalid_argument, "the environment variable ", variable, " is not a setting; ",
       meant.empty() ? "correct" : concat("did you mean ", prefix, meant, "? Correct"), " it, or unset it");
}

}  // namespace

std::string environment_variable(Slot slot) {
  std::string variable = concat(prefix, qualified_name(slot));
  for (char& letter : variable) {
    if (letter == '.') letter = '_';
    if (letter >= 'a' && letter <= 'z') letter = static_cast<char>(letter - 'a' + 'A');
  }
  return variable;
}

Layer read_environment() {
  Layer layer;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view line = *entry;
    if (!line.starts_with(prefix) || line.starts_with("TILEMUL_TEST_") || line.starts_with("TILEMUL_BUILD_"))
      continue;
    const std::string_view variable = line.substr(0, line.find('='));
    const std::string text(line.substr(std::min(variable.size() + 1, line.size())));
    const Slot slot = slot_of(variable);
    const Row& row = rows()[slot.row];
    // `NAME= command` is how a shell switches a variable off, unless emptiness is itself a value.
    if (text.empty() && row.type != Type::path && row.type != Type::patterns) continue;
    layer[slot] = normalize(row, text, concat("the environment variable ", variable));
  }
  return layer;
}

}  // namespace tilemul::config
