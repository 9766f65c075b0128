// What a multiply must give, element by element. It is slow and plain, and works from the caller's views and
// options: it shares no arithmetic, no conversion and no merging of axes with the library.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "reference/epilogue.hpp"

namespace tilemul::reference {

// What is known of the inputs, which decides the error allowed in a sum of K products. With u the unit
// roundoff of the accumulator and S the sum of the products' magnitudes, that is:
enum class Inputs : std::uint8_t {
  any,        // (K + 8) u S: the promise. It covers any order of addition, and tensor cores that truncate.
  zero_mean,  // (2 sqrt(K) + 8) u S: independent values of either sign keep partial sums near S / sqrt(K).
  exact,      // 0: tf32 holds every input, and float32 every partial sum.
};

// The arguments of matmul(), less the output.
struct Call {
  View a;
  View b;
  Options options;
};

// The result in row-major order, before rounding. Every view is on the host, and of the settings only those
// in `call.options` count. An integer result is exact, and already clamped.
[[nodiscard]] std::vector<Bounded> evaluate(const Call& call, DType out_dtype, Inputs inputs);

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
