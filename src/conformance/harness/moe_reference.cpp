// Activations are written from their definitions, and their slopes are differences.
#include "conformance/harness/moe_reference.hpp"

#include <algorithm>
#include <numbers>
#include <span>

namespace tilemul::conformance {
namespace {

using Result = MoeReference::Result;

double activated(Activation activation, double gate, double up) {
  const auto logistic = [](double x) { return 1 / (1 + std::exp(-x)); };
  const auto gelu = [gate] { return gate * std::erfc(-gate / std::numbers::sqrt2) / 2; };
  switch (activation) {
    case Activation::none:
      break;
    case Activation::relu:
      return std::max(gate, 0.0);
    case Activation::gelu:
      return gelu();
    case Activation::gelu_tanh:
      return gate *
             (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * gate * gate * gate))) / 2;
    case Activation::silu:
      return gate * logistic(gate);
    case Activation::swiglu:
      return gate * logistic(gate) * up;
    case Activation::geglu:
      return gelu() * up;
    case Activation::swiglu_clamped:
      gate = std::min(gate, 7.0);
      return gate * logistic(1.702 * gate) * (std::clamp(up, -7.0, 7.0) + 1);
  }
  return gate;
}

// Of the functions that the library approximates.
double function_variance(double gate, double up) {
  return squared(0x1p-20 * (1 + std::abs(gate)) * (1 + std::abs(up)));
}

Noisy activated(Activation activation, Noisy gate, Noisy up) {
  Noisy result{activated(activation, gate.value, up.value), function_variance(gate.value, up.value)};
  double most = 0;
  for (const double along_gate : {-gate.tolerance(), gate.tolerance()}) {
    for (const double along_up : {-up.tolerance(), up.tolerance()})
      most = std::max(
          most, std::abs(activated(activation, gate.value + along_gate, up.value + along_up) - result.value));
  }
  result.variance += squared(most / 4);
  return result;
}

// Taken towards zero, and at zero from below, which gives PyTorch's slopes at the kinks.
Noisy slope(Activation activation, double gate, double up, bool of_up) {
  const double step = (of_up ? up : gate) < 0 ? 1e-8 : -1e-8;
  const double moved = activated(activation, gate + (of_up ? 0 : step), up + (of_up ? step : 0));
  return {(moved - activated(activation, gate, up)) / step, function_variance(gate, up)};
}

// A row on its way into a multiply.
Result as_input(Result row, const MoeReference::Weights& weights) {
  double largest = 0;
  for (const Noisy& each : row) largest = std::max(largest, std::abs(each.value));
  for (Noisy& each : row) {
    each.variance += squared(weights.roundoff * each.value);
    if (weights.input_dtype)
      each.variance += squared(weights.input_dtype == DType::int8 ? largest / 254 : each.value / 16);
  }
  return row;
}

// Rows on their way into a multiply of the backward pass. A block's largest magnitude, below which FP8's
// subnormal numbers lie, may be that of any row.
void round_to_fp8(std::vector<Result>& rows) {
  double largest = 0;
  for (const Result& row : rows) {
    for (const Noisy& each : row) largest = std::max(largest, std::abs(each.value));
  }
  for (Result& row : rows) {
    for (Noisy& each : row) each.variance += squared(each.value / 16) + squared(largest / 448 * 0x1p-10);
  }
}

// Adds the outer product to an expert's matrix.
void add_outer(const Result& column, const Result& row, std::size_t expert, Result& matrices) {
  auto sum = matrices.begin() + static_cast<std::ptrdiff_t>(expert * column.size() * row.size());
  for (const Noisy& left : column) {
    for (const Noisy& right : row) *sum++ += left * right;
  }
}

// The row times an expert's matrix, which is stored as [outputs, inputs], or else the other way round.
Result times(const Result& row, const MoeReference::Weights& weights, std::size_t expert, std::size_t outputs,
             bool is_forward) {
  Result product(outputs);
  const double* const matrix = weights.values.data() + expert * outputs * row.size();
  for (std::size_t n = 0; n < outputs; ++n) {
    for (std::size_t k = 0; k < row.size(); ++k)
      product[n] +=
          row[k] * within(matrix[is_forward ? n * row.size() + k : k * outputs + n], weights.roundoff);
    if (is_forward) product[n] += {weights.bias[expert * outputs + n]};
  }
  return product;
}

Result row_of(const MoeReference::Values& matrix, std::size_t row, std::size_t columns, double roundoff = 0) {
  Result values;
  for (const double value : std::span(matrix).subspan(row * columns, columns))
    values.push_back(within(value, roundoff));
  return values;
}

std::vector<std::size_t> sorted_choices(const MoeReference::Values& ids) {
  std::vector<std::size_t> choices;
  for (std::size_t choice = 0; choice < ids.size(); ++choice) {
    if (ids[choice] >= 0) choices.push_back(choice);
  }
  std::ranges::stable_sort(choices, {}, [&ids](std::size_t choice) { return ids[choice]; });
  return choices;
}

// The columns of the pre-activation behind one of the activation.
std::pair<std::size_t, std::size_t> pair_of(const MoeReference& layer, std::size_t column) {
  if (!is_gated(layer.activation)) return {column, column};
  if (layer.gate_layout == GateLayout::halves) return {column, column + layer.width};
  return {2 * column, 2 * column + 1};
}

std::size_t first_width(const MoeReference& layer) {
  return layer.width * (is_gated(layer.activation) ? 2 : 1);
}

}  // namespace

MoeReference::Forward MoeReference::forward() const {
  Forward result{.out = Result(x.size()), .pre_activation = {}};
  for (const std::size_t choice : sorted_choices(ids)) {
    const std::size_t token = choice / top_k;
    const auto expert = static_cast<std::size_t>(ids[choice]);
    const Result z =
        times(as_input(row_of(x, token, columns), gate_up), gate_up, expert, first_width(*this), true);
    result.pre_activation.insert(result.pre_activation.end(), z.begin(), z.end());
    Result a;
    for (std::size_t i = 0; i < width; ++i) {
      const auto [gate, up] = pair_of(*this, i);
      a.push_back(activated(activation, z[gate], z[up]).rounded(dtype));
    }
    const Result y = times(as_input(a, down), down, expert, columns, true);
    for (std::size_t h = 0; h < columns; ++h)
      result.out[token * columns + h] += y[h].rounded(dtype) * Noisy{weights[choice]};
  }
  return result;
}

MoeReference::Backward MoeReference::backward(const Values& out_gradient,
                                              const Values& pre_activation) const {
  Backward result{Result(x.size()),   Result(gate_up.values.size()), Result(down.values.size()),
                  Result(ids.size()), Result(gate_up.bias.size()),   Result(down.bias.size())};
  const std::size_t both = first_width(*this);
  const std::vector<std::size_t> choices = sorted_choices(ids);
  std::vector<Result> inputs;
  std::vector<Result> gradients;
  for (const std::size_t choice : choices) {
    const auto expert = static_cast<std::size_t>(ids[choice]);
    inputs.push_back(row_of(x, choice / top_k, columns, 2 * gate_up.roundoff));
    const Result& dy =
        gradients.emplace_back(row_of(out_gradient, choice / top_k, columns, 2 * down.roundoff));
    for (std::size_t h = 0; h < columns; ++h) {
      result.weights[choice] += dy[h] * Noisy{down.bias[expert * columns + h]};
      result.down_bias[expert * columns + h] += dy[h] * Noisy{weights[choice]}.rounded(dtype);
    }
  }
  if (is_in_fp8)
    std::ranges::for_each(std::array{&inputs, &gradients}, [](auto* rows) { round_to_fp8(*rows); });

  std::vector<Result> of_z(choices.size(), Result(both));
  std::vector<Result> weighted(choices.size());
  for (std::size_t row = 0; row < choices.size(); ++row) {
    const auto expert = static_cast<std::size_t>(ids[choices[row]]);
    const Noisy weight{weights[choices[row]]};
    const Result z = row_of(pre_activation, row, both);
    const Result p = times(gradients[row], down, expert, width, false);
    Result& dz = of_z[row];
    for (std::size_t i = 0; i < width; ++i) {
      const auto [gate, up] = pair_of(*this, i);
      const Noisy a = activated(activation, z[gate], z[up]);
      result.weights[choices[row]] += p[i] * a;
      dz[gate] = p[i] * weight * slope(activation, z[gate].value, z[up].value, false);
      if (up != gate) dz[up] = p[i] * weight * slope(activation, z[gate].value, z[up].value, true);
      weighted[row].push_back((a * weight).rounded(dtype));
    }
    for (std::size_t n = 0; n < both; ++n) {
      result.gate_up_bias[expert * both + n] += dz[n];
      dz[n] = dz[n].rounded(dtype) * within(1, gate_up.roundoff);
    }
  }
  if (is_in_fp8) std::ranges::for_each(std::array{&of_z, &weighted}, [](auto* rows) { round_to_fp8(*rows); });

  for (std::size_t row = 0; row < choices.size(); ++row) {
    const auto expert = static_cast<std::size_t>(ids[choices[row]]);
    add_outer(gradients[row], weighted[row], expert, result.down);
    add_outer(of_z[row], inputs[row], expert, result.gate_up);
    const Result dx = times(of_z[row], gate_up, expert, columns, false);
    for (std::size_t h = 0; h < columns; ++h)
      result.x[choices[row] / top_k * columns + h] += dx[h].rounded(dtype);
  }
  return result;
}

}  // namespace tilemul::conformance
