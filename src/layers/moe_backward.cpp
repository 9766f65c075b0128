// The backward pass of a mixture of experts, by SonicMoE's algebra. For one row with weight w, pre-activation
// z and activation a, whose token has the gradient dy, let p = dy @ down. Then
//
//   dw = <p, a> + <dy, down_bias>      dz = w * p * a'(z)        dx = the token's sum of dz @ gate_up
//   d down = the sum of dy.T @ (w * a)                           d gate_up = the sum of dz.T @ x
//
// So the experts' outputs are not needed, and p never leaves the multiply that makes it. The sort is
// repeated, since it is stable and this pass needs strips of its own.
#include "layers/experts.hpp"
#include "layers/padded_rows.hpp"

namespace tilemul {
namespace layers {
namespace {

// Gathering along K slows a multiply by about a tenth, while a sorted copy of x or dy takes the same time at
// any width. On Hopper the two were level at a width of 768, and copies won at 2048.
constexpr std::int64_t least_width_for_copies = 1024;

class Backward {
 public:
  Backward(Builder& builder, const Experts& experts, const View& out_gradient, const MoeGradients& wanted)
      : builder_(builder),
        experts_(experts),
        out_gradient_(out_gradient),
        wanted_(wanted),
        options_{.reduction = experts.options.reduction},
        choices_(builder, experts.x.shape[0], experts.ids.shape[1], experts.count(), experts.x.dtype),
        copies_(experts.width() >= least_width_for_copies && !experts.fp8_training && wanted.down &&
                wanted.gate_up),
        sorted_(rows_if(copies_ || wanted.x, experts.x.shape[1])),
        of_pre_activation_(rows_if(wanted.x || wanted.gate_up, experts.gate_up.shape()[1])),
        weighted_activation_(room_for_activation()),
        of_row_weights_(builder.buffer(DType::float32, {rows()})) {
    choices_.select(experts.ids, experts.weights);
    if (!experts.fp8_training) return;
    rounded_out_gradient_.emplace(builder, "down", experts.down, experts.x.shape[0], experts.x.shape[1]);
    if (wanted.x)
      rounded_of_pre_activation_.emplace(builder, "gate_up", experts.gate_up, rows(),
                                         of_pre_activation_.shape[1]);
  }

  void add_steps(const View& pre_activation) {
    std::vector<NestedMultiply> multiplies;
    if (wanted_.x || wanted_.gate_up || wanted_.down || wanted_.weights || wanted_.gate_up_bias)
      multiplies.push_back(plan_through_down(pre_activation));
    if (wanted_.x) {
      const Groups groups = choices_.groups();
      multiplies.push_back(builder_.plan("gate_up", as_input(of_pre_activation_, rounded_of_pre_activation_),
                                         experts_.gate_up, &groups, sorted_, options_, true));
    }
    if (rounded_out_gradient_) {
      choices_.sort(multiplies, out_gradient_, *rounded_out_gradient_);
    } else {
      choices_.sort(multiplies);
    }

    if (copies_) choices_.gather(out_gradient_, sorted_);
    if (!multiplies.empty()) builder_.add(multiplies[0], choices_.strips(0));
    if (wanted_.weights)
      choices_.add_weights_gradient(of_row_weights_, out_gradient_, experts_.options.down_bias,
                                    *wanted_.weights);
    if (experts_.fp8_training) {
      add_matrix_gradients_in_fp8();
    } else if (copies_) {
      builder_.grouped_matmul("the activation", sorted_.transposed(), weighted_activation_, choices_.groups(),
                              *wanted_.down, options_);
      choices_.gather(experts_.x, sorted_);
      builder_.grouped_matmul("x", of_pre_activation_.transposed(), sorted_, choices_.groups(),
                              *wanted_.gate_up, options_);
    } else {
      if (wanted_.down)
        sum_over_rows("out_gradient", weighted_activation_, out_gradient_, wanted_.down->transposed());
      if (wanted_.gate_up) sum_over_rows("x", of_pre_activation_, experts_.x, *wanted_.gate_up);
    }
    if (wanted_.down_bias) {
      sum_over_rows("out_gradient", with_axis(choices_.narrow_weights(), 1), out_gradient_,
                    with_axis(*wanted_.down_bias, 1));
    }
    if (wanted_.x) {
      builder_.add(multiplies[1], choices_.strips(1));
      choices_.combine(sorted_, *wanted_.x, false);
    }
  }

 private:
  [[nodiscard]] std::int64_t rows() const { return experts_.ids.shape[0] * experts_.ids.shape[1]; }

  [[nodiscard]] MutableView rows_if(bool is_needed, std::int64_t columns) const {
    return builder_.buffer(experts_.x.dtype, {is_needed ? rows() : 0, columns});
  }

  // Its last reader comes before the multiply that writes the rows of dx.
  [[nodiscard]] MutableView room_for_activation() const {
    const bool shares = wanted_.down && wanted_.x && !copies_ && experts_.width() <= sorted_.shape[1];
    return shares ? slice(sorted_, 1, 0, experts_.width())
                  : rows_if(wanted_.down.has_value(), experts_.width());
  }

  [[nodiscard]] static Operand as_input(const View& values, const std::optional<QuantizedInput>& rounded) {
    return rounded ? Operand(rounded->operand()) : Operand(values);
  }

  // out[e] = sorted[e's rows].T @ tokens[their tokens], which are gathered in the loads.
  void sum_over_rows(const char* what, const View& sorted, const View& tokens, const MutableView& out) const {
    builder_.grouped_matmul(what, sorted.transposed(), tokens, choices_.gathering_groups(), out, options_);
  }

  // The pass that transposes dz also rounds its rows, for dx.
  void add_matrix_gradients_in_fp8() const {
    if (!wanted_.down && !wanted_.gate_up && !wanted_.x) return;
    PaddedRows padded(builder_, choices_, experts_.count());
    const QuantizedInput* const by_rows = rounded_of_pre_activation_ ? &*rounded_of_pre_activation_ : nullptr;
    if (wanted_.down)
      padded.multiply("the activation", {out_gradient_, true}, {weighted_activation_}, *wanted_.down,
                      options_);
    if (wanted_.gate_up) {
      padded.multiply("x", {of_pre_activation_}, {experts_.x, true}, *wanted_.gate_up, options_, by_rows);
    } else if (by_rows != nullptr) {
      padded.round(of_pre_activation_, *by_rows);
    }
  }

  [[nodiscard]] NestedMultiply plan_through_down(const View& pre_activation) const {
    ThroughDown stored{.of_gate_up_bias = wanted_.gate_up_bias, .row_weights = choices_.row_weights()};
    if (wanted_.x || wanted_.gate_up) stored.of_pre_activation = of_pre_activation_;
    if (wanted_.down) stored.activation = weighted_activation_;
    if (wanted_.weights) stored.of_row_weights = of_row_weights_;
    const Stores stores = experts_.through_down(pre_activation, stored);
    const Groups groups = copies_ ? choices_.groups() : choices_.gathering_groups();
    return builder_.plan("down", as_input(copies_ ? View(sorted_) : out_gradient_, rounded_out_gradient_),
                         experts_.down, &groups, stores.out, stores.options, true);
  }

  Builder& builder_;
  const Experts& experts_;
  const View& out_gradient_;
  const MoeGradients& wanted_;
  Options options_;
  SortedChoices choices_;
  bool copies_;
  MutableView sorted_;  // Any copies of dy and then x, and last the rows of dx.
  MutableView of_pre_activation_;
  MutableView weighted_activation_;
  MutableView of_row_weights_;
  std::optional<QuantizedInput> rounded_out_gradient_;
  std::optional<QuantizedInput> rounded_of_pre_activation_;
};

void build(Builder& builder, const Experts& experts, const View& out_gradient, const View& pre_activation,
           const MoeGradients& wanted) {
  experts.check(builder);
  experts.check_pre_activation(pre_activation);
  experts.check_gradients(out_gradient,
                          {wanted.x, wanted.gate_up, wanted.down, wanted.gate_up_bias, wanted.down_bias});
  if (wanted.weights) require_floats("gradients.weights", *wanted.weights, experts.ids.shape);

  if (!is_empty(experts.ids) && !is_empty(experts.x)) {
    const Experts multiplied = experts.as_multiplied(builder, Direction::backward);
    return Backward(builder, multiplied, out_gradient, wanted).add_steps(pre_activation);
  }
  for (const auto& gradient :
       {wanted.x, wanted.gate_up, wanted.down, wanted.weights, wanted.gate_up_bias, wanted.down_bias}) {
    if (gradient) builder.fill(*gradient, 0);
  }
}

}  // namespace
}  // namespace layers

void moe_backward(const View& out_gradient, const View& x, const Operand& gate_up, const Operand& down,
                  const View& ids, const View& weights, const View& pre_activation,
                  const MoeGradients& gradients, const MoeOptions& options, Stream stream) {
  layers::Call call("moe_backward", {x.device, "x"}, stream);
  const layers::Experts experts(call, x, gate_up, down, ids, weights, options);
  const View own_gradient = call.input("out_gradient", out_gradient);
  const View kept = call.input("pre_activation", pre_activation);
  const MoeGradients wanted{call.output("gradients.x", gradients.x),
                            call.output("gradients.gate_up", gradients.gate_up),
                            call.output("gradients.down", gradients.down),
                            call.output("gradients.weights", gradients.weights),
                            call.output("gradients.gate_up_bias", gradients.gate_up_bias),
                            call.output("gradients.down_bias", gradients.down_bias)};
  call.run([&](layers::Builder& builder) { layers::build(builder, experts, own_gradient, kept, wanted); });
}

}  // namespace tilemul
