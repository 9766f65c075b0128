// A linear layer with a bias and ReLU on the CPU, checked against a plain loop. For a GPU, give the views
// device pointers, 16-bit dtypes and Device::cuda(), and pass a stream.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <tilemul/tilemul.hpp>
#include <vector>

namespace {

constexpr std::int64_t tokens = 37;
constexpr std::int64_t inputs = 100;
constexpr std::int64_t outputs = 53;

// Whole numbers, so that every order of summing gives the same result.
std::vector<float> small_numbers(std::int64_t count) {
  std::vector<float> values;
  values.reserve(static_cast<std::size_t>(count));
  for (std::int64_t i = 0; i < count; ++i) values.push_back(static_cast<float>(i * i % 13 - 6));
  return values;
}

std::vector<float> plain_layer(const float* x, const float* w, const float* bias) {
  std::vector<float> y;
  for (std::int64_t row = 0; row < tokens; ++row) {
    for (std::int64_t column = 0; column < outputs; ++column) {
      float sum = bias[column];
      for (std::int64_t k = 0; k < inputs; ++k) sum += x[row * inputs + k] * w[column * inputs + k];
      y.push_back(std::max(sum, 0.0F));
    }
  }
  return y;
}

}  // namespace

int main() try {
  const std::vector<float> x = small_numbers(tokens * inputs);
  const std::vector<float> w = small_numbers(outputs * inputs);
  const std::vector<float> bias = small_numbers(outputs);
  const std::vector<float> expected = plain_layer(x.data(), w.data(), bias.data());

  constexpr auto dtype = tilemul::DType::float32;
  constexpr auto device = tilemul::Device::cpu();
  const tilemul::View x_view(x.data(), dtype, {tokens, inputs}, device);
  const tilemul::View w_view(w.data(), dtype, {outputs, inputs}, device);
  const tilemul::Options options = {.bias = tilemul::View(bias.data(), dtype, {outputs}, device),
                                    .activation = tilemul::Activation::relu};

  // In one call.
  std::vector<float> y(expected.size());
  const tilemul::MutableView y_view(y.data(), dtype, {tokens, outputs}, device);
  tilemul::linear(x_view, w_view, y_view, options);

  // Or plan once, and run on any arrays that are laid out alike.
  tilemul::Description call = tilemul::describe(x_view, w_view.transposed(), y_view, options);
  const tilemul::Plan plan(call.problem, call.options);
  std::vector<std::byte> workspace(plan.workspace_bytes());
  std::vector<float> again(expected.size());
  call.arguments.out = again.data();
  plan.run(call.arguments, {workspace.data(), workspace.size()});

  const bool right = y == expected && again == expected;
  std::printf("%s gave the %s result\n", plan.kernel().c_str(), right ? "right" : "wrong");
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const tilemul::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
