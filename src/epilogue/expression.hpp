// The graph that a user's function records. It lasts only until it is lowered to an EpilogueProgram.
#pragma once

#include "core/epilogue_program.hpp"

namespace tilemul {

struct ExpressionNode {
  enum class Kind : std::uint8_t { operation, take, split, join };

  // Widths as powers of two times the product's: split() takes one off, and join() adds one.
  struct Widths {
    int own = 0;
    int least = 0;  // These two cover everything that it is computed from.
    int most = 0;
  };

  Kind kind = Kind::operation;
  Operation operation = Operation::constant;
  std::vector<Expression> operands{};
  double constant = 0;
  std::size_t argument = 0;  // Of an input.
  int half = 0;              // Of a split.
  GateLayout layout = GateLayout::halves;

  // The rest follows from the operands. What does not depend on the product is as wide as its use.
  std::optional<Widths> widths{};
  Pairing joined{};
  std::size_t depth = 1;
};

// Any operation that has operands. `constant` is silu's.
[[nodiscard]] Expression apply(Operation operation, std::vector<Expression> operands, double constant = 0);

[[noreturn]] void refuse_long_program();
[[noreturn]] void refuse_three_widths();

}  // namespace tilemul
