// The backward pass of a mixture of experts, by SonicMoE's algebra. For one row with weight w, pre-activation
// z and activation a, whose token has the gradient dy, let p = dy @ down. Then
//
//   dw = <p, a> + <dy, down_bias>      dz = w * p * a'(z)        dx = the token's sum of dz @ gate_up
//   d down = the sum of dy.T @ (w * a)                           d gate_up = the sum of dz.T @ x
//
// So the experts' outputs are not needed, and p never leaves the multiply that makes it. The sort is
// repeated, since it is stable and this pass needs strips of its own.
#include "epilogue/presets.hpp"
#include "layers/activation_gradient.hpp"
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
    const MoeOptions& layer = experts_.options;
    const Expression p = Expression::accumulator();
    // A program may have only the arguments that it reads.
    std::vector<std::string> names;
    std::vector<Scalar> arguments;
    const auto argument_if = [&](bool is_read, const char* name, const View& view) {
      if (!is_read) return Expression(0);
      names.emplace_back(name);
      arguments.emplace_back(view);
      return Expression::argument(arguments.size() - 1);
    };
    const Expression z = argument_if(layer.activation != Activation::none || wanted_.down || wanted_.weights,
                                     "pre_activation", pre_activation);
    const Expression w = argument_if(wanted_.x || wanted_.gate_up || wanted_.gate_up_bias || wanted_.down,
                                     "weights", with_axis(choices_.row_weights(), 1));
    const Expression a = activate(layer.activation, z, layer.gate_layout);
    const Expression dz = activation_gradient(layer.activation, z, layer.gate_layout, p * w);

    Results results;
    std::vector<MutableView> arrays;
    const auto store = [&](const EpilogueResult& result, const MutableView& array) {
      results.push_back(result);
      arrays.push_back(array);
    };
    if (wanted_.x || wanted_.gate_up) store(dz, of_pre_activation_);
    if (wanted_.down) store(a * w, weighted_activation_);
    if (wanted_.gate_up_bias) store(ops::sum(dz, -2), *wanted_.gate_up_bias);
    if (wanted_.weights) store(ops::sum(p * a, -1), of_row_weights_);

    Options options = options_;
    options.epilogue = {Epilogue(results, names).program(), arguments};
    options.results.assign(arrays.begin() + 1, arrays.end());
    const Groups groups = copies_out_gradient_ ? choices_.groups() : choices_.gathering_groups();
    return builder_.plan("down", copies_out_gradient_ ? View(sorted_) : out_gradient_, experts_.down, &groups,
                         arrays[0], options, true);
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

void check_weight_gradient(const char* subject, const std::optional<MutableView>& gradient,
                           const Operand& weights) {
  if (!gradient) return;
  if (!std::holds_alternative<View>(weights)) {
    fail(ErrorCode::invalid_argument, "gradients.", subject, " is given, but ", subject,
         " is not dense, and so is a constant; leave its gradient out");
  }
  require_floats({"gradients", subject}, *gradient, weights.shape());
}

void check_bias_gradient(const char* subject, const std::optional<MutableView>& gradient,
                         const std::optional<View>& bias) {
  if (!gradient) return;
  if (!bias)
    fail(ErrorCode::invalid_argument, "gradients.", subject, " is given, but there is no ", subject,
         "; leave it out");
  require_dtype({"gradients", subject}, gradient->dtype, {DType::float32});
  require_floats({"gradients", subject}, *gradient, bias->shape);
}

void build(Builder& builder, const Experts& experts, const View& out_gradient, const View& pre_activation,
           const MoeGradients& wanted) {
  experts.check(builder);
  experts.check_pre_activation(pre_activation);
  require_dtype("out_gradient", out_gradient.dtype, {experts.x.dtype});
  require_floats("out_gradient", out_gradient, experts.x.shape);
  if (wanted.x) require_floats("gradients.x", *wanted.x, experts.x.shape);
  if (wanted.weights) require_floats("gradients.weights", *wanted.weights, experts.ids.shape);
  check_weight_gradient("gate_up", wanted.gate_up, experts.gate_up);
  check_weight_gradient("down", wanted.down, experts.down);
  check_bias_gradient("gate_up_bias", wanted.gate_up_bias, experts.options.gate_up_bias);
  check_bias_gradient("down_bias", wanted.down_bias, experts.options.down_bias);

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
