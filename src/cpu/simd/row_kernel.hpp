// For products with few rows and a B whose rows are contiguous, where packing would cost as much as
// multiplying.
//
// A band of B's rows is swept from left to right, and the sums wait in the cache for the next band. The first
// rows of A meet each piece of B as it is decoded, and any others find it in a small stash. Each sum is the
// same chain as in the micro-kernel, so the bits are the same.
#pragma once

#include "cpu/simd/micro_kernel.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

// Rows is the number of rows in the first register tile. Stashes says whether more follow.
template <class Format, int Rows, int Vectors, bool Stashes>
class RowKernel {
 public:
  [[gnu::noinline]] static void run(const DirectBlock& given) {
    const DirectBlock block = given;
    const Slab& b = block.b;
    const std::int64_t width_bytes = b.lines * element_bytes;
    const std::int64_t lead_bytes =
        smaller(most_lead_bytes, steps_in(width_bytes, piece_bytes) * piece_bytes);
    std::int64_t depth = 0;
    do {
      const std::int64_t steps = smaller(band_depth, b.depth - depth);
      const Band band{depth / Format::word_depth, steps_in(steps, Format::word_depth),
                      depth + steps == b.depth};
      for (std::int64_t at = 0; at < width_bytes; at += piece_bytes) {
        Piece piece{b.data + depth * b.depth_stride + at, b.depth_stride, lead_bytes};
        if (at + lead_bytes >= width_bytes) {
          piece.lead_bytes += band_depth * b.depth_stride - steps_in(width_bytes, piece_bytes) * piece_bytes;
        } else if (Rows == 1) {
          piece.lead_bytes = 0;  // With so little to do between loads, the hardware's prefetcher is better.
        }
        alignas(cache_line_bytes) std::byte padded[band_depth * piece_bytes];
        if (at + piece_bytes > width_bytes || steps % Format::word_depth != 0) [[unlikely]] {
          copy_padded(padded, piece_bytes, band.words * Format::word_depth, piece.data, piece.stride,
                      smaller(piece_bytes, width_bytes - at), steps);
          piece = {padded, piece_bytes, 0};
        }
        multiply_piece(block, band, piece, at / element_bytes * bytes_of<Word>);
      }
      depth += band_depth;
    } while (depth < b.depth);
  }

 private:
  using Word = typename Format::Word;
  using Words = Vector<Word>;
  using Arithmetic = typename Format::Arithmetic;
  static constexpr std::int64_t element_bytes = bytes_of<typename Format::Element>;
  static constexpr std::int64_t piece_bytes = Vectors * lanes<Word> * element_bytes;
  // Rows of B often share their sets in the first-level cache, which has as few as eight ways.
  static constexpr bool light = !Stashes && Format::word_depth == 1 && piece_bytes == cache_line_bytes;
  static constexpr std::int64_t most_lead_bytes = piece_bytes >= 128 || light ? 512 : Stashes ? 128 : 256;
  // A deeper band moves the sums less often, but is more streams than the hardware can follow.
  static constexpr std::int64_t band_depth =
      Rows == 1 || light ? 8 : (Stashes ? 32 : 16) * smaller(Format::word_depth, 2);
  static_assert(row_kernel_column_multiple % (Vectors * lanes<Word>) == 0);

  struct Band {
    std::int64_t first_word;
    std::int64_t words;
    bool last;
  };

  struct Piece {
    const std::byte* data;
    std::int64_t stride;
    std::int64_t lead_bytes;  // From a row of this piece to the memory to prefetch. 0 for none.
  };

  [[gnu::always_inline]] static void multiply_piece(const DirectBlock& block, const Band& band, Piece piece,
                                                    std::int64_t sums_offset) {
    Words stash[band_depth / Format::word_depth][Vectors];
    multiply_tile<Rows>(block, band, 0, sums_offset, [&](std::int64_t word, int vector) {
      const std::byte* const from = piece.data + word * Format::word_depth * piece.stride;
      if (vector == 0 && (Rows > 1 || piece.lead_bytes != 0))
        prefetch_word(from + piece.lead_bytes, piece.stride);
      const Words words = decode_in_place<Format, false>(from, piece.stride, vector);
      if constexpr (Stashes) stash[word][vector] = words;
      return words;
    });
    if constexpr (Stashes) {
      for (std::int64_t row = Rows; row < block.rows; row += Rows) {
        with_constant<Rows>(
            block.rows - row, [&]<int Count>() __attribute__((always_inline)) {
              multiply_tile<Count>(block, band, row, sums_offset,
                                   [&](std::int64_t word, int vector) { return stash[word][vector]; });
            });
      }
    }
  }

  [[gnu::always_inline]] static void prefetch_word(const std::byte* from, std::int64_t stride) {
#pragma GCC unroll 4
    for (int step = 0; step < Format::word_depth; ++step) {
#pragma GCC unroll 4
      for (int at = 0; at < piece_bytes; at += cache_line_bytes) prefetch_to_l2(from + step * stride + at);
    }
  }

  template <int Count, class ReadB>
  [[gnu::always_inline]] static void multiply_tile(const DirectBlock& block, const Band& band,
                                                   std::int64_t first_row, std::int64_t sums_offset,
                                                   const ReadB& read_b) {
    const std::int64_t offset = first_row * block.sums_stride + sums_offset;
    const std::byte* const a = block.a + first_row * block.a_stride + band.first_word * bytes_of<Word>;
    RegisterTile<Arithmetic, Count, Vectors> registers;
    if (band.first_word == 0) {
      registers.start(a, block.a_stride);
    } else {
      registers.read(block.spare + offset, block.sums_stride);
    }
    const auto step = [&](std::int64_t word) __attribute__((always_inline)) {
      registers.step(
          [&](int row) { return broadcast(load<Word>(a + row * block.a_stride + word * sizeof(Word))); },
          [&](int vector) { return read_b(word, vector); });
    };
    if (!band.last) [[likely]] {
#pragma GCC unroll 8
      for (std::int64_t word = 0; word < band_depth / Format::word_depth; ++word) step(word);
      return registers.write(block.spare + offset, block.sums_stride);
    }
    for (std::int64_t word = 0; word < band.words; ++word) step(word);
    if constexpr (splits_pairs<Format>) {
#pragma GCC unroll 16
      for (int i = 0; i < Count * Vectors; i += 2) {
        interleave(registers.sums[i / Vectors][i % Vectors], registers.sums[i / Vectors][i % Vectors + 1]);
      }
    }
    if (block.accumulate) registers.add(block.sums + offset, block.sums_stride);
    registers.write(block.sums + offset, block.sums_stride);
  }
};

template <class Format, int Vectors>
void multiply_by_rows(const DirectBlock& block) {
  if (block.rows > direct_rows) return RowKernel<Format, direct_rows, Vectors, true>::run(block);
  with_constant<direct_rows>(block.rows, [&]<int Rows>() {
    RowKernel<Format, Rows, direct_width(Rows, Vectors), false>::run(block);
  });
}

}  // namespace tilemul::cpu::TILEMUL_ISA
