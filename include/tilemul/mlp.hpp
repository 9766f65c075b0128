// A transformer's feed-forward layer, and its gradients.
//
// T counts the tokens. A token has H values, and its activation has I. All arrays of a call are on one
// device, and may have any strides. A result may not share memory with another array of the call. On a GPU
// nothing here waits for the device.
#pragma once

#include <optional>

#include "tilemul/operand.hpp"
#include "tilemul/options.hpp"

namespace tilemul {

// The layer is  activation(x @ gate_up.T + gate_up_bias) @ down.T + down_bias.
struct MlpOptions {
  Activation activation = Activation::swiglu;  // If it is not gated, read I for 2I everywhere.
  GateLayout gate_layout = GateLayout::halves;
  std::optional<View> gate_up_bias{};  // [2I].
  std::optional<View> down_bias{};     // [H].
  // Rounds each multiply's input to 8 bits, with a scale for each 128 values of a row: to int8 for int8
  // weights, and to float8_e4m3fn for FP8 weights. The CPU also takes a Packed of int4 or mxfp4, with int8.
  // An NVIDIA GPU takes any of 4 bits, and multiplies it in FP8 where that is faster. Others are refused.
  bool quantize_input = false;
  // Under batch_invariant, a token's bits do not depend on the other tokens. Unset: the settings decide.
  std::optional<Reduction> reduction{};
};

//   x, out    [T, H]    float32, float16 or bfloat16. The activation has x's dtype.
//   gate_up   [2I, H]   in any format that linear() takes with x, as is
//   down      [H, I]
//
// For training, give `pre_activation`, which is [T, 2I] in x's dtype, and pass it to mlp_backward() with the
// same arguments. Long inputs run in chunks of tokens, which bounds the scratch memory.
void mlp(const View& x, const Operand& gate_up, const Operand& down, const MutableView& out,
         const MlpOptions& options = {}, const std::optional<MutableView>& pre_activation = {},
         Stream stream = {});

// The gradients that are wanted. Each has its argument's shape, and is overwritten. Those of the biases are
// float32, and the others are float32, float16 or bfloat16.
struct MlpGradients {
  std::optional<MutableView> x{};
  std::optional<MutableView> gate_up{};  // Weights that are not dense are constants, and have none.
  std::optional<MutableView> down{};
  std::optional<MutableView> gate_up_bias{};
  std::optional<MutableView> down_bias{};
  // For a later call's MlpSaved. They have x's dtype.
  std::optional<MutableView> pre_activation_gradient{};  // [T, 2I].
  std::optional<MutableView> activation{};               // [T, I].
};

// What a call starts from: the pre-activation, or else what an earlier call made of it.
struct MlpSaved {
  std::optional<View> pre_activation{};           // Enough for anything.
  std::optional<View> pre_activation_gradient{};  // For x and gate_up.
  std::optional<View> activation{};               // For down.
};

// `out_gradient` has x's shape and dtype. No multiply of the forward pass is repeated. The rounding of
// `quantize_input` counts as the identity, and nothing is quantised here.
//
// One call can make every gradient. Two give the same bits in less memory: first ask for the last two members
// of MlpGradients and for gate_up_bias, then free the pre-activation, and only then allocate the others.
void mlp_backward(const View& out_gradient, const View& x, const Operand& gate_up, const Operand& down,
                  const MlpSaved& saved, const MlpGradients& gradients, const MlpOptions& options = {},
                  Stream stream = {});

}  // namespace tilemul
