// The forward pass of a mixture of experts: a sort, two grouped multiplies, and a weighted sum.
#include "epilogue/presets.hpp"
#include "layers/experts.hpp"
#include "layers/quantized_input.hpp"
#include "layers/routing_steps.hpp"

namespace tilemul {
namespace layers {
namespace {

// Every chunk reads all the weights again, so the chunks are as few as these limits allow, and equal.
std::int64_t chunk_tokens(const Experts& experts) {
  constexpr std::int64_t most_bytes = std::int64_t{1} << 30;
  constexpr std::int64_t most_rows = 1 << 19;
  const std::int64_t row_bytes = (experts.x.shape[1] + experts.width()) * size_bytes(experts.x.dtype);
  const std::int64_t rows = std::min(most_bytes / row_bytes, most_rows);
  const std::int64_t tokens = experts.x.shape[0];
  return divide_up(tokens, divide_up(tokens, std::max<std::int64_t>(rows / experts.ids.shape[1], 1)));
}

class Forward {
 public:
  Forward(Builder& builder, const Experts& experts, const std::optional<MutableView>& pre_activation,
          std::int64_t tokens)
      : builder_(builder),
        experts_(experts),
        options_(experts.options),
        pre_activation_(pre_activation),
        choices_(builder, tokens, experts.ids.shape[1], experts.count()),
        outputs_(builder.buffer(experts.x.dtype, {tokens * experts.ids.shape[1], experts.x.shape[1]})) {
    const std::int64_t rows = outputs_.shape[0];
    if (options_.quantize_input) {
      quantized_x_.emplace(builder, "gate_up", experts.gate_up, tokens, experts.x.shape[1]);
      quantized_activation_.emplace(builder, "down", experts.down, rows, experts.width());
    } else {
      activation_ = builder.buffer(experts.x.dtype, {rows, experts.width()});
    }
  }

  void add_chunk(std::int64_t first, std::int64_t tokens, const MutableView& out) {
    const auto part = [=](const auto& view) { return slice(view, 0, first, tokens); };
    choices_.select(part(experts_.ids), part(experts_.weights), first);
    const std::int64_t rows = choices_.row_count();
    Operand input = part(experts_.x);
    std::optional<Operand> activation;
    std::vector<MutableView> results;
    if (quantized_x_ && quantized_activation_) {
      const QuantizedInput x = quantized_x_->first_rows(tokens);
      builder_.quantize(part(experts_.x), QuantizedInput::block, x.data, x.scale);
      input = x.operand();
      const QuantizedInput quantized = quantized_activation_->first_rows(rows);
      results = {quantized.data, quantized.scale};
      activation = quantized.operand();
    } else {
      results = {slice(activation_.value(), 0, 0, rows)};
      activation = results[0];
    }
    if (pre_activation_) results.push_back(*pre_activation_);

    const MutableView outputs = slice(outputs_, 0, 0, rows);
    const Groups gathering = choices_.gathering_groups();
    const Groups groups = choices_.groups();
    const std::array multiplies{
        builder_.plan("gate_up", input, experts_.gate_up.transposed(), &gathering, results[0],
                      first_options(results), true),
        builder_.plan("down", *activation, experts_.down.transposed(), &groups, outputs,
                      {.bias = options_.down_bias, .reduction = options_.reduction}, true)};
    choices_.sort(multiplies);
    builder_.add(multiplies[0], choices_.strips(0));
    builder_.add(multiplies[1], choices_.strips(1));
    choices_.combine(outputs, part(out), true);
  }

 private:
  [[nodiscard]] Options first_options(const std::vector<MutableView>& arrays) const {
    const std::optional<View>& bias = options_.gate_up_bias;
    if (arrays.size() == 1) {
      return {.bias = bias,
              .activation = options_.activation,
              .gate_layout = options_.gate_layout,
              .reduction = options_.reduction};
    }
    Expression before = Expression::accumulator();
    if (bias) before = before + Expression::argument(0);
    const Expression after = activate(options_.activation, before, options_.gate_layout);
    Results results{options_.quantize_input ? ops::quantize(after, arrays[0].dtype, QuantizedInput::block)
                                            : EpilogueResult(after)};
    if (pre_activation_) results.emplace_back(before);
    return {
        .reduction = options_.reduction,
        .epilogue = bias ? Epilogue(results, {"gate_up_bias"})(with_axis(*bias, 1)) : Epilogue(results, {})(),
        .results = {arrays.begin() + 1, arrays.end()}};
  }

  Builder& builder_;
  const Experts& experts_;
  const MoeOptions& options_;
  const std::optional<MutableView>& pre_activation_;
  SortedChoices choices_;
  MutableView outputs_;
  std::optional<MutableView> activation_;
  std::optional<QuantizedInput> quantized_x_;
  std::optional<QuantizedInput> quantized_activation_;
};

void build(Builder& builder, const Experts& experts, const MutableView& out,
           const std::optional<MutableView>& pre_activation) {
  experts.check(builder);
  require_floats("out", out, experts.x.shape);
  if (pre_activation) experts.check_pre_activation(*pre_activation);
  if (is_empty(experts.ids) || is_empty(out)) return builder.fill(out, 0);

  const std::int64_t tokens = experts.x.shape[0];
  const std::int64_t chunk = pre_activation ? tokens : chunk_tokens(experts);
  Forward forward(builder, experts, pre_activation, chunk);
  for (std::int64_t first = 0; first < tokens; first += chunk)
    forward.add_chunk(first, std::min(chunk, tokens - first), out);
}

}  // namespace
}  // namespace layers

void moe(const View& x, const Operand& gate_up, const Operand& down, const View& ids, const View& weights,
         const MutableView& out, const MoeOptions& options, const std::optional<MutableView>& pre_activation,
         Stream stream) {
  layers::Call call("moe", {x.device, "x"}, stream);
  const layers::Experts experts(call, x, gate_up, down, ids, weights, options);
  const MutableView own_out = call.output("out", out);
  const std::optional<MutableView> kept = call.output("pre_activation", pre_activation);
  call.run([&](layers::Builder& builder) { layers::build(builder, experts, own_out, kept); });
}

}  // namespace tilemul
