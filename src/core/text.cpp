// Building messages. Nothing here depends on the locale.
#include "core/text.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>
#include <utility>
#include <vector>

namespace tilemul {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string number_text(double value) {
  std::array<char, 32> buffer{};
  return {buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr};
}

std::string_view nearest(std::string_view text, std::span<const std::string_view> choices) {
  const auto distance = [text](std::string_view choice) { return edit_distance(text, choice); };
  return choices.empty() ? std::string_view() : *std::ranges::min_element(choices, {}, distance);
}

std::size_t index_of(std::string_view text, std::span<const std::string_view> choices,
                     std::string_view subject) {
  const auto found = std::ranges::find(choices, text);
  if (found == choices.end()) {
    fail(ErrorCode::invalid_argument, subject, " cannot be '", text, "'; did you mean '",
         nearest(text, choices), "'? The choices are ", join(choices));
  }
  return static_cast<std::size_t>(found - choices.begin());
}

bool matches_pattern(std::string_view text, const std::string& pattern) {
  return fnmatch(pattern.c_str(), std::string(text).c_str(), FNM_CASEFOLD) == 0;
}

std::string axes_text(const Axes& axes) { return concat("(", join(axes), axes.size() == 1 ? ",)" : ")"); }

}  // namespace tilemul
