// What `quantize_input` makes of a multiply's input, in every layer.
#pragma once

#include "layers/builder.hpp"

namespace tilemul::layers {

// What the input of a multiply by these weights is rounded to. Weights with no 8-bit multiply are an error.
[[nodiscard]] DType input_dtype(const char* subject, const Operand& weights);

// Whether these are 4-bit weights whose input a GPU rounds, given enough rows.
[[nodiscard]] bool may_round_on_gpu(const Builder& builder, const Operand& weights, Reduction reduction);

// Whether an input of so many rows is rounded. For a Packed it is left as it is unless that is the faster.
[[nodiscard]] bool rounding_pays(const Builder& builder, const Operand& weights, std::int64_t rows,
                                 Reduction reduction);

// What one scale of such an input covers.
[[nodiscard]] Block input_block(const Operand& weights);

// For the scales of a matrix of this shape.
[[nodiscard]] MutableView scale_buffer(Builder& builder, const Axes& shape, Block block);

// Buffers for a matrix that is rounded to 8 bits.
struct QuantizedInput {
  static constexpr Block run{1, 128};  // The block, but for a Packed on a GPU.

  // For a multiply by `weights`, which decide the dtype.
  QuantizedInput(Builder& builder, const char* subject, const Operand& weights, std::int64_t rows,
                 std::int64_t columns);

  [[nodiscard]] QuantizedInput first_rows(std::int64_t rows) const;
  [[nodiscard]] Scaled operand() const { return {data, scale, block}; }

  Block block;
  MutableView data;
  MutableView scale;
};

}  // namespace tilemul::layers
