// A mixture-of-experts layer: choosing each token's experts, running them, and the gradients.
//
// T counts the tokens and E the experts. A token has H values, and an expert's activation has I. All arrays
// of a call are on one device, and may have any strides. A result may not share memory with another array of
// the call. On a GPU nothing here waits for the device, and a captured graph serves any routing.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tilemul/operand.hpp"
#include "tilemul/options.hpp"

namespace tilemul {

inline constexpr std::int64_t max_experts = 4096;

// How a token's logits become its experts' scores.
enum class Scoring : std::uint8_t { softmax, sigmoid };

[[nodiscard]] std::string_view name(Scoring scoring);
[[nodiscard]] Scoring parse_scoring(std::string_view text);

// The defaults are Mixtral's, Qwen3's and gpt-oss's: normalised softmax scores equal a softmax of the chosen
// logits. DeepSeek-V3 has {.scoring = sigmoid, .bias = b, .groups = 8, .top_groups = 4, .scale = 2.5}.
struct RouteOptions {
  Scoring scoring = Scoring::softmax;
  bool normalize = true;       // Divides a token's weights by their sum. If that is 0, they stay 0.
  std::optional<View> bias{};  // [E]. Added to the scores that choose, but not to the weights.
  // The experts form `groups` equal runs, and a token chooses only from its best `top_groups` of them.
  std::int64_t groups = 1;
  std::int64_t top_groups = 1;
  // A group's score is the sum of this many of its best biased scores: 2, or 1 as in DeepSeek-V2.
  std::int64_t group_top_k = 2;
  double scale = 1;  // Multiplies the weights last.
};

// Chooses top_k different experts for each token, best first. `logits` is [T, E], and `ids` and `weights` are
// [T, top_k]. `ids` is int32 or int64. The other arrays are float32, float16 or bfloat16, and the arithmetic
// is in float32.
//
// Without a bias, experts are compared by their logits. Ties go to the lower index, among groups too. A NaN
// ranks below minus infinity, so the ids are valid whatever the logits hold. Under softmax, a NaN makes all
// of its token's weights NaN.
void route(const View& logits, const MutableView& ids, const MutableView& weights,
           const RouteOptions& options = {}, Stream stream = {});

// Dense weights [E, N, K] as `fp8_training` multiplies them. Round them again whenever they change. A GPU is
// fastest where each array is contiguous.
template <class Array>
struct RoundedWeights {
  Array data;        // float8_e4m3fn [E, N, K].
  Array transposed;  // float8_e4m3fn [E, K, N]: the same elements.
  Array scale;       // float32 [E, ceil(N / 128), ceil(K / 128)].
};

// Reads w once. `data` and `scale` get the bits that quantize() gives in blocks of (128, 128).
void round_weights(const View& w, const RoundedWeights<MutableView>& out, Stream stream = {});

// Expert e is  activation(x @ gate_up[e].T + gate_up_bias[e]) @ down[e].T + down_bias[e].
struct MoeOptions {
  Activation activation = Activation::swiglu;  // If it is not gated, read I for 2I below.
  GateLayout gate_layout = GateLayout::halves;
  std::optional<View> gate_up_bias{};  // [E, 2I].
  std::optional<View> down_bias{};     // [E, H].
  // Rounds each multiply's input to 8 bits, with a scale for each 128 values of a row: to int8 for int8
  // weights, and to float8_e4m3fn for FP8 weights. The CPU also takes a Packed of int4 or mxfp4, with int8.
  // An NVIDIA GPU takes any of 4 bits, and multiplies it in FP8 where that is faster. Others are refused.
  bool quantize_input = false;
  // Under batch_invariant, a token's bits do not depend on the other tokens. Unset: the settings decide.
  std::optional<Reduction> reduction{};
  // Multiplies dense weights in float8_e4m3fn, in both passes. A weight has a scale for each 128 x 128 block,
  // and a multiply's input for each 128 values of a row. In a weight's gradient, a block has up to 128 rows
  // of one expert, by one column of a gradient or by 128 columns of x or of the activation.
  bool fp8_training = false;
  // Under fp8_training: what round_weights() made of each, which is then read in its place. Without these,
  // each pass rounds the weights for itself.
  std::optional<RoundedWeights<View>> rounded_gate_up{};
  std::optional<RoundedWeights<View>> rounded_down{};
};

// out[t] is the sum over j, in that order and in float32, of weights[t, j] times expert ids[t, j] of x[t].
//
//   x, out    [T, H]       float32, float16 or bfloat16. Activations and experts' outputs have x's dtype.
//   gate_up   [E, 2I, H]   in any format that linear() takes with x, as is
//   down      [E, H, I]
//   ids       [T, top_k]   int32 or int64. A token may name an expert twice.
//   weights   [T, top_k]   float32, float16 or bfloat16
//
// An id of -1 is skipped, and its weight is not used. Any other id outside the experts is an error. The CPU
// raises it at once, as does a GPU under the setting `check_indices`. Otherwise a GPU makes that token's row
// of `out` NaN, and on an NVIDIA GPU a later call raises the error.
//
// For training, give `pre_activation`, and pass it to moe_backward() with the same arguments. Without it,
// long inputs run in chunks of tokens, which bounds the scratch memory.
void moe(const View& x, const Operand& gate_up, const Operand& down, const View& ids, const View& weights,
         const MutableView& out, const MoeOptions& options = {},
         const std::optional<MutableView>& pre_activation = {}, Stream stream = {});

// [T * top_k, 2I], from the shapes of those two arguments. The array has x's dtype. Its rows are sorted by
// expert, and then by t and j. The last rows, one for each skipped id, hold nothing in particular.
[[nodiscard]] Axes pre_activation_shape(const Axes& gate_up, const Axes& ids);

// The gradients that are wanted. Each has its argument's shape, and is overwritten. Those of the biases are
// float32, and the others are float32, float16 or bfloat16. A skipped id's weight gets 0.
struct MoeGradients {
  std::optional<MutableView> x{};
  std::optional<MutableView> gate_up{};  // Weights that are not dense are constants, and have none.
  std::optional<MutableView> down{};
  std::optional<MutableView> weights{};
  std::optional<MutableView> gate_up_bias{};
  std::optional<MutableView> down_bias{};
  // For a later call's MoeSaved. The first has the pre-activation's shape and dtype. The second is that one
  // as `fp8_training` multiplies it: contiguous uint8 of rounded_gradient_shape(), aligned to 16 bytes.
  std::optional<MutableView> pre_activation_gradient{};
  std::optional<MutableView> rounded_gradient{};
};

// One axis, from the shapes of those two arguments.
[[nodiscard]] Axes rounded_gradient_shape(const Axes& gate_up, const Axes& ids);

// What a call starts from. Give one of these.
struct MoeSaved {
  std::optional<View> pre_activation{};           // Enough for anything.
  std::optional<View> pre_activation_gradient{};  // For x, gate_up and rounded_gradient.
  std::optional<View> rounded_gradient{};         // For gate_up.
};

// `out_gradient` has x's shape and dtype. No multiply of the forward pass is repeated. Roundings count
// as the identity, and nothing is quantised here except under `fp8_training`.
//
// One call can make every gradient. Several give the same bits in less memory, if each one's results are
// allocated just before it, and what it started from is freed just after. These take the least:
//
//   usually        1. pre_activation_gradient, and all but gate_up          2. gate_up
//   fp8_training   1. pre_activation_gradient, and all but x and gate_up    2. x and rounded_gradient
//                  3. gate_up
void moe_backward(const View& out_gradient, const View& x, const Operand& gate_up, const Operand& down,
                  const View& ids, const View& weights, const MoeSaved& saved, const MoeGradients& gradients,
                  const MoeOptions& options = {}, Stream stream = {});

}  // namespace tilemul
