// Several cases, run by one call of matmul_many().
#pragma once

#include "conformance/harness/trial.hpp"

namespace tilemul::conformance {

struct ListTrial {
  // The first case's `max_sms` holds for all.
  ListTrial(const Target& target, const std::vector<Case>& cases, Fill fill);

  // What stands for a kernel's name in messages.
  [[nodiscard]] std::string label(std::size_t index) const;

  std::deque<Trial> trials;
  std::deque<Outputs> outputs;
};

}  // namespace tilemul::conformance
