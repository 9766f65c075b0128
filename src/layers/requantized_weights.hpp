// With many rows, `quantize_input` also rounds 4-bit weights to FP8, in scratch memory, once in each call. A
// kernel that decodes them as it multiplies does so again for every tile, and that keeps its tensor cores
// waiting.
#pragma once

#include <initializer_list>

#include "layers/builder.hpp"

namespace tilemul::layers {

// For all of a layer's weights, which have been checked. Each matrix meets about so many rows.
[[nodiscard]] bool requantizing_pays(const Builder& builder, std::initializer_list<Operand> weights,
                                     std::int64_t rows, Reduction reduction);

[[nodiscard]] Scaled requantized(Builder& builder, const Operand& weights);

}  // namespace tilemul::layers
