// One pass of the loss, as the layer hands it to a back end.
#pragma once

#include <array>

#include "core/settings.hpp"
#include "core/steps.hpp"
#include "loss/params.hpp"

namespace tilemul::loss {

// In the order of their slots.
[[nodiscard]] inline auto arrays_of(Params& params) {
  return std::array{&params.labels, &params.values, &params.logsumexp,
                    &params.totals, &params.matrix, &params.out};
}

inline void bind(const Frame& frame, Params& params) {
  int slot = 0;
  for (Array* array : arrays_of(params)) array->data = frame.slots.out(slot++);
}

// It has at least one row and one column. Until they are bound, its addresses show only which arrays there
// are, and how they are aligned.
struct Job {
  Device device;
  Pass pass;
  Params params;
};

// A second base of each Backend that has the passes.
class Passes {
 public:
  // Null if this device has none.
  [[nodiscard]] virtual Step loss_pass(const Job& job, const Settings& settings) = 0;

 protected:
  ~Passes() = default;
};

}  // namespace tilemul::loss
