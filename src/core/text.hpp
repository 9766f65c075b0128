// Building messages.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "tilemul/error.hpp"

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

// The choice with the smallest edit distance from `text`.
[[nodiscard]] std::string_view nearest(std::string_view text, std::span<const std::string_view> choices);

}  // namespace tilemul
