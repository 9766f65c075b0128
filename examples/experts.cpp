// A layer of experts with 4-bit weights on the CPU. Each token goes to two experts, and is gathered on the
// way in and weighted on the way out, so that nothing is permuted or padded. It is checked against a plain
// loop.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <tilemul/tilemul.hpp>
#include <vector>

namespace {

constexpr std::int64_t tokens = 5;
constexpr std::int64_t experts = 4;
constexpr std::int64_t inputs = 200;
constexpr std::int64_t outputs = 24;
constexpr auto cpu = tilemul::Device::cpu();
constexpr auto float32 = tilemul::DType::float32;
constexpr auto int32 = tilemul::DType::int32;

// The routed rows, sorted by expert. Expert 1 has none.
const std::vector<int> ends = {4, 4, 7, 10};
const std::vector<int> token_of_row = {0, 1, 3, 4, 0, 2, 3, 1, 2, 4};
const std::vector<float> gates = {0.5, 0.75, 0.25, 0.5, 0.5, 0.125, 0.75, 0.25, 0.875, 0.5};

std::vector<float> waves(std::int64_t count) {
  std::vector<float> values(static_cast<std::size_t>(count));
  float phase = 0;
  for (float& value : values) value = std::sin(phase += 0.7F);
  return values;
}

// Of y from the plain loop's result.
double largest_error(const float* x, const float* w, const float* y) {
  double largest = 0;
  std::size_t expert = 0;
  for (std::size_t row = 0; row < gates.size(); ++row) {
    while (static_cast<int>(row) >= ends[expert]) ++expert;
    const float* weights = w + expert * outputs * inputs;
    for (std::int64_t column = 0; column < outputs; ++column) {
      double sum = 0;
      for (std::int64_t k = 0; k < inputs; ++k) sum += double{x[token_of_row[row] * inputs + k]} * *weights++;
      const double error = std::abs(sum * gates[row] - *y++);
      if (!(error <= largest)) largest = std::isnan(error) ? INFINITY : error;
    }
  }
  return largest;
}

}  // namespace

int main() try {
  const std::vector<float> x = waves(tokens * inputs);
  std::vector<float> w = waves(experts * outputs * inputs);
  const tilemul::MutableView w_view(w.data(), float32, {experts, outputs, inputs}, cpu);

  // The library says what the packed arrays need, and the caller owns them.
  const tilemul::Packing packing = {.format = tilemul::PackedFormat::int4, .group_size = 64};
  const auto specs = tilemul::packed_arrays(w_view.shape, float32, packing);
  std::vector<std::byte> codes(specs.codes.bytes);
  std::vector<std::byte> scale(specs.scale.bytes);
  const tilemul::Packed packed =
      tilemul::pack(w_view, packing, {specs.codes.at(codes.data(), cpu), specs.scale.at(scale.data(), cpu)});

  const std::int64_t rows = std::ssize(gates);
  const tilemul::Groups groups = {.offsets = tilemul::View(ends.data(), int32, {experts}, cpu),
                                  .rows = tilemul::View(token_of_row.data(), int32, {rows}, cpu),
                                  .row_weights = tilemul::View(gates.data(), float32, {rows}, cpu)};
  std::vector<float> y(static_cast<std::size_t>(rows * outputs));
  tilemul::grouped_linear(tilemul::View(x.data(), float32, {tokens, inputs}, cpu), packed, groups,
                          tilemul::MutableView(y.data(), float32, {rows, outputs}, cpu));

  // Packing has rounded the weights, so the loop takes them as they now are.
  tilemul::to_dense(packed, w_view);
  const double error = largest_error(x.data(), w.data(), y.data());
  std::printf("the largest error is %.1e\n", error);
  return error < 1e-3 ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const tilemul::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
