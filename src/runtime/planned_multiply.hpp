// A checked Problem and the back end's steps for it: what a Plan holds, and what a layer nests.
#pragma once

#include "core/arrays.hpp"
#include "core/backend.hpp"

namespace tilemul::runtime {

struct PlannedMultiply {
  PlannedMultiply(const Problem& wanted, const PlanOptions& options, const Settings& settings, Stream stream,
                  Compilation compilation);

  // Refuses bad offsets, rows, table indices and orders, on the CPU and under the setting `check_indices`.
  void check_indices(Slots slots, Stream stream) const;

  Problem problem;
  std::vector<ProblemArray> arrays;
  std::string kernel = "none";
  Backend* backend = nullptr;
  Steps steps;
  bool checks_indices = false;
  bool is_provisional = false;  // The tuner has yet to choose, so no cache may keep it.
};

}  // namespace tilemul::runtime
