// Building messages.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "tilemul/error.hpp"
#include "tilemul/view.hpp"

namespace tilemul {

// The shortest text that reads back as the same number.
[[nodiscard]] std::string number_text(double value);

// Joins strings and numbers, whatever the locale.
template <class... Parts>
[[nodiscard]] std::string concat(const Parts&... parts) {
  std::string text;
  const auto append = [&text]<class Part>(const Part& part) {
    if constexpr (std::is_floating_point_v<Part>) {
      text += number_text(part);
    } else if constexpr (std::is_integral_v<Part> && !std::is_same_v<Part, char>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

template <class... Parts>
[[noreturn]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, concat(parts...));
}

// The nearest choice of which `text` may be a misspelling or an abbreviation. Empty if there is none.
[[nodiscard]] std::string_view nearest(std::string_view text, std::span<const std::string_view> choices);

// Where `text` is among the choices. Otherwise an error about `subject` that lists them.
[[nodiscard]] std::size_t index_of(std::string_view text, std::span<const std::string_view> choices,
                                   std::string_view subject);

// Whether `text` fits a shell-style pattern, in either case.
[[nodiscard]] bool matches_pattern(std::string_view text, const std::string& pattern);

// A shape or strides as Python prints them: "(2, 3)", "(5,)".
[[nodiscard]] std::string axes_text(const Axes& axes);

template <class Range>
[[nodiscard]] std::string join(const Range& parts, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto& part : parts) {
    text += concat(before, part);
    before = separator;
  }
  return text;
}

}  // namespace tilemul
