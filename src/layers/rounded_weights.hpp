// Experts' dense weights as `fp8_training` multiplies them.
#pragma once

#include "layers/call.hpp"
#include "tilemul/moe.hpp"

namespace tilemul::layers {

using GivenRounding = std::optional<RoundedWeights<View>>;

[[nodiscard]] GivenRounding rounding_input(Call& call, const char* subject, const GivenRounding& rounded);

// For what was made of weights of this shape.
void check_rounding(const char* subject, const RoundedWeights<View>& rounded, const Axes& shape);

// FP8 tensor cores need the axis that is summed to be contiguous, which is another in each pass.
enum class Direction : std::uint8_t { forward, backward };

// The operand has the shape of `weights`. Unless it is given, this adds the step that makes it.
[[nodiscard]] Scaled rounded_operand(Builder& builder, const View& weights, const GivenRounding& given,
                                     Direction direction);

}  // namespace tilemul::layers
