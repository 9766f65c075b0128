// The inner list's slots are on the stack, so a run allocates nothing.
#include "core/nested_steps.hpp"

#include <cstring>

namespace tilemul {

void add_nested(Steps& outer, Steps inner, std::vector<Binding> bindings) {
  if (inner.finish_building) {
    outer.finish_building = [earlier = std::move(outer.finish_building), last = inner.finish_building] {
      if (earlier) earlier();
      last();
    };
  }
  const Buffer workspace = outer.add_buffer(inner.workspace_bytes());
  outer.add([workspace, steps = std::move(inner), bound = std::move(bindings)](const Frame& frame) {
    Values values;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    std::memcpy(values.data(), frame.slots.values, sizeof values);
    for (const auto& [slot, place] : bound) values[slot] = value_at(frame, place);
    steps.run({{values.data()}, frame[workspace], frame.stream, 0, frame.strips});
  });
}

}  // namespace tilemul
