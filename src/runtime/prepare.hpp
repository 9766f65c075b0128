// prepare(), for calls that were made under settings of their own.
#pragma once

#include <memory>
#include <span>

#include "core/settings.hpp"
#include "tilemul/problem.hpp"

namespace tilemul::runtime {

struct SampleCall {
  Problem problem;
  PlanOptions options;
  std::shared_ptr<const Settings> settings;

  bool operator==(const SampleCall& other) const {
    return problem == other.problem && options == other.options && *settings == *other.settings;
  }
};

void prepare(std::span<const SampleCall> calls);

// The next number to prepare for, on the way down.
[[nodiscard]] std::int64_t fewer_rows(std::int64_t rows);

// What describe() would give for the first `rows` rows of the same arrays.
[[nodiscard]] Problem first_rows(Problem problem, std::int64_t rows);

}  // namespace tilemul::runtime
