// A Problem's hash and text.
#include "core/problem.hpp"

#include <bit>

#include "core/arrays.hpp"
#include "core/text.hpp"

namespace tilemul {
namespace {

std::string layout_text(const Problem& problem, const ProblemArray& operand) {
  const Layout& layout = *operand.layout;
  Axes strides(std::span(layout.batch_strides).first(static_cast<std::size_t>(problem.batch_axes)));
  strides.push_back(layout.row_stride);
  strides.push_back(layout.column_stride);
  std::string text = concat(operand.name, ' ', name(layout.dtype), " strides ", axes_text(strides));
  if (layout.alignment_bytes < max_alignment_bytes) text += concat(" aligned to ", layout.alignment_bytes);
  return text;
}

}  // namespace

std::size_t hash(const Problem& problem) {
  std::uint64_t state = 0;
  const auto mix = [&state](auto... values) {
    // The words of one call are folded cheaply, so that the chain of multiplies stays short.
    ((state = std::rotl(state, 11) ^ static_cast<std::uint64_t>(values)), ...);
    state *= 0x9e3779b97f4a7c15;
    state ^= state >> 32;
  };
  mix(problem.m, problem.n, problem.k);
  mix(problem.batch_shape[0], problem.batch_shape[1]);
  mix(problem.device.kind, problem.device.index, problem.activation, problem.alpha.kind,
      problem.out_scale.kind);
  for (const ProblemArray& operand : operands_of(problem)) {
    const Layout* layout = operand.layout;
    if (layout == nullptr) continue;
    mix(layout->dtype, layout->alignment_bytes, layout->row_stride, layout->column_stride,
        layout->batch_strides[0]);
  }
  return state;
}

std::string problem_text(const Problem& problem) {
  std::string text = concat("M=", problem.m, " N=", problem.n, " K=", problem.k);
  if (problem.batch_axes > 0) {
    text += " batch=" +
            join(std::span(problem.batch_shape).first(static_cast<std::size_t>(problem.batch_axes)), "x");
  }
  text += " on " + name(problem.device);
  for (const ProblemArray& operand : operands_of(problem)) {
    if (operand.layout != nullptr) text += "; " + layout_text(problem, operand);
  }
  if (problem.alpha.kind != ScalarForm::Kind::one) text += "; alpha";
  if (problem.activation != Activation::none) text += concat("; ", name(problem.activation));
  if (problem.out_scale.kind != ScalarForm::Kind::one) text += "; out_scale";
  return text;
}

}  // namespace tilemul
