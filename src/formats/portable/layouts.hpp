// The stored layouts of Packed and Sparse, which tilemul/operand.hpp describes, for one run of eight columns
// that starts at a multiple of eight.
#pragma once

#include "formats/portable/array.hpp"

namespace tilemul::formats {

// A Packed's unit is a Run of 16-bit words. Each field of those words holds one run of codes.
inline constexpr int unit_word_bits = 16;

constexpr int unit_runs(Type code) { return unit_word_bits / bits_in(code); }

// An integer code means this much less, unless there are zero points.
constexpr uint32 middle_code(Type code) {
  return code == Type::uint4 || code == Type::uint8 ? sign_bit(code) : 0;
}

constexpr uint32 code_in_word(Type code, uint32 word, int field) {
  return word >> (field * bits_in(code)) & low_bits(bits_in(code));
}

TILEMUL_INLINE void put_codes(Type code, const Lanes& codes, int field, Lanes& words) {
#pragma unroll
  for (int i = 0; i < run_length; ++i) words[i] |= codes[i] << (field * bits_in(code));
}

// A Sparse keeps half of each group. It has a position code for each, and two codes in a byte.
inline constexpr int kept_in_run = run_length / 2;

constexpr int group_columns(int element_bits) { return element_bits == 32 ? 2 : 4; }

// The code for a group whose kept columns are the bits of `kept`. The earliest others make up a shortfall,
// and any beyond the first two are dropped. A float32 counts as two columns.
constexpr uint32 position_code(int element_bits, uint32 kept) {
  constexpr uint64 codes = 0x498E'4DCC'4988'4444;
  if (element_bits == 32) return kept == 2 ? 0xE : 0x4;
  return static_cast<uint32>(codes >> 4 * kept) & 0xF;
}

// The column of its group that a kept element, the first or the second, came from.
constexpr uint32 kept_column(int element_bits, uint32 code, int which) {
  return element_bits == 32 ? code >> 1 & 1 : code >> 2 * which & 3;
}

struct SparseRun {
  Run values;        // Four.
  uint32 positions;  // Two codes, or four for float32.
};

// `run` is zero wherever `kept` has no bit.
TILEMUL_INLINE SparseRun compress_run(const Run& run, uint32 kept) {
  return as_constant<8, 16, 32>(run.bits, [&]<int bits>() {
    constexpr int columns = group_columns(bits);
    Lanes values;
    uint32 positions = 0;
#pragma unroll
    for (int slot = 0; slot < kept_in_run; ++slot) {
      const int group = slot / (columns / 2);
      const uint32 code = position_code(bits, kept >> group * columns & low_bits(columns));
      const uint64 elements =
          bits == 8 ? run.words[group] : run.words[2 * group] | uint64{run.words[2 * group + 1]} << 32;
      values[slot] =
          static_cast<uint32>(elements >> kept_column(bits, code, slot % 2) * bits) & low_bits(bits);
      positions |= code << 4 * group;
    }
    return SparseRun{Run::of(bits, values), positions};
  });
}

TILEMUL_INLINE Lanes expand_run(const SparseRun& sparse) {
  const Lanes values = sparse.values.lanes();
  return as_constant<16, 32>(larger(sparse.values.bits, 16), [&]<int bits>() {
    constexpr int columns = group_columns(bits);
    return Lanes::of([&](int i) {
      const uint32 code = sparse.positions >> 4 * (i / columns);
      const auto column = static_cast<uint32>(i % columns);
      const int first = i / columns * (columns / 2);
      if (columns == 4 && kept_column(bits, code, 1) == column) return values[first + 1];
      return kept_column(bits, code, 0) == column ? values[first] : 0U;
    });
  });
}

// The two arrays of one Sparse matrix. `count` is how many of a run's columns the matrix has.
template <class Machine>
class SparsePlanes {
 public:
  TILEMUL_INLINE SparsePlanes(const Array& values, const Array& positions, Type type, const Batch& batch)
      : values_(values, type, batch),
        positions_(positions, Type::uint8, batch),
        columns_(group_columns(bits_in(type))) {}

  [[nodiscard]] TILEMUL_INLINE SparseRun load(int64 row, int64 column, int count) const {
    SparseRun sparse{.values = values_.load_run(row, column / 2, kept(count), 0, kept_in_run),
                     .positions = 0};
#pragma unroll
    for (int byte = 0; byte < 2; ++byte) {
      if (has_byte(byte, count))
        sparse.positions |= positions_.load(row, first_byte(column) + byte) << 8 * byte;
    }
    return sparse;
  }

  TILEMUL_INLINE void store(int64 row, int64 column, const SparseRun& sparse, int count) const {
    values_.store_run(row, column / 2, sparse.values, kept(count), kept_in_run);
#pragma unroll
    for (int byte = 0; byte < 2; ++byte) {
      if (has_byte(byte, count))
        positions_.store(row, first_byte(column) + byte, sparse.positions >> 8 * byte);
    }
  }

 private:
  [[nodiscard]] TILEMUL_INLINE int kept(int count) const { return ((count + columns_ - 1) & -columns_) >> 1; }
  [[nodiscard]] TILEMUL_INLINE int64 first_byte(int64 column) const {
    return column >> (columns_ == 2 ? 2 : 3);
  }
  [[nodiscard]] TILEMUL_INLINE bool has_byte(int byte, int count) const {
    return byte * 2 * columns_ < smaller(count, run_length);
  }

  Plane<Machine> values_;
  Plane<Machine> positions_;
  int columns_;
};

}  // namespace tilemul::formats
