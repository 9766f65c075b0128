// The forward pass of a mixture of experts: a sort, two grouped multiplies, and a weighted sum.
#include "layers/experts.hpp"
#include "layers/quantized_input.hpp"
#include "layers/sorted_tokens.hpp"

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
    if (!experts.rounds_inputs(builder)) return;
    quantized_.emplace(Quantized{{builder, "gate_up", experts.gate_up, tokens, experts.x.shape[1]},
                                 {builder, "down", experts.down, outputs_.shape[0], experts.width()}});
  }

  void add_chunk(std::int64_t first, std::int64_t tokens, const MutableView& out) {
    const auto part = [=](const auto& view) { return slice(view, 0, first, tokens); };
    choices_.select(part(experts_.ids), part(experts_.weights), first);
    const MutableView outputs = slice(outputs_, 0, 0, choices_.row_count());
    if (quantized_) {
      add_quantized(part(experts_.x), quantized_->x.first_rows(tokens),
                    quantized_->activation.first_rows(choices_.row_count()), outputs);
    } else {
      const SortedTokens x = sorted(part(experts_.x), outputs);
      const std::array multiplies{plan_first(x, {activation()}), plan_second(activation(), outputs)};
      choices_.sort(multiplies);
      x.add_steps();
      builder_.add(multiplies[0], choices_.strips(0));
      builder_.add(multiplies[1], choices_.strips(1));
    }
    choices_.combine(outputs, part(out), true);
  }

 private:
  struct Quantized {
    QuantizedInput x;
    QuantizedInput activation;
  };

  void add_quantized(const View& tokens, const QuantizedInput& x, const QuantizedInput& rounded,
                     const MutableView& outputs) {
    const std::vector<MutableView> fused{rounded.data, rounded.scale};
    const SortedTokens rows = sorted(x.operand(), outputs);
    const bool is_fused =
        quantizes_in_epilogue(builder_, describe(rows.operand(), experts_.gate_up.transposed(), rows.groups(),
                                                 fused[0], experts_.first_options(fused, pre_activation_)));
    const std::array multiplies{plan_first(rows, is_fused ? fused : std::vector{activation()}),
                                plan_second(rounded.operand(), outputs)};
    choices_.sort(multiplies, tokens, x);
    rows.add_steps();
    builder_.add(multiplies[0], choices_.strips(0));
    if (!is_fused) builder_.quantize(activation(), QuantizedInput::run, rounded.data, rounded.scale);
    builder_.add(multiplies[1], choices_.strips(1));
  }

  // A copy lies where the second multiply will write.
  [[nodiscard]] SortedTokens sorted(const Operand& tokens, const MutableView& outputs) const {
    const bool copies = copying_pays(builder_, choices_, quantized_.has_value(), experts_.first_width());
    return {builder_, choices_, tokens, copies ? std::optional(outputs) : std::nullopt};
  }

  [[nodiscard]] MutableView activation() {
    if (!activation_) activation_ = builder_.buffer(experts_.x.dtype, {outputs_.shape[0], experts_.width()});
    return slice(*activation_, 0, 0, choices_.row_count());
  }

  [[nodiscard]] NestedMultiply plan_first(const SortedTokens& x,
                                          const std::vector<MutableView>& activation) const {
    const Groups groups = x.groups();
    return builder_.plan("gate_up", x.operand(), experts_.gate_up.transposed(), &groups, activation[0],
                         experts_.first_options(activation, pre_activation_), true);
  }

  [[nodiscard]] NestedMultiply plan_second(const Operand& activation, const MutableView& outputs) const {
    const Groups groups = choices_.groups();
    return builder_.plan("down", activation, experts_.down.transposed(), &groups, outputs,
                         {.bias = options_.down_bias, .reduction = options_.reduction}, true);
  }

  Builder& builder_;
  const Experts& experts_;
  const MlpOptions& options_;
  const std::optional<MutableView>& pre_activation_;
  SortedChoices choices_;
  MutableView outputs_;
  std::optional<MutableView> activation_;
  std::optional<Quantized> quantized_;
};

void build(Builder& builder, const Experts& experts, const MutableView& out,
           const std::optional<MutableView>& pre_activation) {
  experts.check(builder);
  require_floats("out", out, experts.x.shape);
  if (pre_activation) experts.check_pre_activation(*pre_activation);
  if (is_empty(experts.ids) || is_empty(out)) return builder.fill(out, 0);

  const std::int64_t tokens = experts.x.shape[0];
  const std::int64_t chunk = pre_activation ? tokens : chunk_tokens(experts);
  Experts multiplied = experts.as_multiplied(builder);
  multiplied.requantize_weights(builder, tokens * experts.ids.shape[1] / experts.count());
  Forward forward(builder, multiplied, pre_activation, chunk);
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
