// Element types. Their names are NumPy's.
#pragma once

#include <cstdint>
#include <string_view>

namespace tilemul {

enum class DType : std::uint8_t {
  float64,
  float32,
  float16,
  bfloat16,
  int8,
  int32,
  float8_e4m3fn,
  float8_e5m2,
  float8_e8m0fnu,  // Only for scales.
  uint8,           // Only for the parts of Packed and Sparse operands, and masks.
  int64,           // Only for the indices of a grouped multiply.
};

[[nodiscard]] std::string_view name(DType dtype);
[[nodiscard]] int size_bytes(DType dtype);
[[nodiscard]] bool is_integer(DType dtype);

// The two types that hold values. float8_e8m0fnu is not one of them.
[[nodiscard]] constexpr bool is_float8(DType dtype) {
  return dtype == DType::float8_e4m3fn || dtype == DType::float8_e5m2;
}

// The inverse of name(). An unknown name is an error that offers the nearest one.
[[nodiscard]] DType parse_dtype(std::string_view text);

}  // namespace tilemul
