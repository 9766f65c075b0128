// Runs an epilogue program on one element, or one pair of columns, at a time.
#pragma once

#include <array>
#include <vector>

#include "reference/arithmetic.hpp"

namespace tilemul::reference {

// What the program reads there. Each array has an entry for each half.
struct Element {
  std::array<Bounded, 2> accumulator{};
  std::vector<std::array<double, 2>> inputs{};  // One for each of the program's.
  std::int64_t row = 0;
  std::int64_t column = 0;
  std::int64_t column_count = 0;
};

class Interpreter {
 public:
  // `out_dtype` matters only if it is an integer and the program is the keywords'. Their result is then
  // exact, and already clamped. The program must outlive this.
  Interpreter(const EpilogueProgram& program, double roundoff, bool is_preset, DType out_dtype);

  // The value of each instruction, until the next call.
  const std::vector<Bounded>& run(const Element& element);

  [[nodiscard]] const Arithmetic& arithmetic() const { return arithmetic_; }

 private:
  void run_exactly(const Element& element);

  const EpilogueProgram& program_;
  Arithmetic arithmetic_;
  std::optional<DType> integer_dtype_;
  std::vector<Bounded> values_;
  std::vector<std::int64_t> integers_;
};

}  // namespace tilemul::reference
