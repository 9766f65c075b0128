// What the host tells a kernel. Both C++ and OpenCL C compile this file, so it has only types whose size and
// alignment they agree on. Types, strides and the keywords are values here, not constants of a program: one
// program then serves every multiply with the same kind of sum, unless that has an epilogue program.
//
// The files of this folder are joined, in the order that xpu/program.cpp gives, after its constants.
#ifdef __cplusplus
#pragma once
#include "core/slots.h"
namespace tilemul::xpu::device {
#endif

enum Side { side_a, side_b };

// The form of a multiply without groups. The host defines the other forms, and every other enumerator that it
// shares with the kernels, ahead of this file.
enum { batched = -1 };

enum { batch_axis_limit = 6, input_limit = 16, output_limit = 8 };

// A multiply's arrays are the parts of its operands, and then these. The epilogue's outputs follow its
// inputs, and the partial results of its reductions come last.
enum {
  array_offsets = 2 * part_count,  // Or the counts.
  array_rows,
  first_input,
  array_limit = first_input + input_limit + output_limit + 1,
};

// The arrays of quantize.cl.
enum { array_values, array_data, array_scale };

// The arrays of the passes of a mixture of experts, named as in routing/params.hpp.
enum {
  moe_tokens,
  moe_bias,
  moe_ids,
  moe_weights,
  moe_choices,
  moe_offsets,
  moe_rows,
  moe_row_weights,
  moe_narrow_weights,
  moe_sorted,
  moe_quantized,
  moe_scales,
  moe_padded_offsets,
  moe_row_blocks,
  moe_transposed,
  moe_transposed_scales,
  moe_array_count,
};

// What a work-item reduces: this many columns of a row, or at most this many rows of a column.
enum { segment_length = 32 };

// Strides count elements. An array that the multiply lacks is all zeros.
struct Array {
  long row_stride;
  long column_stride;
  long up_offset;  // Of a paired array of the epilogue.
  long batch_strides[batch_axis_limit];
  int type;
  int element_bytes;
};

// Of memory that 2D block loads read. They give zero outside it.
struct Region {
  int width_bytes;
  int height;
  int pitch_bytes;
};

// A matrix of lines along K: the rows of a, or the columns of b. Its parts are oriented as stored, so their
// rows are its lines, unless it lies across K. The elements of a Packed's data are 16-bit words.
struct Operand {
  long lines;
  long block_rows;
  long block_columns;
  long last_block_column;  // A group that outruns its scales along a ragged K keeps the last.
  long skips_blocks;       // Its scales are compact.
  long stored_depth;       // How many rows b has, where `rows` picks them along K.
  int storage;
  int type;  // Of an element, or a code.
  int bits;
  int middle_code;
  int lies_across_k;
  struct Region region;
};

// The extents of an input of take().
struct Table {
  long rows;
  long columns;
};

// Where one of the epilogue's values goes. A paired result has one for each half.
struct Output {
  int array;
  int half_of_pair;
  int kind;
  int axis;
  // These are 0 unless it is a reduction. That of a paired row takes the next value too.
  long reduced_values;
  long result_lines;  // In all the matrices.
  long parts;         // That there is room for, in each line of a matrix.
  long first_partial;
};

// How quantize.cl cuts a matrix.
struct Blocks {
  long rows;
  long columns;
  long down;
  long across;
  long power_of_two;
  long fill_bits;  // For the scales, where the blocks have no rows.
};

// The numbers of routing::Params.
struct Routing {
  int token_count;
  int top_k;
  int experts;
  int columns;
  int is_weighted;
  int is_softmax;
  int normalizes;
  int sums_two;
  int groups;
  int top_groups;
  float scale;
  int matrices;
  int row_blocks;
  int scales_lines;
};

// All that is the same for every run of a plan.
struct Shape {
  struct Array arrays[array_limit];
  struct Table tables[input_limit];
  struct Output outputs[2 * output_limit];
  struct Blocks blocks;
  struct Routing routing;
  struct Operand operands[2];
  long m;
  long n;        // Columns of b, or its pairs of columns.
  long batches;  // Or groups.
  long batch_shape[batch_axis_limit];
  int batch_axes;
  int k;
  int engine_depth;  // How much of K the matrix engine sums.
  int form;
  int activation;
  int is_gated;
  int gates_interleave;
  int rows_adjoin;  // In the first matrix that is stored.
};

// What changes from run to run, besides the pointers.
struct Call {
  // For each array, its offset in bytes within its buffer. For an input that is a number, its bits: a
  // double's where the sums are doubles, and otherwise a float's.
  long offsets_or_numbers[array_limit];
};

#ifdef __cplusplus
}  // namespace tilemul::xpu::device
#endif
