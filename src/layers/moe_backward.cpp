// The backward pass of a mixture of experts, by SonicMoE's algebra. For one row with weight w, pre-activation
// z and activation a, whose token has the gradient dy, let p = dy @ down. Then
//
//   dw = <p, a> + <dy, down_bias>      dz = w * p * a'(z)        dx = the token's sum of dz @ gate_up
//   d down = the sum of dy.T @ (w * a)                           d gate_up = the sum of dz.T @ x
//
// So the experts' outputs are not needed, and p never leaves the multiply that makes it. The sort is
// repeated, since it is stable and this pass needs strips of its own.
#include "layers/experts.hpp"
#include "layers/routing_steps.hpp"

namespace tilemul {
namespace layers {
namespace {

class Backward {
 public:
  Backward(Builder& builder, const Experts& experts, const View& out_gradient, const MoeGradients& wanted)
      : builder_(builder),
        experts_(experts),
        out_gradient_(out_gradient),
        wanted_(wanted),
        options_{.reduction = experts.options.reduction},
        choices_(builder, experts.x.shape[0], experts.ids.shape[1], experts.count(), experts.x.dtype),
        copies_out_gradient_(wanted.down || wanted.down_bias),
        sorted_(rows_if(copies_out_gradient_ || wanted.x || wanted.gate_up, experts.x.shape[1])),
        of_pre_activation_(rows_if(wanted.x || wanted.gate_up, experts.gate_up.shape()[1])),
        weighted_activation_(rows_if(wanted.down.has_value(), experts.width())),
        of_row_weights_(builder.buffer(DType::float32, {rows()})) {
    choices_.select(experts.ids, experts.weights);
  }

  void add_steps(const View& pre_activation) {
    const Groups groups = choices_.groups();
    std::vector<NestedMultiply> multiplies;
    if (wanted_.x || wanted_.gate_up || wanted_.down || wanted_.weights || wanted_.gate_up_bias)
      multiplies.push_back(plan_through_down(pre_activation));
    if (wanted_.x)
      multiplies.push_back(
          builder_.plan("gate_up", of_pre_activation_, experts_.gate_up, &groups, sorted_, options_, true));
    choices_.sort(multiplies);

    // sorted_ holds dy, then dx before it is summed, and then x.
    if (copies_out_gradient_) choices_.gather(out_gradient_, sorted_);
    if (!multiplies.empty()) builder_.add(multiplies[0], choices_.strips(0));
    if (wanted_.weights)
      choices_.add_weights_gradient(of_row_weights_, out_gradient_, experts_.options.down_bias,
                                    *wanted_.weights);
    if (wanted_.down)
      builder_.grouped_matmul("the activation", sorted_.transposed(), weighted_activation_, groups,
                              *wanted_.down, options_);
    if (wanted_.down_bias) {
      builder_.grouped_matmul("out_gradient", with_axis(choices_.narrow_weights(), 0), sorted_, groups,
                              with_axis(*wanted_.down_bias, 1), options_);
    }
    if (wanted_.x) {
      builder_.add(multiplies[1], choices_.strips(1));
      choices_.combine(sorted_, *wanted_.x, false);
    }
    if (wanted_.gate_up) {
      choices_.gather(experts_.x, sorted_);
      builder_.grouped_matmul("x", of_pre_activation_.transposed(), sorted_, groups, *wanted_.gate_up,
                              options_);
    }
  }

 private:
  [[nodiscard]] std::int64_t rows() const { return experts_.ids.shape[0] * experts_.ids.shape[1]; }

  [[nodiscard]] MutableView rows_if(bool is_needed, std::int64_t columns) const {
    return builder_.buffer(experts_.x.dtype, {is_needed ? rows() : 0, columns});
  }

  // Where dy has a sorted copy anyway, TMA loads that. Otherwise its rows are gathered in the loads.
  [[nodiscard]] NestedMultiply plan_through_down(const View& pre_activation) const {
    ThroughDown stored{.of_gate_up_bias = wanted_.gate_up_bias, .row_weights = choices_.row_weights()};
    if (wanted_.x || wanted_.gate_up) stored.of_pre_activation = of_pre_activation_;
    if (wanted_.down) stored.activation = weighted_activation_;
    if (wanted_.weights) stored.of_row_weights = of_row_weights_;
    const Stores stores = experts_.through_down(pre_activation, stored);
    const Groups groups = copies_out_gradient_ ? choices_.groups() : choices_.gathering_groups();
    return builder_.plan("down", copies_out_gradient_ ? View(sorted_) : out_gradient_, experts_.down, &groups,
                         stores.out, stores.options, true);
  }

  Builder& builder_;
  const Experts& experts_;
  const View& out_gradient_;
  const MoeGradients& wanted_;
  Options options_;
  SortedChoices choices_;
  bool copies_out_gradient_;
  MutableView sorted_;
  MutableView of_pre_activation_;
  MutableView weighted_activation_;
  MutableView of_row_weights_;
};

void build(Builder& builder, const Experts& experts, const View& out_gradient, const View& pre_activation,
           const MoeGradients& wanted) {
  experts.check(builder);
  experts.check_pre_activation(pre_activation);
  experts.check_gradients(out_gradient,
                          {wanted.x, wanted.gate_up, wanted.down, wanted.gate_up_bias, wanted.down_bias});
  if (wanted.weights) require_floats("gradients.weights", *wanted.weights, experts.ids.shape);

  if (!is_empty(experts.ids) && !is_empty(experts.x))
    return Backward(builder, experts, out_gradient, wanted).add_steps(pre_activation);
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
