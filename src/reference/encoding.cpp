// The 16-bit formats are decoded through a table of all their values.
#include "reference/encoding.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <vector>

#include "core/text.hpp"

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
    for (int bits = 0; bits < 2 * sign_bit; ++bits) {
      const double sign = bits < sign_bit ? 1 : -1;
      const int exponent = bits % sign_bit / one;
      const int fraction = bits % one;
      if (exponent == 2 * bias_ + 1) {
        values_.push_back(fraction == 0 ? sign * infinity : std::nan(""));
      } else {
        const int significand = exponent == 0 ? fraction : one + fraction;
        values_.push_back(sign * significand * spacing(std::max(exponent, 1) - bias_));
      }
    }
  }

  [[nodiscard]] double decode(std::uint16_t bits) const { return values_[bits]; }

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
  std::vector<double> values_;
};

const HalfFormat& half_format(DType dtype) {
  static const HalfFormat float16(10);
  static const HalfFormat bfloat16(7);
  return dtype == DType::float16 ? float16 : bfloat16;
}

template <class Stored, class Convert = std::identity>
void load(const std::byte* elements, std::span<double> values, Convert convert = {}) {
  for (double& value : values) {
    Stored stored;
    std::memcpy(&stored, elements, sizeof stored);
    value = convert(stored);
    elements += sizeof stored;
  }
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
  double value = 0;
  decode(dtype, element, {&value, 1});
  return value;
}

void decode(DType dtype, const std::byte* elements, std::span<double> values) {
  switch (dtype) {
    case DType::float64:
      return load<double>(elements, values);
    case DType::float32:
      return load<float>(elements, values);
    case DType::float16:
    case DType::bfloat16:
      return load<std::uint16_t>(elements, values, [&format = half_format(dtype)](std::uint16_t bits) {
        return format.decode(bits);
      });
    case DType::int8:
      return load<std::int8_t>(elements, values);
    case DType::int32:
      return load<std::int32_t>(elements, values);
    default:
      fail(ErrorCode::unsupported, "the reference has no encoding of ", name(dtype));
  }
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
    default:
      fail(ErrorCode::unsupported, "the reference has no encoding of ", name(dtype));
  }
}

}  // namespace tilemul::reference
