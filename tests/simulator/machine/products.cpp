// Every input type is widened to float, in which its products are exact; so is the total of 32 products of
// int8.
#include "machine/products.hpp"

#include <bit>
#include <cstring>
#include <limits>

#include "machine/fault.hpp"

namespace tilemul::simulator {
namespace {

constexpr int max_depth = 64;

using Floats [[gnu::vector_size(sizeof(SumColumn))]] = float;
using Integers [[gnu::vector_size(sizeof(SumColumn))]] = std::int32_t;
using Words [[gnu::vector_size(sizeof(SumColumn))]] = std::uint32_t;

// Without a branch, so that it vectorises. The multiply moves the exponent's bias, and normalises subnormals.
inline float widen_float16(std::uint32_t bits) {
  const std::uint32_t magnitude = (bits & 0x7fff) << 13;
  const auto finite = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F);
  const std::uint32_t special = (bits & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
  return std::bit_cast<float>(finite | special | (bits & 0x8000) << 16);
}

// Its fields fit in a float16's, whose exponent has a bias that is greater by 8.
inline float widen_float8_e4m3(std::uint32_t bits) {
  const std::uint32_t nan = (bits & 0x7f) == 0x7f ? 0x7c00 : 0;
  return widen_float16((bits & 0x80) << 8 | (bits & 0x7f) << 7 | nan) * 256;
}

template <class Bits, class Convert>
[[gnu::always_inline]] inline void convert_all(std::span<const std::byte> from, float* to, Convert convert) {
  for (std::size_t i = 0; i < from.size() / sizeof(Bits); ++i) {
    Bits bits;
    std::memcpy(&bits, &from[i * sizeof bits], sizeof bits);
    to[i] = convert(bits);
  }
}

TILEMUL_WIDEST_VECTORS void widen(DType input, std::span<const std::byte> from, float* to) {
  if (input == DType::int8) {
    convert_all<std::int8_t>(from, to, [](std::int8_t value) { return static_cast<float>(value); });
  } else if (input == DType::float8_e4m3fn) {
    convert_all<std::uint8_t>(from, to, [](std::uint32_t bits) { return widen_float8_e4m3(bits); });
  } else if (input == DType::float8_e5m2) {
    convert_all<std::uint8_t>(from, to, [](std::uint32_t bits) { return widen_float16(bits << 8); });
  } else if (input == DType::float16) {
    convert_all<std::uint16_t>(from, to, [](std::uint32_t bits) { return widen_float16(bits); });
  } else if (input == DType::bfloat16) {
    convert_all<std::uint16_t>(from, to, [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16); });
  } else {
    convert_all<std::uint32_t>(from, to,
                               [](std::uint32_t bits) { return std::bit_cast<float>(bits >> 13 << 13); });
  }
}

// A left operand at its full depth. A vector is one column of the warp's rows, so the wide operand never
// needs transposing. What sparsity drops is never multiplied, so a NaN opposite it has no effect.
struct Columns {
  void place(int row, int k, float value) {
    values[k][row] = value;
    kept[k][row] = ~0U;
  }

  alignas(64) Floats values[max_depth] = {};
  alignas(64) Words kept[max_depth] = {};
};

// The four bits for one group of a row: four elements, or two of tf32.
std::uint32_t nibble_of(const Metadata& metadata, int element_bytes, int row, int group) {
  const int quad = row % 8 * 4;
  if (element_bytes == 1) return metadata.words[quad + row / 8 + group / 8 * 2] >> group % 8 * 4 & 15;
  return metadata.words[quad + metadata.selector * 2 + group / 4] >> (row / 8 * 16 + group % 4 * 4) & 15;
}

void expand(const Factor& left, const Metadata& metadata, Columns& columns) {
  const int bytes = device::size_of(left.element());
  if (metadata.selector < 0 || metadata.selector > (bytes == 1 ? 0 : 1)) {
    fault("there is no sparsity selector ", metadata.selector, " for this type");
  }
  const float junk = left.element() == DType::int8 ? 1000 : std::numeric_limits<float>::quiet_NaN();
  const int kept = bytes == 4 ? 1 : 2;
  for (int row = 0; row < warp_rows; ++row) {
    for (int k = 0; k < left.depth(); ++k) {
      const std::uint32_t nibble = nibble_of(metadata, bytes, row, k / kept);
      const bool valid = bytes == 4 ? nibble == 0b0100 || nibble == 0b1110 : nibble % 4 < nibble / 4;
      const float value = left.at(row, k);
      const auto position = static_cast<int>(bytes == 4 ? nibble >> 3 : nibble >> k % 2 * 2 & 3);
      columns.place(row, k / kept * kept * 2 + (valid ? position : k % kept),
                    valid || value == 0 ? value : junk);
    }
  }
}

TILEMUL_WIDEST_VECTORS void add_columns(const Columns& left, const Factor& right, std::span<SumColumn> sums) {
  constexpr int together = 4;  // Independent chains, to hide the latency of an add.
  for (std::size_t column = 0; column < sums.size(); column += together) {
    Floats totals[together] = {};
    for (int k = 0; k < right.depth(); ++k) {
      for (int i = 0; i < together; ++i) {
        const Floats products = left.values[k] * right.at(column + i, k);
        totals[i] += reinterpret_cast<Floats>(reinterpret_cast<Words>(products) & left.kept[k]);
      }
    }
    for (int i = 0; i < together; ++i) {
      Words sum;
      std::memcpy(&sum, &sums[column + i], sizeof sum);
      if (right.element() == DType::int8) {
        sum += reinterpret_cast<Words>(__builtin_convertvector(totals[i], Integers));
      } else {
        sum = reinterpret_cast<Words>(reinterpret_cast<Floats>(sum) + totals[i]);
      }
      std::memcpy(&sums[column + i], &sum, sizeof sum);
    }
  }
}

}  // namespace

Factor::Factor(DType element, std::span<const std::byte> packed, int rows, bool mn_major)
    : element_(element),
      values_(packed.size() / device::size_of(element)),
      depth_(static_cast<int>(values_.size()) / rows),
      row_step_(mn_major ? 1 : depth_),
      k_step_(mn_major ? rows : 1) {
  widen(element, packed, values_.data());
}

Factor Factor::from_registers(DType element, std::span<const LaneWords> registers, int rows) {
  const std::size_t blocks = rows / 8;
  const std::size_t row_words = registers.size() / blocks * 4;
  std::vector<std::uint32_t> words(rows * row_words);
  for (std::size_t i = 0; i < registers.size(); ++i) {
    for (std::size_t lane = 0; lane < device::warp_threads; ++lane) {
      words[(i % blocks * 8 + lane / 4) * row_words + i / blocks * 4 + lane % 4] = registers[i][lane];
    }
  }
  return {element, std::as_bytes(std::span(words)), rows, false};
}

void check_elements(DType left, DType right) {
  const bool plain = left == DType::float32 || device::size_of(left) == 2 || left == DType::int8;
  if (!(plain && left == right) && !(is_float8(left) && is_float8(right))) {
    fault("the tensor cores cannot multiply this pair of types");
  }
}

void add_products(const Factor& left, const Factor& right, const Metadata* metadata,
                  std::span<SumColumn> sums) {
  Columns columns;
  if (metadata != nullptr) {
    expand(left, *metadata, columns);
  } else {
    for (int k = 0; k < left.depth(); ++k) {
      for (int row = 0; row < warp_rows; ++row) columns.place(row, k, left.at(row, k));
    }
  }
  add_columns(columns, right, sums);
}

}  // namespace tilemul::simulator
