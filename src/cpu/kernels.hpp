// What an instruction set gives the loop nest: kernels and block sizes, for each input type.
//
// Kernels work on *words*. A word is what one lane of a multiply-add takes from each operand: a float, a
// double, or a group of two or four narrow values that are neighbours along K. It is as wide as a sum.
//
// Files built for wider instruction sets include this one, so it holds plain data only: an inline function
// here could be emitted with their instructions and then be chosen by the linker for everyone.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/encoded.hpp"
#include "cpu/passes.hpp"

namespace tilemul::cpu {

inline constexpr std::int64_t cache_line_bytes = 64;

// Part of an operand in the caller's memory. A line is a row of A or a column of B. Strides are in bytes.
struct Slab {
  const std::byte* data;
  std::int64_t line_stride;
  std::int64_t depth_stride;
  std::int64_t lines;
  std::int64_t depth;
};

// sums = previous + a @ b, for one register tile. Always writes every column of the tile, and may write
// every row.
struct MicroTile {
  const std::byte* a;  // Packed rows, each a cache line longer than depth_words.
  const std::byte* b;  // One packed panel.
  std::int64_t words;
  std::int64_t rows;
  std::int64_t columns;
  const std::byte* previous;  // A dense tile, or null for zeros.
  std::byte* sums;
  std::int64_t sums_stride;
  Lookahead* lookahead;
};

// sums (+)= a @ b with b read where it lies. May write columns up to the next multiple of its kernel's.
struct DirectBlock {
  const std::byte* a;  // Packed rows.
  std::int64_t a_stride;
  std::int64_t rows;
  Slab b;
  bool accumulate;
  std::byte* sums;
  std::int64_t sums_stride;
  std::byte* spare;  // As large as the sums.
};

inline constexpr int direct_rows = 4;                 // In a register tile.
inline constexpr std::int64_t direct_tile_rows = 32;  // The most in one block.
inline constexpr std::int64_t row_kernel_column_multiple = 64;
inline constexpr std::int64_t direct_column_multiple = 16;  // For the other two.

struct BlockSizes {
  std::int64_t micro_rows;
  std::int64_t micro_columns;
  std::int64_t depth_words;  // Fixes the order of every sum, so it depends on nothing but the kernel.
  std::int64_t tile_extent;  // The most rows, and columns, of the result that one thread works on at once.
  double products_per_cycle;
};

// Reads B in place, for products with few rows.
struct DirectKernel {
  void (*pack_a)(const Slab& from, std::byte* to, std::int64_t row_bytes);
  void (*multiply)(const DirectBlock&);
  std::int64_t columns;  // Of its register tile.
  double products_per_cycle;
};

using MultiplyDecoding = void (*)(const DirectBlock&, const GroupScales&);

// For one dense type. Every other operand is decoded to such a type, a patch at a time.
struct KernelSet {
  BlockSizes sizes;
  DType sum_dtype;
  std::int64_t word_bytes;
  std::int64_t word_depth;     // Elements in a word.
  std::int64_t word_multiple;  // Packing pads K with zeros to a multiple of this many words.
  std::int64_t lanes;

  // A becomes rows of words. The cache line before each row belongs to the packer.
  void (*pack_a)(const Slab& from, std::byte* to, std::int64_t row_bytes);
  // B becomes panels, each holding micro_columns words for every step along K.
  void (*pack_b)(const Slab& from, std::byte* to, std::int64_t panel_bytes);
  void (*multiply)(const MicroTile&);
  EpilogueKernels epilogue;

  DirectKernel rows;       // For B with contiguous rows.
  DirectKernel dots;       // For B with contiguous columns. Each lane keeps a sum of its own.
  DirectKernel columns;    // The same, with the rows of A across the lanes. May be absent.
  bool rows_match_packed;  // Whether `rows` adds in the same order as the micro-kernel.

  Decoders decoders;
  // These stand in for dots.multiply, where A is float32. The second, which may be absent, is quicker for
  // some operands, and gives the rest to the first.
  MultiplyDecoding multiply_decoding;
  void (*multiply_nibbles)(const DirectBlock&, const GroupScales&, MultiplyDecoding in_floats);
  // The most rows for which they take a sparse B, of float32 and of 16 bits. For more it is quicker to expand
  // B once.
  std::int64_t most_sparse_rows_32;
  std::int64_t most_sparse_rows_16;

  // If set, these bracket a thread's calls of `multiply` and of columns.multiply, and those of the W4A8
  // micro-kernel. No instruction will add up more than `run_depth` bytes of a row.
  void (*enter)(std::int64_t run_depth);
  void (*leave)();
};

// Each may be called only on a processor that has the instructions.
namespace generic {
KernelSet kernels(DType input);
}
namespace avx2 {
KernelSet kernels(DType input);
}
namespace avx512 {
KernelSet kernels(DType input);
}
namespace avx512_vnni {
KernelSet kernels(DType input);
}
namespace avx512_bf16 {
KernelSet kernels(DType input);
}
namespace amx {
KernelSet kernels(DType input);
}
namespace neon {
KernelSet kernels(DType input);
}
namespace neon_dotprod {
KernelSet kernels(DType input);
}

}  // namespace tilemul::cpu
