// The vector conversions and activations, over far more values than a product of matrices would bring.
#include <cmath>
#include <cstring>
#include <limits>

#include "cpu/trial.hpp"
#include "reference/encoding.hpp"

namespace tilemul::test {
namespace {

// out = activation(values), through the epilogue of an empty sum.
void run_epilogue(const GuardedMatrix& values, GuardedMatrix& out, Activation activation = Activation::none) {
  const View a(nullptr, DType::float32, {1, 0}, Device::cpu());
  const View b(nullptr, DType::float32, {0, values.view.shape[1]}, Device::cpu());
  matmul(a, b, out.view, {.bias = values.view, .activation = activation});
}

bool same_number(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

constexpr int patterns = 1 << 16;

double value_of(DType dtype, std::int64_t pattern) {
  const auto bits = static_cast<std::uint16_t>(pattern);
  return reference::decode(dtype, reinterpret_cast<const std::byte*>(&bits));
}

TEST(CpuArithmetic, EverySixteenBitValueWidensExactly) {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    GuardedMatrix values(dtype, 1, patterns);
    GuardedMatrix out(DType::float32, 1, patterns);
    for (int i = 0; i < patterns; ++i) static_cast<std::uint16_t*>(values.view.data)[i] = i;
    for_each_isa([&] {
      run_epilogue(values, out);
      for (int i = 0; i < patterns; ++i) ASSERT_TRUE(same_number(out.at(0, i), values.at(0, i))) << i;
    });
  }
}

TEST(CpuArithmetic, EveryEightBitValueWidensExactly) {
  GuardedMatrix one(DType::float32, 1, 1);
  GuardedMatrix ones(DType::int8, 1, 256);
  GuardedMatrix out(DType::float32, 1, 256);
  for (GuardedMatrix* each : {&one, &ones}) each->fill([](auto, auto) { return 1; });
  for (const DType dtype : {DType::float8_e4m3fn, DType::float8_e5m2, DType::float8_e8m0fnu}) {
    GuardedMatrix values(dtype, 1, 256);
    for (int i = 0; i < 256; ++i) static_cast<std::uint8_t*>(values.view.data)[i] = i;
    const Scaled weight =
        is_float8(dtype) ? Scaled{values.view, one.view, {}} : Scaled{ones.view, values.view, {1, 1}};
    for_each_isa([&] {
      matmul(one.view, weight, out.view);
      for (int i = 0; i < 256; ++i) ASSERT_TRUE(same_number(out.at(0, i), values.at(0, i))) << i;
    });
  }
}

TEST(CpuArithmetic, NarrowingRoundsToNearestEvenAroundEveryTie) {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float8_e4m3fn, DType::float8_e5m2}) {
    GuardedMatrix values(DType::float32, 1, 4 * patterns);
    GuardedMatrix out(dtype, 1, 4 * patterns);
    values.fill([&](auto, std::int64_t i) -> double {
      // Past its own patterns, FP8 takes those of bfloat16, which go beyond its range.
      if (is_float8(dtype) && i >= 4L * 256) return value_of(DType::bfloat16, i);
      const double low = value_of(dtype, i / 4);
      const double high = value_of(dtype, i / 4 + 1);
      const double step = std::isinf(high) ? low - value_of(dtype, i / 4 - 1) : high - low;
      const auto tie = static_cast<float>(low + step / 2);
      const float around[] = {static_cast<float>(low), std::nextafter(tie, 0.F), tie,
                              std::nextafter(tie, 2 * tie)};
      return around[i % 4];
    });
    const std::uint32_t widest_nan = 0x7fffffff;  // Rounding its bits up would carry into the sign.
    std::memcpy(values.view.data, &widest_nan, sizeof(widest_nan));
    for_each_isa([&] {
      run_epilogue(values, out);
      for (int i = 0; i < 4 * patterns; ++i) {
        ASSERT_TRUE(same_number(out.at(0, i), reference::round_to(dtype, values.at(0, i))))
            << values.at(0, i);
      }
    });
  }
}

TEST(CpuArithmetic, ActivationsAreWithinTheirBound) {
  const std::pair<Activation, double (*)(double)> functions[] = {
      {Activation::gelu, [](double x) { return x * std::erfc(-x / std::sqrt(2.0)) / 2; }},
      {Activation::gelu_tanh,
       [](double x) { return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2; }},
      {Activation::silu, [](double x) { return x / (1 + std::exp(-x)); }}};
  GuardedMatrix values(DType::float32, 1, 2 * patterns);
  GuardedMatrix out(DType::float32, 1, 2 * patterns);
  // A fine sweep of the curved part, then every magnitude.
  values.fill([](auto, std::int64_t i) {
    return i < patterns ? (static_cast<double>(i) - patterns / 2.0) / 3001 : value_of(DType::bfloat16, i);
  });
  for_each_isa([&] {
    for (const auto& [activation, function] : functions) {
      run_epilogue(values, out, activation);
      for (int i = 0; i < 2 * patterns; ++i) {
        const double x = values.at(0, i);
        const double bound = std::ldexp(std::abs(x), -21) + std::numeric_limits<float>::denorm_min();
        ASSERT_TRUE(std::isfinite(x) ? std::abs(out.at(0, i) - function(x)) <= bound
                                     : same_number(out.at(0, i), function(x)))
            << name(activation) << " of " << x << " gave " << out.at(0, i);
      }
    }
  });
}

}  // namespace
}  // namespace tilemul::test
