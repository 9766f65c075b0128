// The products that the tuning tools know.
#pragma once

#include <cstdlib>
#include <string>
#include <string_view>

#include "tilemul/tilemul.hpp"

namespace tilemul::tools {

// The defaults are apart and aligned, which is all that planning asks of them.
struct Pointers {
  static void* nowhere(std::uintptr_t place) {
    return reinterpret_cast<void*>(place << 40);
  }  // NOLINT(performance-no-int-to-ptr)

  void* a = nowhere(1);
  void* b = nowhere(2);
  void* out = nowhere(3);
  void* a_scale = nowhere(4);
  void* b_scale = nowhere(5);
  void* positions = nowhere(6);
  void* offsets = nowhere(7);
};

struct Product {
  int m = 0;
  int n = 0;
  int k = 0;
  // "linear" for x @ w.T in bfloat16, or words that change it, joined by "+":
  //
  //   a_transposed, b_transposed     the layout
  //   gelu (with a bias), swiglu     the epilogue
  //   fp8, int8                      both operands, scaled per tensor; or with rows or blocks; fast
  //   accumulates so int4, mxfp4, w_int8, w_fp8     packed weights sparse                         2:4 weights
  //   experts=G, gradient=G          groups along M, or along K
  std::string variant;

  [[nodiscard]] bool has(std::string_view word) const {
    return ('+' + variant + '+').find('+' + std::string(word) + '+') != std::string::npos;
  }
  [[nodiscard]] bool is_8_bit() const { return has("fp8") || has("int8"); }
  [[nodiscard]] bool has_ragged_k() const { return variant.find("gradient=") != std::string::npos; }

  // 0 if there are none.
  [[nodiscard]] int groups() const {
    const std::size_t sign = variant.find('=');
    return sign == std::string::npos ? 0 : std::stoi(variant.substr(sign + 1));
  }

  [[nodiscard]] int weight_bits() const {
    if (has("int4") || has("mxfp4")) return 4;
    return (is_8_bit() || has("w_int8") || has("w_fp8") ? 8 : 16) / (has("sparse") ? 2 : 1);
  }

  [[nodiscard]] std::int64_t weight_matrices() const {
    return groups() > 0 && !has_ragged_k() ? groups() : 1;
  }
  [[nodiscard]] std::int64_t result_elements() const {
    return std::int64_t{m} * n * (has_ragged_k() ? groups() : 1);
  }

  [[nodiscard]] Description describe_at(const Pointers& at, const std::string& kernel = {}) const {
    Options options{.fast_accum = has("fast"), .kernel = kernel};
    if (has("swiglu")) options.activation = Activation::swiglu;
    if (has("gelu")) {
      options.activation = Activation::gelu;
      options.bias = View(at.a_scale, DType::bfloat16, {n}, Device::cuda());
    }
    const MutableView out = matrices(at.out, DType::bfloat16, has_ragged_k(), m, has("swiglu") ? n / 2 : n);
    const Operand b = weights(at).transposed();
    if (groups() == 0) return describe(activations(at), b, out, options);
    return describe(activations(at), b,
                    {.offsets = View(at.offsets, DType::int32, {groups()}, Device::cuda())}, out, options);
  }

 private:
  [[nodiscard]] MutableView matrices(void* data, DType dtype, bool grouped, std::int64_t rows,
                                     std::int64_t columns, bool by_columns = false) const {
    const Axes strides = by_columns ? Axes{1, rows} : Axes{columns, 1};
    if (!grouped) return {data, dtype, {rows, columns}, strides, Device::cuda()};
    return {data, dtype, {groups(), rows, columns}, {rows * columns, strides[0], strides[1]}, Device::cuda()};
  }

  [[nodiscard]] DType dtype() const {
    return has("fp8") ? DType::float8_e4m3fn : has("int8") ? DType::int8 : DType::bfloat16;
  }

  [[nodiscard]] Block block(int block_rows) const {
    return has("blocks") ? Block{block_rows, 128} : has("rows") ? Block{1, whole_axis} : Block{};
  }

  [[nodiscard]] View scales(void* data, DType type, bool grouped, int rows, Block block) const {
    const auto count = [](std::int64_t extent, std::int64_t step) {
      return step == whole_axis ? 1 : (extent + step - 1) / step;
    };
    return matrices(data, type, grouped, count(rows, block.rows), count(k, block.columns), block.rows == 1);
  }

  [[nodiscard]] Operand activations(const Pointers& at) const {
    const View data = matrices(at.a, dtype(), false, m, k, has("a_transposed") || has_ragged_k());
    if (!is_8_bit()) return data;
    return Scaled{data, scales(at.a_scale, DType::float32, false, m, block(1)), block(1)};
  }

  // Of shape [N, K].
  [[nodiscard]] Operand weights(const Pointers& at) const {
    const bool grouped = groups() > 0 && !has_ragged_k();
    const View scale = scales(at.b_scale, DType::float32, grouped, n, block(128));
    if (has("sparse")) {
      return Sparse{.columns = k,
                    .values = matrices(at.b, dtype(), grouped, n, k / 2),
                    .positions = matrices(at.positions, DType::uint8, grouped, n, k / 8),
                    .scale = is_8_bit() ? std::optional(scale) : std::nullopt,
                    .block = block(128)};
    }
    const View data = matrices(at.b, dtype(), grouped, n, k, has("b_transposed") || has_ragged_k());
    if (is_8_bit()) return Scaled{data, scale, block(128)};
    if (weight_bits() == 16) return data;

    const bool mx = has("mxfp4");
    const PackedFormat eight_bit = has("w_int8") ? PackedFormat::int8 : PackedFormat::float8_e4m3fn;
    const int group_size = mx ? 32 : 128;
    return Packed{.format = mx            ? PackedFormat::mxfp4
                            : has("int4") ? PackedFormat::int4
                                          : eight_bit,
                  .columns = k,
                  .group_size = group_size,
                  .codes = matrices(at.b, DType::uint8, grouped, n, k * weight_bits() / 8),
                  .scale = scales(at.b_scale, mx ? DType::float8_e8m0fnu : DType::bfloat16, grouped, n,
                                  {1, group_size})};
  }
};

}  // namespace tilemul::tools
