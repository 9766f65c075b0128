// Device memory for any Product, filled with values like a model's.
#pragma once

#include <cmath>
#include <numeric>

#include "gpu_timer.hpp"
#include "product.hpp"

namespace tilemul::tools {

inline constexpr std::size_t mebibyte = 1 << 20;

class Operands {
 public:
  Operands() {
    std::normal_distribution<float> normal;
    const auto bfloat16 = [&](std::mt19937& generator) {
      return std::bit_cast<std::uint32_t>(normal(generator)) >> 16;
    };
    // float8_e4m3fn of a normal times 64. Read as any other 8-bit or 4-bit code, it is as random.
    const auto float8 = [&](std::mt19937& generator) {
      const std::uint32_t bits = std::bit_cast<std::uint32_t>(normal(generator));
      return (bits >> 24 & 0x80) |
             std::clamp<int>(static_cast<int>(bits >> 20 & 0x7ff) - (114 << 3), 0, 0x7e);
    };
    const auto two_float8 = [&](std::mt19937& generator) {
      return float8(generator) << 8 | float8(generator);
    };
    for (std::size_t side = 0; side < 2; ++side) {
      wide_.at(side).fill(bfloat16);
      narrow_.at(side).fill(two_float8);
    }
    // Each is near a fifth, as float32, bfloat16 or e8m0.
    scales_.fill([](std::mt19937& generator) { return 0x3e00 | (generator() & 0x7f); });
    exponents_.fill([](std::mt19937& generator) { return 0x7c7c | (generator() & 0x0101); });
    positions_.fill([](std::mt19937& generator) {
      constexpr std::array codes{0x4, 0x8, 0x9, 0xc, 0xd, 0xe};
      int word = 0;
      for (int i = 0; i < 4; ++i) word = word << 4 | codes.at(generator() % codes.size());
      return word;
    });
  }

  // The weights start `turn` copies into their buffers, wrapping round, so that L2 never has them.
  [[nodiscard]] Pointers at(const Product& product, std::size_t turn = 0) const {
    const std::size_t bytes =
        (product.weight_matrices() * product.n * product.k * product.weight_bits() / 8 + 16383) / 16384 *
        16384;
    const DeviceBuffer& a = product.is_8_bit() ? narrow_[0] : wide_[0];
    const DeviceBuffer& b =
        product.is_8_bit() || (product.weight_bits() < 16 && !product.has("sparse")) ? narrow_[1] : wide_[1];
    if (bytes > b.bytes || std::size_t{2} * product.m * product.k > a.bytes ||
        std::size_t{2} * product.result_elements() > results_.bytes) {
      throw std::runtime_error("a shape is too large for the buffers");
    }
    const std::size_t offset = turn % (b.bytes / bytes) * bytes;
    return {.a = a.at(0),
            .b = b.at(offset),
            .out = results_.at(0),
            .a_scale = scales_.at(0),
            .b_scale = (product.has("mxfp4") ? exponents_ : scales_).at(offset / 16),
            .positions = positions_.at(offset / 4),
            .offsets = offsets_.at(0)};
  }

  // Shares the ragged axis out unevenly, as a router does.
  void draw_offsets(const Product& product) const {
    std::mt19937 generator(product.groups());
    std::gamma_distribution<double> gamma(2);
    std::vector<double> shares(static_cast<std::size_t>(product.groups()));
    std::ranges::generate(shares, [&] { return gamma(generator); });
    std::discrete_distribution<std::size_t> route(shares.begin(), shares.end());
    std::vector<std::int32_t> ends(shares.size());
    for (int row = 0; row < (product.has_ragged_k() ? product.k : product.m); ++row) ++ends[route(generator)];
    std::partial_sum(ends.begin(), ends.end(), ends.begin());
    check(cudaMemcpy(offsets_.at(0), ends.data(), 4 * ends.size(), cudaMemcpyHostToDevice));
  }

 private:
  std::array<DeviceBuffer, 2> wide_{DeviceBuffer(2048 * mebibyte), DeviceBuffer(8192 * mebibyte)};
  std::array<DeviceBuffer, 2> narrow_{DeviceBuffer(2048 * mebibyte), DeviceBuffer(8192 * mebibyte)};
  DeviceBuffer scales_{512 * mebibyte};
  DeviceBuffer exponents_{512 * mebibyte};
  DeviceBuffer positions_{2048 * mebibyte};
  DeviceBuffer offsets_{mebibyte};
  DeviceBuffer results_{2048 * mebibyte};
};

}  // namespace tilemul::tools
