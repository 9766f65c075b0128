// Intel's matrix built-ins in portable OpenCL C, written from the Khronos specifications
// cl_intel_subgroup_matrix_multiply_accumulate, cl_intel_subgroup_2d_block_io and SPV_INTEL_2d_block_io. It
// has only the forms that the kernels use. A call whose behaviour they leave undefined prints the rule that
// it broke, and reads as all ones, which is NaN.

// Inlined at each of their many calls, these would take a CPU's compiler minutes.
#define OUT_OF_LINE static __attribute__((noinline))

#define BLOCK_PARAMETERS global void *base, int width, int height, int pitch, int2 coord
#define BLOCK_ARGUMENTS base, width, height, pitch, coord, get_sub_group_size(), get_sub_group_local_id()

OUT_OF_LINE bool keeps_rules(BLOCK_PARAMETERS, uint lanes, uint lane, int element_bytes) {
  int broken = 0;
  if (lanes != 16) broken = 1;
  if (coord.x * element_bytes % 4 != 0) broken = 2;
  if ((size_t)base % 64 != 0) broken = 3;
  if (width < 64 || width > 1 << 24) broken = 4;
  if (width % 4 != 0) broken = 5;
  if (height <= 0 || height > 1 << 24) broken = 6;
  if (pitch < width || pitch % 16 != 0) broken = 7;
  if (broken != 0 && lane == 0) printf("2D block I/O broke rule %d\n", broken);
  return broken == 0;
}

// How the elements of a lane's value lie in memory, and how its values follow each other.
enum Arrangement { by_rows, transposed, transformed };

// A lane gets `count` values from each of `blocks`, which lie side by side.
OUT_OF_LINE void read_block(BLOCK_PARAMETERS, uint lanes, uint lane, enum Arrangement arrangement,
                            int element_bytes, int count, int blocks, uchar* destination) {
  const bool is_defined = keeps_rules(base, width, height, pitch, coord, lanes, lane, element_bytes);
  const int elements = (arrangement == by_rows ? 2 : 4) / element_bytes;  // In a value.
  for (int value = 0; value < blocks * count; ++value) {
    for (int i = 0; i < elements; ++i) {
      int2 at = (int2)((value / count * 16 + lane) * elements + i, value % count);
      if (arrangement == transposed) at = (int2)(value, lane);
      if (arrangement == transformed) at = (int2)(lane, value * elements + i);
      at += coord;
      const bool is_inside = at.x >= 0 && at.x < width / element_bytes && at.y >= 0 && at.y < height;
      global const uchar* source = (global const uchar*)base + (long)at.y * pitch + at.x * element_bytes;
      for (int byte = 0; byte < element_bytes; ++byte)
        *destination++ = !is_defined ? 0xff : is_inside ? source[byte] : 0;
    }
  }
}

void intel_sub_group_2d_block_read_16b_32r16x2c(BLOCK_PARAMETERS, private ushort* values) {
  read_block(BLOCK_ARGUMENTS, by_rows, 2, 32, 2, (uchar*)values);
}

void intel_sub_group_2d_block_read_16b_8r16x2c(BLOCK_PARAMETERS, private ushort* values) {
  read_block(BLOCK_ARGUMENTS, by_rows, 2, 8, 2, (uchar*)values);
}

void intel_sub_group_2d_block_read_8b_32r32x1c(BLOCK_PARAMETERS, private ushort* values) {
  read_block(BLOCK_ARGUMENTS, by_rows, 1, 32, 1, (uchar*)values);
}

void intel_sub_group_2d_block_read_8b_8r32x1c(BLOCK_PARAMETERS, private ushort* values) {
  read_block(BLOCK_ARGUMENTS, by_rows, 1, 8, 1, (uchar*)values);
}

void intel_sub_group_2d_block_read_transpose_32b_16r8x1c(BLOCK_PARAMETERS, private uint* values) {
  read_block(BLOCK_ARGUMENTS, transposed, 4, 8, 1, (uchar*)values);
}

void intel_sub_group_2d_block_read_transform_16b_16r16x1c(BLOCK_PARAMETERS, private uint* values) {
  read_block(BLOCK_ARGUMENTS, transformed, 2, 8, 1, (uchar*)values);
}

void intel_sub_group_2d_block_read_transform_8b_32r16x1c(BLOCK_PARAMETERS, private uint* values) {
  read_block(BLOCK_ARGUMENTS, transformed, 1, 8, 1, (uchar*)values);
}

void intel_sub_group_2d_block_prefetch_16b_8r16x2c(BLOCK_PARAMETERS) { keeps_rules(BLOCK_ARGUMENTS, 2); }

// Lane l holds the l-th two bytes of each of the eight rows of a.
static short8 rows_in_lane(short8 a, int lane) {
  const ulong2 halves = as_ulong2(a);
  return as_short8((ulong2)(sub_group_broadcast(halves.x, lane), sub_group_broadcast(halves.y, lane)));
}

// The lane's own column of b, at the place along K that another lane holds of a.
static ushort two_bytes_of(int8 b, int lane) { return shuffle(as_ushort16(b), (ushort2)(lane)).x; }

static float8 floats_of(short8 bits, bool is_bfloat16) {
  return is_bfloat16 ? as_float8(convert_int8(bits) << 16) : vload_half8(0, (const half*)&bits);
}

OUT_OF_LINE void add_floats(short8 a, ushort b, bool is_bfloat16, float8* sums) {
  *sums += floats_of(a, is_bfloat16) * floats_of((short8)((short)b), is_bfloat16);
}

float8 intel_sub_group_bf16_bf16_matrix_mad_k16(short8 a, int8 b, float8 sums) {
  for (int lane = 0; lane < 16; ++lane) add_floats(rows_in_lane(a, lane), two_bytes_of(b, lane), true, &sums);
  return sums;
}

float8 intel_sub_group_f16_f16_matrix_mad_k16(short8 a, int8 b, float8 sums) {
  for (int lane = 0; lane < 16; ++lane)
    add_floats(rows_in_lane(a, lane), two_bytes_of(b, lane), false, &sums);
  return sums;
}

int8 intel_sub_group_i8_i8_matrix_mad_k32(short8 a, int8 b, int8 sums) {
  for (int lane = 0; lane < 16; ++lane) {
    const char16 rows = as_char16(rows_in_lane(a, lane));
    const char2 column = as_char2(two_bytes_of(b, lane));
    sums += convert_int8(rows.even) * column.x + convert_int8(rows.odd) * column.y;
  }
  return sums;
}
