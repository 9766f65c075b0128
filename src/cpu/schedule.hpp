// How a product is cut up: into tiles of the result, each of which one thread takes through all of K, and
// into blocks that fit the caches. Only `depth` affects the bits, and it follows from the kernels alone.
#pragma once

#include "core/arithmetic.hpp"
#include "cpu/method.hpp"

namespace tilemul::cpu {

// Where the parts of one thread's scratch memory begin, in bytes. None grows beyond the block sizes.
struct Scratch {
  std::int64_t a;
  std::int64_t b;
  std::int64_t strip;    // Finished sums, on their way to the epilogue.
  std::int64_t partial;  // Sums over the blocks of K so far.
  std::int64_t carry;    // int64 sums over the spans of K so far.
  std::int64_t bytes;
};

// Columns are the result's. Under a gated activation each stands for two of B, one in each of two halves.
struct Schedule {
  Problem problem;  // Oriented.
  KernelSet kernels;
  Path path;
  std::int64_t halves;

  std::int64_t depth;          // Elements of K in a block.
  std::int64_t span;           // Elements of K, in whole blocks, that a sum can take without overflow.
  std::int64_t slice_rows;     // Rows of A that are packed at once.
  std::int64_t block_columns;  // Columns of B that are packed at once, to stay in the second-level cache.
  std::int64_t tile_rows;
  std::int64_t tile_columns;
  std::int64_t tiles_per_task;
  int threads;

  std::int64_t a_stride;
  std::int64_t panel_bytes;
  std::int64_t half_bytes;  // Of a row of the strip.
  std::int64_t strip_stride;
  Scratch scratch;

  [[nodiscard]] std::int64_t row_tiles() const { return divide_up(problem.m, tile_rows); }
  [[nodiscard]] std::int64_t column_tiles() const { return divide_up(problem.n, tile_columns); }
  [[nodiscard]] std::int64_t tiles() const { return problem.batch_count() * row_tiles() * column_tiles(); }
};

// Uses fewer than `most_threads` where more would not repay the time that it takes to wake them.
[[nodiscard]] Schedule make_schedule(const Problem& oriented_problem, const KernelSet& kernels, Path path,
                                     int most_threads);

}  // namespace tilemul::cpu
