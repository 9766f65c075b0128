// What a multiply must give, element by element. It is slow and plain, and works from the caller's views and
// options: it shares no arithmetic, no conversion and no merging of axes with the library. It does share the
// keywords' presets, which oracle_test.cpp holds to the manual's formula.
#pragma once

#include <cmath>
#include <vector>

#include "reference/epilogue.hpp"
#include "reference/tolerance.hpp"

namespace tilemul::reference {

// Each result of the epilogue in row-major order, before rounding, with the error that is allowed on that
// kind of device. Every view is on the host. An integer result is exact, and already clamped. Of a quantised
// result these are the values that are quantised.
[[nodiscard]] std::vector<std::vector<Bounded>> evaluate(const Call& call, DType out_dtype, Inputs inputs,
                                                         DeviceKind device = DeviceKind::cpu);

// The elements that an output may hold.
struct Admissible {
  double lowest;
  double highest;
  bool nan;

  [[nodiscard]] bool contains(double actual) const {
    return (lowest <= actual && actual <= highest) || (nan && std::isnan(actual));
  }
};

// What rounding gives, for the numbers within the bound. Rounding is monotonic, so they form a range.
[[nodiscard]] Admissible admissible(const Bounded& expected, DType out_dtype);

}  // namespace tilemul::reference
