// The 16-bit formats are decoded through a table of all their values, which also defines their encoding.
#include "reference/encoding.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <vector>

namespace tilemul::reference {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

// A sign bit, then a biased exponent, then a fraction.
class HalfFormat {
 public:
  explicit HalfFormat(int fraction_bits)
      : fraction_bits_(fraction_bits), bias_((1 << (14 - fraction_bits)) - 1) {
    const int one = 1 << fraction_bits;
    for (int bits = 0; bits < sign_bit; ++bits) {
      const int exponent = bits / one;
      const int fraction = bits % one;
      if (exponent == 2 * bias_ + 1) {
        magnitudes_.push_back(fraction == 0 ? infinity : std::nan(""));
      } else {
        const int significand = exponent == 0 ? fraction : one + fraction;
        magnitudes_.push_back(significand * spacing(std::max(exponent, 1) - bias_));
      }
    }
  }

  [[nodiscard]] double decode(std::uint16_t bits) const {
    const double magnitude = magnitudes_[bits % sign_bit];
    return bits >= sign_bit ? -magnitude : magnitude;
  }

  [[nodiscard]] std::uint16_t encode(double value) const {
    if (std::isnan(value)) return sign_bit - 1;
    // The first power of two past the largest finite value has the bits of infinity.
    const double magnitude = std::min(std::abs(value), power_of_two(bias_ + 1));
    const int exponent =
        std::max(static_cast<int>(std::bit_cast<std::uint64_t>(magnitude) >> 52) - 1023, 1 - bias_);
    const auto significand = static_cast<int>(std::rint(magnitude / spacing(exponent)));
    // The significand's leading one, or its carry, adds to the exponent field.
    const int bits = ((exponent + bias_ - 1) << fraction_bits_) + significand;
    return static_cast<std::uint16_t>(std::signbit(value) ? sign_bit + bits : bits);
  }

 private:
  static constexpr int sign_bit = 1 << 15;

  [[nodiscard]] double spacing(int exponent) const { return power_of_two(exponent - fraction_bits_); }

  int fraction_bits_;
  int bias_;
  std::vector<double> magnitudes_;
};

const HalfFormat& half_format(DType dtype) {
  static const HalfFormat float16(10);
  static const HalfFormat bfloat16(7);
  return dtype == DType::float16 ? float16 : bfloat16;
}

template <class T>
T load(const std::byte* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

template <class T>
void store(T value, std::byte* element) {
  std::memcpy(element, &value, sizeof value);
}

template <class Integer>
Integer clamp_to(double value) {
  using Limits = std::numeric_limits<Integer>;
  return static_cast<Integer>(std::clamp<double>(std::rint(value), Limits::min(), Limits::max()));
}

}  // namespace

double round_to(DType dtype, double value) {
  std::byte element[sizeof(double)]{};
  encode(dtype, value, element);
  return decode(dtype, element);
}

double decode(DType dtype, const std::byte* element) {
  switch (dtype) {
    case DType::float64:
      return load<double>(element);
    case DType::float32:
      return load<float>(element);
    case DType::float16:
    case DType::bfloat16:
      return half_format(dtype).decode(load<std::uint16_t>(element));
    case DType::int8:
      return load<std::int8_t>(element);
    case DType::int32:
      return load<std::int32_t>(element);
  }
  return std::nan("");
}

void encode(DType dtype, double value, std::byte* element) {
  switch (dtype) {
    case DType::float64:
      return store(value, element);
    case DType::float32:
      return store(static_cast<float>(value), element);
    case DType::float16:
    case DType::bfloat16:
      return store(half_format(dtype).encode(value), element);
    case DType::int8:
      return store(clamp_to<std::int8_t>(value), element);
    case DType::int32:
      return store(clamp_to<std::int32_t>(value), element);
  }
}

}  // namespace tilemul::reference
