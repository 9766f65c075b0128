// How a kernel tells the host of a bad index without a wait. It stores one word, in host memory that the
// device can reach, and a later call finds it there. Of several errors, any one may remain.
#pragma once

#include "formats/host_device/types.hpp"

namespace tilemul::formats {

enum class IndexError : uint8 {
  none,
  offsets_range,
  offsets_order,
  offsets_length,
  counts,
  rows,
  order,
  table_row,  // An index of take(). The position is the row of the product.
  expert,     // An id of a mixture of experts. The position is its token.
  label,      // Of the loss. The position is its token.
};

constexpr uint64 error_word(IndexError error, int64 position) {
  return static_cast<uint64>(position) << 8 | static_cast<uint64>(error);
}

constexpr IndexError error_in(uint64 word) { return static_cast<IndexError>(word & 0xff); }
constexpr int64 position_in(uint64 word) { return static_cast<int64>(word >> 8); }

// What stands in a result that could not be computed, repeated to fill 32 bits: NaN, or the least integer.
constexpr uint32 poison_bits(DType type) {
  if (type == DType::int32) return 0x80000000;
  if (type == DType::int8) return 0x80808080;
  if (type == DType::float8_e8m0fnu) return 0xffffffff;
  return bits_in(type) == 8 ? 0x7f7f7f7f : bits_in(type) == 16 ? 0x7fff7fff : 0x7fffffff;
}

}  // namespace tilemul::formats
