// Element types. Their names are NumPy's.
#pragma once

#include <cstdint>
#include <string_view>

namespace tilemul {

enum class DType : std::uint8_t { float64, float32, float16, bfloat16, int8, int32 };

[[nodiscard]] std::string_view name(DType dtype);
[[nodiscard]] int size_bytes(DType dtype);
[[nodiscard]] bool is_integer(DType dtype);

// The inverse of name(). An unknown name is an error that offers the nearest one.
[[nodiscard]] DType parse_dtype(std::string_view text);

}  // namespace tilemul
