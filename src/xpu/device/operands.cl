// Reads any element of any operand: dense, Scaled, Packed or Sparse. The layouts are those of
// tilemul/operand.hpp. formats/host_device defines them for C++, and the conformance suite holds this file to
// the same oracle.

static inline int part_of(int side, int part) { return side * part_count + part; }

// A Packed's unit has eight 16-bit words. Field f of word w holds the code of its column 8 * f + w.
static inline long word_of_column(int code_bits, long column) {
  return (column >> (code_bits == 4 ? 5 : 4)) * 8 + (column & 7);
}

static inline uint code_in_word(int code_bits, uint word, long column) {
  return word >> ((int)(column >> 3) * code_bits & 15) & ((1U << code_bits) - 1);
}

// Which of a Sparse row's kept values is in this column, or -1.
static inline long kept_index(Job job, int side, long row, long column) {
  const bool has_pairs = job.shape->operands[side].type == type_float32;
  const long group = column >> (has_pairs ? 1 : 2);
  const uint codes = load_bits(element_at(job, part_of(side, part_positions), row, group >> 1));
  const uint code = codes >> 4 * (group & 1);
  if (has_pairs) return (code >> 1 & 1) == (column & 1) ? group : -1;
  if ((code >> 2 & 3) == (column & 3)) return 2 * group + 1;
  return (code & 3) == (column & 3) ? 2 * group : -1;
}

static inline ulong stored_bits(Job job, int side, long row, long column) {
  constant Operand* operand = &job.shape->operands[side];
  const int code_bits = operand->bits;
  long index = column;
  if (operand->storage == storage_packed) index = word_of_column(code_bits, column);
  if (operand->storage == storage_sparse) index = kept_index(job, side, row, column);
  if (index < 0) return 0;
  const ulong bits = load_bits(element_at(job, part_of(side, part_data), row, index));
  return operand->storage == storage_packed ? code_in_word(code_bits, bits, column) : bits;
}

typedef struct {
  float zero;
  float scale;
} Scales;

// Division in 64 bits takes a GPU hundreds of instructions.
static inline long block_of(long position, long block) {
  return (position | block) >> 32 == 0 ? (uint)position / (uint)block : position / block;
}

// Of a stored row and column. Along a ragged K the column counts from the start of the group.
static inline Scales scales_at(Job job, int side, long row, long column) {
  constant Operand* operand = &job.shape->operands[side];
  Scales factors = {operand->middle_code, 1};
  if (!has(job, part_of(side, part_scale))) return factors;
  const long block_row = block_of(row, operand->block_rows);
  const long block_column = min(block_of(column, operand->block_columns), operand->last_block_column);
  factors.scale = load_real(element_at(job, part_of(side, part_scale), block_row, block_column));
  if (has(job, part_of(side, part_zeros)))
    factors.zero = (uint)load_bits(element_at(job, part_of(side, part_zeros), block_row, block_column));
  return factors;
}

// `line` and `k` count as the operand is stored, whatever its `order`. The sum starts at `first_k`.
static inline Term read_term(Job job, int side, long line, int k, int first_k) {
  constant Operand* operand = &job.shape->operands[side];
  const long row = operand->lies_across_k ? k : line;
  const long column = operand->lies_across_k ? line : k;
  const Real value = decode(operand->type, stored_bits(job, side, row, column));
  // Compact scales go on from the last multiple of the block before the group.
  const long origin = operand->skips_blocks ? first_k % (int)operand->block_columns : first_k;
  const Scales factors = scales_at(job, side, row, operand->lies_across_k ? column : column - origin);
  const Real scaled = (value - factors.zero) * factors.scale;
  if (!has(job, part_of(side, part_row_scale))) return scaled;
  return scaled * as_float((uint)load_bits(element_at(job, part_of(side, part_row_scale), row, 0)));
}
