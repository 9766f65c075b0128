// Operands that kernels cannot read as they lie, and what an instruction set gives the loop nest to decode
// them. Like kernels.hpp, which includes it, this holds plain data only.
//
// A *run* lies along the axis that an operand is stored along, which may or may not be K. A *position* is an
// index along a run.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tilemul/problem.hpp"

namespace tilemul::cpu {

// Decoding starts at multiples of this many positions, which are whole units of every format.
inline constexpr std::int64_t decoding_step = 32;

// Stands for whole_axis. It is longer than any axis, and a multiple of every usual block.
inline constexpr std::int64_t endless_block = std::int64_t{1} << 62;

// One axis of an array whose every element may stand for a block of indices.
struct Axis {
  std::int64_t stride;  // In bytes.
  std::int64_t block;
};

// Absent if data is null.
struct Plane {
  const std::byte* data;
  DType dtype;
  Axis runs;
  Axis positions;
};

struct Encoded {
  Storage storage;
  PackedFormat format;
  Plane values;  // Elements, codes or kept values.
  Plane scale;
  Plane zeros;
  Plane row_scale;
  Plane position_codes;
};

// The indices first + i * step.
struct Indices {
  std::int64_t first;
  std::int64_t step;
  std::int64_t count;
};

// Positions from `first`, a multiple of decoding_step, up to `end`.
struct Patch {
  Indices runs;
  std::int64_t first;
  std::int64_t end;
};

// Where a patch goes. There must be room for the last run as float32, rounded up to decoding_step.
struct Staging {
  std::byte* data;
  DType dtype;
  std::int64_t run_stride;
};

// totals = (accumulate ? totals : 0) + sums * row_scales[row] * column_scales[column], in whole vectors.
struct ScaledSums {
  const std::byte* sums;
  DType dtype;        // float32 or int32.
  std::byte* totals;  // float32. May be the sums.
  std::int64_t stride;
  std::int64_t rows;
  std::int64_t columns;
  const float* row_scales;
  const float* column_scales;
  bool accumulate;
};

// Memory that will be wanted soon, as runs of bytes. Kernels fetch it piecemeal, behind their arithmetic.
struct Lookahead {
  const std::byte* run;
  std::int64_t run_stride;
  std::int64_t run_bytes;
  std::int64_t runs_left;
  std::int64_t offset_bytes;
  std::int64_t cache_lines_per_call;
};

// How to decode B in registers, and the scales of each group along K. Tables are [group][line].
struct GroupScales {
  Storage storage;
  PackedFormat format;
  DType dtype;
  std::int64_t group_depth;
  const float* of_b;
  const float* zeros;  // Or null, like the next two.
  const float* of_a;
  const float* of_lines;       // Of B's, for all of K.
  const std::byte* positions;  // Of a sparse B's first line, which has no scales. Otherwise null.
  std::int64_t positions_stride;
  bool first_patch;  // Otherwise A is as at the last call, and so is the spare memory.
  Lookahead next;    // Scales of B that later patches will read.
};

inline constexpr std::int64_t decoding_rows = 8;       // The most that share one decoding of B.
inline constexpr std::int64_t most_group_depth = 256;  // A group divides it, or is the whole block.

// In a tile of so few rows, each has spare memory: this many bytes for every stretch of K.
inline constexpr std::int64_t nibble_rows = 2;
inline constexpr int whole_stretch_depth = 128;
inline constexpr std::int64_t whole_stretch_bytes = 1728;

inline constexpr std::int64_t group_table_lines = 128;
inline constexpr std::int64_t group_table_stride = group_table_lines + 16;  // Spreads it over a cache's sets.

// The elements at `indices` along an axis, in each of some rows. Each row may be written up to the next whole
// vector.
struct TableToRead {
  const std::byte* from;
  DType dtype;
  Axis axis;
  Indices indices;
  std::int64_t rows;
  std::int64_t from_stride;  // In bytes.
  float* to;
  std::int64_t to_stride;  // In floats.
};

struct Decoders {
  void (*decode)(const Encoded&, const Patch&, const Staging&);
  void (*read_table)(const TableToRead&);
  void (*scale_sums)(const ScaledSums&);
};

}  // namespace tilemul::cpu
