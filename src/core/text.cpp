// Building messages. Nothing here depends on the locale.
#include "core/text.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <numeric>
#include <vector>

namespace tilemul {
namespace {

bool is_same_letter(char first, char second) {
  const auto lower = [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : +letter;
  };
  return lower(first) == lower(second);
}

// Case does not count, and to swap two neighbours is one edit.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  std::vector<std::size_t> last = row;
  std::vector<std::size_t> before_last = row;
  for (std::size_t i = 1; i <= from.size(); ++i) {
    before_last.swap(last);
    last.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      const std::size_t replaced = last[j - 1] + (is_same_letter(from[i - 1], to[j - 1]) ? 0 : 1);
      row[j] = std::min({replaced, last[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && is_same_letter(from[i - 1], to[j - 2]) && is_same_letter(from[i - 2], to[j - 1]))
        row[j] = std::min(row[j], before_last[j - 2] + 1);
    }
  }
  return row.back();
}

// A misspelling has at most one edit in three letters. An abbreviation only leaves letters out, and keeps at
// least three, and a third of them.
bool is_near(std::size_t typed_letters, std::size_t letters, std::size_t edits) {
  if (3 * edits <= std::max(typed_letters, letters)) return true;
  return typed_letters + edits == letters && typed_letters >= 3 && 3 * typed_letters >= letters;
}

}  // namespace

std::string number_text(double value) {
  std::array<char, 32> buffer{};
  return {buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr};
}

std::string_view nearest(std::string_view text, std::span<const std::string_view> choices) {
  std::string_view best;
  std::size_t fewest_edits = SIZE_MAX;
  for (const std::string_view choice : choices) {
    const std::size_t edits = edit_distance(text, choice);
    if (edits >= fewest_edits || !is_near(text.size(), choice.size(), edits)) continue;
    best = choice;
    fewest_edits = edits;
  }
  return best;
}

std::size_t index_of(std::string_view text, std::span<const std::string_view> choices,
                     std::string_view subject) {
  const auto found = std::ranges::find(choices, text);
  if (found == choices.end()) {
    const std::string_view meant = nearest(text, choices);
    fail(ErrorCode::invalid_argument, subject, " cannot be '", text, "'; ",
         meant.empty() ? "the" : concat("did you mean '", meant, "'? The"), " choices are ", join(choices));
  }
  return static_cast<std::size_t>(found - choices.begin());
}

bool matches_pattern(std::string_view text, const std::string& pattern) {
  return fnmatch(pattern.c_str(), std::string(text).c_str(), FNM_CASEFOLD) == 0;
}

std::string axes_text(const Axes& axes) { return concat("(", join(axes), axes.size() == 1 ? ",)" : ")"); }

}  // namespace tilemul
