// One list of steps as a part of another, with arguments that the outer list chooses.
#pragma once

#include <variant>

#include "core/steps.hpp"

namespace tilemul {

// Where a step finds an array when it runs: nowhere, in a slot, or in the workspace.
using Place = std::variant<std::monostate, int, Buffer>;

[[nodiscard]] inline Value value_at(const Frame& frame, const Place& place) {
  if (const int* slot = std::get_if<int>(&place)) return frame.slots.values[*slot];
  const Buffer* buffer = std::get_if<Buffer>(&place);
  return {.address = buffer != nullptr ? frame[*buffer] : nullptr};
}

// A slot of the inner list, and the place of the outer one that fills it.
struct Binding {
  int slot;
  Place place;
};

// The inner list's workspace becomes one buffer of the outer's. A slot with no binding is the outer list's.
void add_nested(Steps& outer, Steps inner, std::vector<Binding> bindings);

}  // namespace tilemul
