// How the machine reports what a GPU would fault on, hang on or leave undefined.
#pragma once

#include "core/text.hpp"

namespace tilemul::simulator {

// Out of line, so that a check costs its caller one branch.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fault(const Parts&... parts) {
  fail(ErrorCode::device_failed, parts...);
}

// Memory that holds nothing yet is filled with this: NaN in every floating-point type.
inline constexpr int poison_byte = 0xff;

}  // namespace tilemul::simulator
