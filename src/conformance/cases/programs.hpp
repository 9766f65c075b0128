// The epilogue programs that the cases run, each with its usual arguments.
#pragma once

#include "conformance/cases/formats.hpp"
#include "conformance/harness/rng.hpp"

namespace tilemul::conformance {

using reference::Argument;
using reference::Program;

// h = acc + residual. It stores h, h * gain, and each row's sum of squares.
[[nodiscard]] Program residual_and_norm();
[[nodiscard]] Program residual_in_place();

// acc * rsqrt(|squares| * number + 1), with `squares` given for each row.
[[nodiscard]] Program row_scale();

// Rotates each pair by two tables' rows. Interleaved tables are 4 pairs wide, so N is a multiple of 8.
[[nodiscard]] Program rope(GateLayout layout);

// With a bias. It stores its input too.
[[nodiscard]] Program swiglu_keeping_input(GateLayout layout);

// The product is the gradient of SwiGLU's result. It stores that of the input, and its columns' sums.
[[nodiscard]] Program swiglu_backward(GateLayout layout);

// Of capped logits it stores only each row's logsumexp and the logit of its label.
[[nodiscard]] Program soft_cap();

// The product and its columns' sums.
[[nodiscard]] Program column_sums();

// The product plus a bias, and its sum, max and logsumexp along `axis`, or along both if that is 0.
[[nodiscard]] Program reductions(int axis = 0);

// Results of four types, from row(), column(), numbers, and arrays of three more types.
[[nodiscard]] Program mixed_types();

// The product times a gain. With `keeps_values` it is stored in float32 too, which pins every bit.
[[nodiscard]] Program quantized(DType dtype, Block block, bool keeps_values = false,
                                DType scale_dtype = DType::float32, bool power_of_two = false);
[[nodiscard]] Program swiglu_quantized(GateLayout layout, Block block);

// Between them, every operation on zeros, infinities, NaN, and numbers near the ends of float32's range.
[[nodiscard]] std::vector<Program> special_values();

// Any operations, arguments and results. Its values stay finite. It pairs columns only if `may_pair`.
[[nodiscard]] Program any_program(Rng& rng, bool may_pair, bool may_quantize);

[[nodiscard]] inline Case with_program(Case spec, Program program) {
  spec.program = std::move(program);
  return spec;
}

// The program with its `index`th argument given another way.
[[nodiscard]] inline Program with_argument(Program program, std::size_t index, Argument argument) {
  program.arguments.at(index) = std::move(argument);
  return program;
}

}  // namespace tilemul::conformance
