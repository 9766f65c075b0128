// What some elements of a trial's result must be, by the reference's arithmetic.
#pragma once

#include <map>
#include <vector>

#include "reference/oracle.hpp"
#include "runtime/tuning/trial.hpp"

namespace tilemul::runtime {

// The whole of a large product would take the reference hours. So this takes a grid of elements, the corners
// among them, from each of a few batches or groups.
class SpotCheck {
 public:
  // While the trial holds its exact numbers.
  explicit SpotCheck(const Trial& trial);

  // Describes an element of the trial's matrices that is wrong. Empty if there is none.
  [[nodiscard]] std::string find_mistake() const;

 private:
  struct Spot {
    std::int64_t offset;
    std::int64_t row;
    std::int64_t column;
    reference::Admissible expected;
  };

  void add_grid(std::int64_t batch, std::minstd_rand& random);

  const Trial& trial_;
  std::map<std::size_t, std::vector<Spot>> spots_;  // For each output that is a matrix, by offset.
};

}  // namespace tilemul::runtime
