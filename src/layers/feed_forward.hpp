// What a feed-forward layer shares with a mixture of them: the arguments, their checks, and the epilogues on
// either side of the activation. For a mixture, weights and biases have a leading axis of experts.
#pragma once

#include "layers/call.hpp"
#include "layers/checks.hpp"
#include "tilemul/mlp.hpp"

namespace tilemul::layers {

// A multiply's first result, and the options that hold its others.
struct Stores {
  MutableView out;
  Options options;
};

// What the multiply of the output's gradient by `down` is to store. Its product p never leaves it.
struct ThroughDown {
  std::optional<MutableView> of_pre_activation{};
  std::optional<MutableView> activation{};  // Computed again, and times any row_weights.
  std::optional<MutableView> of_gate_up_bias{};
  std::optional<MutableView> of_row_weights{};  // The sums of p times the activation.
  std::optional<View> row_weights{};            // Read. They multiply each row's output.
};

// The views are relocatable.
struct FeedForward {
  FeedForward(Call& call, const View& given_x, const Operand& given_gate_up, const Operand& given_down,
              const MlpOptions& given_options);

  // Checks the arguments against each other. Which formats go with which x is left to the multiplies.
  void check(bool has_experts) const;

  // The rest holds once check() has passed.
  void check_gradients(const View& out_gradient, const MlpGradients& wanted) const;
  [[nodiscard]] std::int64_t width() const { return down.shape()[down.shape().size() - 1]; }
  [[nodiscard]] std::int64_t first_width() const { return gate_up.shape()[gate_up.shape().size() - 2]; }

  // Replaces both weights by their FP8 roundings, if that pays for so many rows to each matrix.
  void requantize_weights(Builder& builder, std::int64_t rows);

  // Whether the inputs of both multiplies are rounded to 8 bits.
  [[nodiscard]] bool rounds_inputs(const Builder& builder) const;

  // For the multiply by gate_up. `arrays` is the activation, or else its data and its scales.
  [[nodiscard]] Options first_options(std::vector<MutableView> arrays,
                                      const std::optional<MutableView>& pre_activation) const;

  // At least one result is wanted.
  [[nodiscard]] Stores through_down(const View& pre_activation, const ThroughDown& wanted) const;

  View x;
  Operand gate_up;
  Operand down;
  MlpOptions options;  // The reduction is always set.
};

// Whether this multiply by gate_up is to quantise the activation itself. If not, the activation waits in x's
// dtype, which halves the traffic of the runtime's float32 staging. The bits of the two ways differ, so
// batch_invariant keeps to the second.
[[nodiscard]] bool quantizes_in_epilogue(const Builder& builder, const Description& multiply);

}  // namespace tilemul::layers
