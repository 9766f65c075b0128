// Packing: copies a slab of any strides into the order that the kernels read, decoding as it goes.
//
// The slab is read in vectors along whichever axis is closer to contiguous. If that is the axis the packed
// form wants, vectors are stored as they come; otherwise squares of them are transposed in registers.
#pragma once

#include "cpu/simd/formats.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

// The decoders for any position in a slab of any strides. What lies outside the slab reads as zero.
template <class Format>
struct Reader {
  using Element = typename Format::Element;
  using Words = Vector<typename Format::Word>;
  static constexpr std::int64_t count = lanes<typename Format::Word>;
  static constexpr std::int64_t size = bytes_of<Element>;
  static constexpr std::int64_t word_depth = Format::word_depth;

  [[gnu::noinline]] static Words along(const Slab& slab, std::int64_t line, std::int64_t word) {
    std::byte padded[count * word_depth * size] = {};
    const std::int64_t depth = word * word_depth;
    if (line < slab.lines) {
      copy_elements<Element>(padded, size, slab.data + line * slab.line_stride + depth * slab.depth_stride,
                             slab.depth_stride, smaller(count * word_depth, slab.depth - depth));
    }
    return Format::along(padded);
  }

  [[gnu::noinline]] static Words across(const Slab& slab, std::int64_t line, std::int64_t word) {
    std::byte padded[word_depth * count * size] = {};
    const std::int64_t depth = word * word_depth;
    for (std::int64_t step = 0; step < smaller(word_depth, slab.depth - depth); ++step) {
      copy_elements<Element>(padded + step * count * size, size,
                             slab.data + line * slab.line_stride + (depth + step) * slab.depth_stride,
                             slab.line_stride, smaller(count, slab.lines - line));
    }
    return Format::across(padded, count * size);
  }
};

// A slab as runs of words: a run is a line if AlongDepth, and otherwise one word from every line.
template <class Format, bool AlongDepth>
class Runs {
 public:
  using Words = Vector<typename Format::Word>;

  explicit Runs(const Slab& slab) : slab_(slab) {
    const std::int64_t whole_words = slab.depth / Format::word_depth;
    const bool contiguous = (AlongDepth ? slab.depth_stride : slab.line_stride) == element_bytes;
    whole_runs_ = AlongDepth ? slab.lines : whole_words;
    whole_length_ = !contiguous ? 0 : AlongDepth ? whole_words : slab.lines;
    run_stride_ = AlongDepth ? slab.line_stride : slab.depth_stride * Format::word_depth;
  }

  // Whether the vectors at `position` of every run before `end_run` can be loaded straight from memory.
  [[nodiscard]] bool inside(std::int64_t end_run, std::int64_t position) const {
    return end_run <= whole_runs_ && position + lanes<typename Format::Word> <= whole_length_;
  }

  // Also asks for the same place in a later run, since runs are too short for the hardware to foresee.
  [[nodiscard]] Words read_inside(std::int64_t run, std::int64_t position, std::int64_t runs_ahead) const {
    const std::byte* from =
        slab_.data + run * run_stride_ + position * element_bytes * (AlongDepth ? Format::word_depth : 1);
    for (int step = 0; step < (AlongDepth ? 1 : Format::word_depth); ++step) {
      prefetch_to_l2(from + runs_ahead * run_stride_ + step * slab_.depth_stride);
    }
    return AlongDepth ? Format::along(from) : Format::across(from, slab_.depth_stride);
  }

  [[nodiscard]] Words read_edge(std::int64_t run, std::int64_t position) const {
    return AlongDepth ? Reader<Format>::along(slab_, run, position)
                      : Reader<Format>::across(slab_, position, run);
  }

 private:
  static constexpr std::int64_t element_bytes = bytes_of<typename Format::Element>;

  Slab slab_;
  std::int64_t whole_runs_;
  std::int64_t whole_length_;
  std::int64_t run_stride_;
};

// Calls put(run, position, words) for every vector of `count` runs of `length` words.
template <class Format, bool AlongDepth, class Put>
void copy_runs(const Slab& slab, std::int64_t count, std::int64_t length, Put put) {
  constexpr int step = lanes<typename Format::Word>;
  constexpr int runs_ahead = 4;
  const Runs<Format, AlongDepth> runs(slab);
  for (std::int64_t run = 0; run < count; ++run) {
    std::int64_t position = 0;
    for (; runs.inside(run + 1, position); position += step) {
      put(run, position, runs.read_inside(run, position, runs_ahead));
    }
    for (; position < length; position += step) put(run, position, runs.read_edge(run, position));
  }
}

// Calls put(position, run, words) with vectors that lie across the runs, for whole squares.
template <class Format, bool AlongDepth, class Put>
void transpose_runs(const Slab& slab, std::int64_t count, std::int64_t length, Put put) {
  constexpr int side = lanes<typename Format::Word>;
  const Runs<Format, AlongDepth> runs(slab);
  for (std::int64_t run = 0; run < count; run += side) {
    for (std::int64_t position = 0; position < length; position += side) {
      Vector<typename Format::Word> square[side];
      if (runs.inside(run + side, position)) [[likely]] {
#pragma GCC unroll 16
        for (int i = 0; i < side; ++i) square[i] = runs.read_inside(run + i, position, side);
      } else {
#pragma GCC unroll 16
        for (int i = 0; i < side; ++i) square[i] = runs.read_edge(run + i, position);
      }
      transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < side; ++i) put(position + i, run, square[i]);
    }
  }
}

inline bool reads_best_along_depth(const Slab& slab) {
  const auto distance = [](std::int64_t stride) { return stride < 0 ? -stride : stride; };
  if (slab.line_stride == 0 || slab.depth_stride == 0) return slab.line_stride == 0;
  return distance(slab.depth_stride) <= distance(slab.line_stride);
}

// Pads each row with zeros to a whole vector, and may write rows up to the next multiple of the lane count.
template <class Format>
void pack_a(const Slab& from, std::byte* to, std::int64_t row_bytes) {
  using Word = typename Format::Word;
  using Arithmetic = typename Format::Arithmetic;
  const std::int64_t words = steps_in(from.depth, Format::word_depth);
  const auto put = [=](std::int64_t row, std::int64_t word, Vector<Word> values) {
    store(to + row * row_bytes + word * bytes_of<Word>, values);
  };
  if (reads_best_along_depth(from)) {
    copy_runs<Format, true>(from, from.lines, words, put);
  } else {
    transpose_runs<Format, false>(from, words, from.lines, put);
  }
  if constexpr (RaisesB<Arithmetic>) {
    for (std::byte* row = to; row < to + from.lines * row_bytes; row += row_bytes) {
      Vector<Word> excess{};
      for (std::int64_t word = 0; word < words; word += lanes<Word>) {
        excess = Arithmetic::accumulate(excess, load<Vector<Word>>(row + word * bytes_of<Word>),
                                        prepare_b<Arithmetic>(Vector<Word>{}));
      }
      store<Word>(row - sizeof(Word), -add_lanes<Word>(excess));
    }
  }
}

// Pads with zeros to whole panels, and K to WordMultiple. A panel must have room for a whole vector of words.
template <class Format, int Columns, int WordMultiple = 1>
void pack_b(const Slab& from, std::byte* to, std::int64_t panel_bytes) {
  using Word = typename Format::Word;
  const std::int64_t words = steps_in(from.depth, Format::word_depth * WordMultiple) * WordMultiple;
  const std::int64_t columns = steps_in(from.lines, Columns) * Columns;
  const auto put = [=](std::size_t word, std::size_t column, Vector<Word> values) {
    store(to + column / Columns * panel_bytes + (word * Columns + column % Columns) * sizeof(Word),
          prepare_b<typename Format::Arithmetic>(values));
  };
  if (reads_best_along_depth(from)) {
    transpose_runs<Format, true>(from, columns, words, put);
  } else {
    copy_runs<Format, false>(from, words, columns, put);
  }
}

}  // namespace tilemul::cpu::TILEMUL_ISA
