// What the host tells the parts that every kernel family shares: constants, printed into the source, and
// parameters, passed at each launch. The host includes this file too.
#pragma once

#include "cuda/common/device/epilogue_config.cuh"
#include "cuda/common/device/work_plan.cuh"

namespace tilemul::device {

inline constexpr int widest_swizzle_bytes = 128;  // All the banks of shared memory.

// How a low-bit operand becomes the 16-bit or 8-bit one that the tensor cores take.
struct Decoding {
  DType code = no_dtype;  // Of an operand that is not decoded.
  CodeLayout layout = CodeLayout::linear;
  bool scaled = false;
  bool has_zeros = false;
  DType scale = DType::float32;  // If it is scaled.
  DType result = DType::float32;
  bool mn_major = false;       // The codes, and their groups, run along M or N.
  bool has_row_scale = false;  // Only if they do, since a stored row is then an element of K.
  int table_offset_bytes = 0;  // In shared memory, if the kernel has common/device/pair_table.cuh.

  constexpr int bits() const { return code == no_dtype ? 8 : bits_in(code); }
  constexpr bool is_interleaved() const { return layout == CodeLayout::interleaved; }
  constexpr bool is_to_eight_bits() const { return code != no_dtype && size_of(result) == 1; }
  // How many groups' scales become one, and how many words are staged for it.
  constexpr int merged_groups() const { return is_to_eight_bits() && code == DType::float4_e2m1fn ? 4 : 1; }
  constexpr int scale_words() const { return has_zeros || merged_groups() > 1 ? 2 : 1; }
  constexpr bool operator==(const Decoding&) const = default;
};

inline constexpr int pair_table_bytes = 256 * widest_swizzle_bytes;

// A batch of matrices. Strides count elements.
struct Strided {
  void* data;
  int64 row_stride;
  int64 column_stride;
  int64 inner_batch_stride;
  int64 outer_batch_stride;
  int64 up_offset;  // From a gate column to its up column.
};

// An operand, for threads that read it themselves. Strides count bytes here.
struct Source {
  const uint8* data;
  int64 line_stride;
  int64 inner_batch_stride;
  int64 outer_batch_stride;
  int64 up_offset;
  int64 depth_bytes;  // Of a K-major line. A ragged K has each group's instead.
};

// Scales or zero points: one for each block of lines, and of K. A line is a row of `a` or a
// column of `b`. Under a gated activation, column j of the result has b's line j * line_step, and its up line
// too.
struct ScaleTensor {
  const void* data;
  int64 line_stride;
  int64 depth_stride;
  int64 inner_batch_stride;
  int64 outer_batch_stride;
  Divisor block_lines;
  int32 first_line;
  int32 line_step;
  int32 up_lines;
};

// Scales that change along K.
struct DepthScales {
  ScaleTensor scales;
  Divisor block_depth;
  uint32 last_block;
};

// One of the epilogue's inputs or outputs.
struct EpilogueArray : Strided {
  uint64 number_bits;  // Of an input that is a number, in the type that the program computes in.
  Divisor span;        // A table repeats after so many columns, and a partial covers so many elements.
  uint32 table_rows;
  uint32 first_column;  // Of a table, at the launch's first.
};

struct EpilogueParams {
  ScaleTensor a_scale;
  ScaleTensor b_scale;
  Indices gathered_rows;
  uint64* error_word;
  int32 first_m;  // Of this launch, within the whole result.
  int32 first_n;
  int32 whole_n;
};

// A kernel's parameters end with as many arrays as its epilogue has, so that a plain one's stay small.
template <class Fixed, class Array, int count>
struct WithArrays : Fixed {
  Array arrays[count];
};

// The items of an elementwise kernel, which its threads take in a grid-stride loop.
struct Sweep {
  uint64 items;
  uint32 block_threads;
};

inline constexpr int max_block_threads = 1024;
inline constexpr int unit_bytes = 16;  // The most that a thread loads or stores at once.
inline constexpr int finish_chunk_columns = 4;

// L2 policies, as createpolicy would make them.
inline constexpr uint64 evict_normal = 0x1000000000000000;
inline constexpr uint64 evict_first = 0x12F0000000000000;

struct Repacking {
  DType element;  // Of the copy.
  bool gathers_rows;
  bool gathers_depth;
  bool pads_groups;  // Along a ragged K.

  // Whether the rows that it gathers are those of b.
  constexpr bool gathers_k() const { return gathers_rows && pads_groups; }
};

// The copy is K-major, and its rows are whole units.
struct RepackParams {
  Sweep sweep;
  Strided source;  // Its columns are K.
  void* destination;
  int32 rows;
  int32 depth;
  uint32 row_units;
  uint32 row_lanes;  // How many neighbouring threads take neighbouring rows, so that their reads coalesce.
  uint32 row_groups;
  uint32 inner_batches;
  Indices gathered_rows;
  const int32* order;  // The other operand's, of K.
  uint64* error_word;
  GroupPlan groups;
  int32 group_count;
};

// The arrays in which index_groups.cuh fills what no group covers, and how many bytes it stores at once.
struct Clearing {
  int count;
  int bytes[2 * max_epilogue_results];
};

// Its rows are the ragged axis.
struct ClearedArray : Strided {
  int32 columns;
  uint32 cleared_bits;
  uint32 poison_bits;
};

struct IndexGroupsParams {
  Sweep sweep;
  GroupPlan groups;
  int32 group_count;
  int32 strip_length;
  uint32 raster_width;
  uint32 most_strips;
  Indices gathered_rows;  // Its data is null if there are none.
  int32 cleared_batches;  // What no group covers is cleared in this many.
};

struct FinishParams {
  Sweep sweep;
  WorkPlan work;
  Tiling tiling;
  Ragged ragged;  // Only where K is 0.
  bool swapped;   // The three above are then transposed. The partial sums and `epilogue` never are.
  Along reduced;  // If it is an axis, this launch only leaves the partials along it.
  uint32 span;
  const void* partials;
  EpilogueParams epilogue;
};

constexpr int partial_numbers(ResultKind kind) { return kind == ResultKind::logsumexp ? 2 : 1; }

struct Folding {
  ResultKind kind;
  DType number;
};

inline constexpr int fold_lanes = 8;  // That share a line.

// Here a reduction runs down the rows, and each column is one of its lines.
struct FoldParams {
  Sweep sweep;
  Strided partials;
  Strided out;
  int64 spans;  // Unless the rows are ragged.
  int32 span;
  int32 lines;
  uint32 halves;
  uint32 inner_batches;
  Ragged ragged;
  GroupPlan groups;
};

}  // namespace tilemul::device
