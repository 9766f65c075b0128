// Kernels for products with few rows, where packing B would cost as much as multiplying by it. They read B
// once from memory, in long runs, and decode it in registers. Rows of A beyond one register tile reuse each
// piece of B from the first-level cache, while the next piece is on its way.
#pragma once

#include "cpu/simd/micro_kernel.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

inline constexpr int direct_rows = 4;

// B has contiguous rows. A band of them is swept from left to right, the sums waiting in the cache for the
// next band. Each sum is the same chain as in the micro-kernel.
template <class Format, int MostVectors>
class RowKernel {
 public:
  static void run(const DirectBlock& block) {
    const std::int64_t words = steps_in(block.b.depth, Format::word_depth);
    const std::int64_t whole_words = block.b.depth / Format::word_depth;
    std::int64_t word = 0;
    do {
      const Band band{word, smaller(band_words, words - word), word + band_words >= words};
      const std::int64_t inside = word + band.words <= whole_words ? block.b.lines : 0;
      std::int64_t column = sweep<MostVectors, false>(block, band, 0, inside);
      column = sweep<1, false>(block, band, column, inside);
      sweep<1, true>(block, band, column, block.b.lines + lanes<Word> - 1);
      word += band_words;
    } while (word < words);
  }

 private:
  using Word = typename Format::Word;
  using Arithmetic = typename Format::Arithmetic;
  static constexpr std::int64_t element_bytes = bytes_of<typename Format::Element>;
  // Rows of B that are a power of two apart share one set of the cache, which has eight ways.
  static constexpr std::int64_t band_words = Format::word_depth == 1 ? 8 : 4;

  struct Band {
    std::int64_t first_word;
    std::int64_t words;
    bool last;
  };

  // Returns the first column that it has not done.
  template <int Vectors, bool Edge>
  [[gnu::noinline]] static std::int64_t sweep(const DirectBlock& given, const Band band, std::int64_t column,
                                              std::int64_t end) {
    const DirectBlock block = given;
    for (; column + Vectors * lanes<Word> <= end; column += Vectors * lanes<Word>) {
      for (std::int64_t row = 0; row < block.rows; row += direct_rows) {
        with_constant<direct_rows>(
            block.rows - row, [&]<int Rows>() __attribute__((always_inline)) {
              multiply_tile<Rows, Vectors, Edge>(block, band, row, column);
            });
      }
    }
    return column;
  }

  template <int Rows, int Vectors, bool Edge>
  [[gnu::always_inline]] static void multiply_tile(const DirectBlock& block, const Band& band,
                                                   std::int64_t first_row, std::int64_t column) {
    constexpr std::int64_t b_vector_bytes = lanes<Word> * element_bytes;
    const std::int64_t word_stride = block.b.depth_stride * Format::word_depth;
    const std::int64_t offset = first_row * block.sums_stride + column * bytes_of<Word>;
    const std::byte* a = block.a + first_row * block.a_stride + band.first_word * bytes_of<Word>;
    const std::byte* b = block.b.data + band.first_word * word_stride + column * element_bytes;

    RegisterTile<Arithmetic, Rows, Vectors> registers;
    if (band.first_word == 0) {
      registers.start(a, block.a_stride);
    } else {
      registers.read(block.spare + offset, block.sums_stride);
    }
    for (std::int64_t word = 0; word < band.words; ++word, a += sizeof(Word), b += word_stride) {
      if (first_row == 0) {
        for (int step = 0; step < Format::word_depth; ++step) {
          for (std::int64_t at = 0; at < Vectors * b_vector_bytes; at += cache_line_bytes) {
            prefetch_to_l2(b + band_words * word_stride + step * block.b.depth_stride + at);
          }
        }
      }
      registers.step([&](int row) { return broadcast(load<Word>(a + row * block.a_stride)); },
                     [&](int vector) {
                       return prepare_b<Arithmetic>(
                           Edge ? Reader<Format>::across(block.b, column, band.first_word + word)
                                : Format::across(b + vector * b_vector_bytes, block.b.depth_stride));
                     });
    }
    if (band.last && block.accumulate) registers.add(block.sums + offset, block.sums_stride);
    registers.write((band.last ? block.sums : block.spare) + offset, block.sums_stride);
  }
};

// B has contiguous columns. Vectors lie along K, and their lanes are added up at the end of the block.
template <class Format, int Columns>
class DotKernel {
 public:
  static void run(const DirectBlock& block) {
    for (std::int64_t column = 0; column < block.b.lines; column += Columns) {
      for (std::int64_t row = 0; row < block.rows; row += direct_rows) {
        with_constant<direct_rows>(block.rows - row,
                                   [&]<int Rows>() { multiply_tile<Rows>(block, row, column); });
      }
    }
  }

 private:
  using Word = typename Format::Word;
  using Words = Vector<Word>;
  using Arithmetic = typename Format::Arithmetic;
  static constexpr std::int64_t step_depth = lanes<Word> * Format::word_depth;
  static constexpr std::int64_t step_bytes = step_depth * bytes_of<typename Format::Element>;
  static_assert(Columns <= direct_overrun_columns);

  template <int Rows>
  [[gnu::noinline]] static void multiply_tile(const DirectBlock& block, std::int64_t first_row,
                                              std::int64_t first_column) {
    const Slab& slab = block.b;
    const std::int64_t a_stride = block.a_stride;
    const std::byte* const a = block.a + first_row * a_stride;
    const std::byte* b[Columns];  // Past the last column, that column again.
    for (int column = 0; column < Columns; ++column) {
      b[column] = slab.data + smaller(first_column + column, slab.lines - 1) * slab.line_stride;
    }
    const std::int64_t ahead_bytes = Columns * slab.line_stride;
    const std::int64_t steps = slab.depth / step_depth;

    Words last[Columns];  // Read first, so that no call disturbs the registers.
    const bool ragged = steps * step_depth < slab.depth;
    for (int column = 0; ragged && column < Columns; ++column) {
      last[column] = Reader<Format>::along(slab, first_column + column, steps * lanes<Word>);
    }

    RegisterTile<Arithmetic, Rows, Columns> registers{};
    const auto multiply_step = [&](std::int64_t step, const auto& read_b) __attribute__((always_inline)) {
      registers.step(
          [&](int row) { return in_register(load<Words>(a + row * a_stride + step * vector_bytes)); },
          [&](int column) { return prepare_b<Arithmetic>(read_b(column)); });
    };
    for (std::int64_t step = 0; step < steps; ++step) {
      if (first_row == 0) {
        for (const std::byte* column : b) prefetch_to_l2(column + ahead_bytes + step * step_bytes);
      }
      multiply_step(step, [&](int column) { return Format::along(b[column] + step * step_bytes); });
    }
    if (ragged) multiply_step(steps, [&](int column) { return last[column]; });

    std::byte* const sums = block.sums + first_row * block.sums_stride + first_column * bytes_of<Word>;
    registers.for_each([&](Words lane_sums, int row, int column) __attribute__((always_inline)) {
      std::byte* const to = sums + row * block.sums_stride + column * bytes_of<Word>;
      const Word sum = add_lanes<Word>(lane_sums) + first_sum<Arithmetic>(a + row * a_stride);
      store<Word>(to, block.accumulate ? load<Word>(to) + sum : sum);
    });
  }
};

}  // namespace tilemul::cpu::TILEMUL_ISA
