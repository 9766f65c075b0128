// W4A8: what an instruction set gives the loop nest to multiply int8 in A by int4 or MXFP4 in B.
//
// Products are summed in integers, exactly, over each *run* of K within which no scale changes. The run's two
// scales then multiply its sum into a float32 total. Like cpu/kernels.hpp, this holds plain data only.
#pragma once

#include "cpu/kernels.hpp"

namespace tilemul::cpu {

// A packed row of A, or column of B, holds a block's words and then the terms of each of its runs.
inline constexpr std::int64_t w4a8_depth_words = 256;
inline constexpr std::int64_t w4a8_most_runs = 32;
inline constexpr std::int64_t w4a8_row_bytes = 4 * w4a8_depth_words + 16 * w4a8_most_runs + cache_line_bytes;
inline constexpr std::int64_t w4a8_column_words = w4a8_depth_words + 2 * w4a8_most_runs;

// The dot kernel has terms for every vector of A, which take as much room as its elements.
inline constexpr std::int64_t w4a8_dot_element_bytes = 2;
inline constexpr std::int64_t w4a8_dot_columns = 4;

// What a micro-kernel must know of the packed operands.
struct W4A8Groups {
  std::int64_t group_depth;
  bool has_zeros;
};

// Slabs have contiguous lines, and those of B are of its codes. Of the GroupScales, a packer reads only the
// tables of its own operand.
struct W4A8Kernels {
  BlockSizes sizes;
  std::int64_t row_multiple;  // The micro-kernel takes as long for fewer rows.
  void (*pack_a)(const Slab& from, const GroupScales&, std::byte* to);
  void (*pack_b)(const Slab& from, const GroupScales&, std::byte* to, std::int64_t panel_bytes);
  void (*multiply)(const MicroTile&, W4A8Groups);

  void (*pack_a_for_dots)(const Slab& from, const GroupScales&, std::byte* to, std::int64_t row_bytes);
  void (*multiply_by_dots)(const DirectBlock&, const GroupScales&);
  double dot_products_per_cycle;
};

// Each may be called only on a processor that has the instructions.
namespace generic {
W4A8Kernels w4a8_kernels();
}
namespace avx2 {
W4A8Kernels w4a8_kernels();
}
namespace avx512 {
W4A8Kernels w4a8_kernels();
}
namespace avx512_vnni {
W4A8Kernels w4a8_kernels();
}
namespace amx {
W4A8Kernels w4a8_kernels();
}
namespace neon {
W4A8Kernels w4a8_kernels();
}
namespace neon_dotprod {
W4A8Kernels w4a8_kernels();
}

}  // namespace tilemul::cpu
