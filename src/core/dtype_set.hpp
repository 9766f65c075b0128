// Sets of dtypes, for the rules about which go where.
#pragma once

#include <initializer_list>
#include <vector>

#include "core/arrays.hpp"
#include "core/text.hpp"

namespace tilemul {

class DTypeSet {
 public:
  constexpr DTypeSet(std::initializer_list<DType> members) {
    for (const DType member : members) bits_ |= 1U << static_cast<unsigned>(member);
  }

  constexpr DTypeSet operator|(DTypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }

  [[nodiscard]] bool contains(DType dtype) const {
    const auto index = static_cast<unsigned>(dtype);
    return index < capacity && ((bits_ >> index) & 1U) != 0;
  }

  [[nodiscard]] std::string text() const {
    std::vector<std::string_view> names;
    for (unsigned index = 0; index < capacity; ++index) {
      if (contains(static_cast<DType>(index))) names.push_back(name(static_cast<DType>(index)));
    }
    return join(names);
  }

 private:
  static constexpr unsigned capacity = 32;
  std::uint32_t bits_ = 0;
};

inline constexpr DTypeSet floats = {DType::float32, DType::float16, DType::bfloat16};
inline constexpr DTypeSet float8s = {DType::float8_e4m3fn, DType::float8_e5m2};
inline constexpr DTypeSet eight_bits = float8s | DTypeSet{DType::int8};
inline constexpr DTypeSet index_types = {DType::int32, DType::int64};

inline void require_dtype(ArrayName subject, DType dtype, DTypeSet allowed) {
  if (allowed.contains(dtype)) return;
  fail(ErrorCode::invalid_type, subject, " has dtype ", name(dtype),
       ", but must have one of: ", allowed.text());
}

}  // namespace tilemul
