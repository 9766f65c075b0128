// The products that the tuning tools know, all in bfloat16.
#pragma once

#include <string>
#include <string_view>

#include "tilemul/tilemul.hpp"

namespace tilemul::tools {

struct Product {
  int m = 0;
  int n = 0;
  int k = 0;
  // "linear" for x @ w.T, or any of "a_transposed" and "b_transposed" (from that layout), "gelu" (with a
  // bias) and "swiglu", joined by "+".
  std::string variant;

  [[nodiscard]] bool has(std::string_view word) const { return variant.find(word) != std::string::npos; }

  [[nodiscard]] Description describe_at(void* a, void* b, void* out, const std::string& kernel = {}) const {
    const auto matrix = [](void* data, int rows, int columns, bool by_columns) {
      return MutableView(data, DType::bfloat16, {rows, columns},
                         by_columns ? Axes{1, rows} : Axes{columns, 1}, Device::cuda());
    };
    Options options{.kernel = kernel};
    if (has("swiglu")) options.activation = Activation::swiglu;
    if (has("gelu")) {
      options.activation = Activation::gelu;
      options.bias = matrix(a, 1, n, false);
    }
    return describe(matrix(a, m, k, has("a_transposed")), matrix(b, k, n, !has("b_transposed")),
                    matrix(out, m, has("swiglu") ? n / 2 : n, false), options);
  }
};

}  // namespace tilemul::tools
