// For products with few rows and a B whose columns are contiguous, as a linear layer's weight is.
//
// Vectors lie along K, and their lanes are added up at the end of the block. The columns of a register tile
// are far apart, so that each goes on into its neighbour and memory sees a few long streams.
#pragma once

#include "cpu/simd/micro_kernel.hpp"
#include "cpu/simd/pack.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

// One turn of the loop takes a cache line of each column.
template <class Format>
inline constexpr std::int64_t line_depth = cache_line_bytes / bytes_of<typename Format::Element>;

template <class Format>
inline constexpr int line_vectors = line_depth<Format> / Format::word_depth / lanes<typename Format::Word>;

// Pads each row with zeros to whole turns, and puts it in the order in which B is decoded.
template <class Format>
void pack_a_for_dots(const Slab& from, std::byte* to, std::int64_t row_bytes) {
  pack_a<Format>(from, to, row_bytes);
  const std::int64_t filled = steps_in(from.depth, Format::word_depth * lanes<typename Format::Word>);
  const std::int64_t vectors = steps_in(filled, line_vectors<Format>) * line_vectors<Format>;
  for (std::byte* row = to; row < to + from.lines * row_bytes; row += row_bytes) {
    for (std::int64_t i = filled; i < vectors; ++i) store(row + i * vector_bytes, Floats{});
    if constexpr (splits_pairs<Format>) {
      for (std::byte* pair = row; pair < row + vectors * vector_bytes; pair += 2 * sizeof(Floats)) {
        auto evens = load<Floats>(pair);
        auto odds = load<Floats>(pair + vector_bytes);
        deinterleave(evens, odds, std::make_integer_sequence<int, lanes<float>>{});
        store(pair, evens);
        store(pair + vector_bytes, odds);
      }
    }
  }
}

// Multiplies Rows rows of A by the columns first_column + i * spacing.
template <class Format, int Rows, int Columns>
[[gnu::noinline]] void multiply_dots(const DirectBlock& block, std::int64_t first_row,
                                     std::int64_t first_column, std::int64_t spacing) {
  using Word = typename Format::Word;
  using Arithmetic = typename Format::Arithmetic;
  constexpr std::int64_t element_bytes = bytes_of<typename Format::Element>;
  constexpr std::int64_t lead_bytes = 512;
  const Slab& slab = block.b;
  const std::int64_t a_stride = block.a_stride;
  const std::byte* const first_a = block.a + first_row * a_stride;
  const std::int64_t whole_bytes = slab.depth / line_depth<Format> * cache_line_bytes;
  const std::int64_t ragged_bytes = slab.depth * element_bytes - whole_bytes;

  const std::byte* b[Columns];  // Past the last column, that column again.
  alignas(cache_line_bytes) std::byte ragged[Columns][cache_line_bytes];
#pragma GCC unroll 4
  for (int i = 0; i < Columns; ++i) {
    b[i] = slab.data + smaller(first_column + i * spacing, slab.lines - 1) * slab.line_stride;
    if (ragged_bytes > 0) copy_padded(ragged[i], cache_line_bytes, 1, b[i] + whole_bytes, 0, ragged_bytes, 1);
  }

  // If several tiles pass over these columns, each fetches its share of the next ones.
  const std::int64_t passes = steps_in(block.rows, direct_rows);
  const std::int64_t fetch_step = steps_in(cache_line_bytes, passes);
  std::int64_t fetch =
      passes == 1 ? lead_bytes : slab.line_stride + first_row / direct_rows * whole_bytes / passes;

  RegisterTile<Arithmetic, Rows, Columns> registers{};
  const std::byte* a = first_a;
  const auto turn = [&](const auto& line_of) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (int vector = 0; vector < line_vectors<Format>; ++vector, a += vector_bytes) {
      registers.step([&](int row) { return in_register(load<Vector<Word>>(a + row * a_stride)); },
                     [&](int column) { return decode_in_place<Format, true>(line_of(column), 0, vector); });
    }
  };
  for (std::int64_t at = 0; at < whole_bytes; at += cache_line_bytes, fetch += fetch_step) {
#pragma GCC unroll 4
    for (int i = 0; i < Columns; ++i) prefetch_to_l2(b[i] + fetch);
    turn([&](int column) { return b[column] + at; });
  }
  if (ragged_bytes > 0) turn([&](int column) { return ragged[column]; });

  registers.for_each([&](Vector<Word> lane_sums, int row, int i) __attribute__((always_inline)) {
    const std::int64_t column = first_column + i * spacing;
    if (column >= slab.lines) return;
    std::byte* const to = block.sums + (first_row + row) * block.sums_stride + column * bytes_of<Word>;
    const Word sum = add_lanes<Word>(lane_sums) + first_sum<Arithmetic>(first_a + row * a_stride);
    store<Word>(to, block.accumulate ? load<Word>(to) + sum : sum);
  });
}

template <class Format, int Columns>
void multiply_by_dots(const DirectBlock& block) {
  if (block.rows == 1) {
    constexpr int width = direct_width(1, Columns);
    const std::int64_t spacing = steps_in(block.b.lines, width);
    for (std::int64_t column = 0; column < spacing; ++column)
      multiply_dots<Format, 1, width>(block, 0, column, spacing);
    return;
  }
  const std::int64_t spacing = steps_in(block.b.lines, Columns);
  for (std::int64_t column = 0; column < spacing; ++column) {
    for (std::int64_t row = 0; row < block.rows; row += direct_rows) {
      with_constant<direct_rows>(block.rows - row, [&]<int Rows>() {
        multiply_dots<Format, Rows, Columns>(block, row, column, spacing);
      });
    }
  }
}

}  // namespace tilemul::cpu::TILEMUL_ISA
