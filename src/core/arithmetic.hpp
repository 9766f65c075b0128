// Integer helpers for sizes, which are never negative.
#pragma once

#include <type_traits>

namespace tilemul {

template <class A, class B>
[[nodiscard]] constexpr std::common_type_t<A, B> divide_up(A value, B step) {
  return (value + step - 1) / step;
}

template <class A, class B>
[[nodiscard]] constexpr std::common_type_t<A, B> round_up(A value, B step) {
  return divide_up(value, step) * step;
}

}  // namespace tilemul
