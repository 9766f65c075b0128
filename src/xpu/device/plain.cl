// The plain method, for any device and any operands. A work-group decodes a slice of K into local memory, and
// each work-item sums a few elements of the tile, in the order of K. So its bits depend on no layout or tile.

#define SIDE_ITEMS 16  // The work-group is a square of work-items.
#define ITEM_ROWS (TILE_ROWS / SIDE_ITEMS)
#define ITEM_COLUMNS (TILE_COLUMNS / SIDE_ITEMS)
#define TILE_LINES (TILE_ROWS + TILE_COLUMNS)  // Those of a, and then those of b.
#define SLICE_DEPTH 16

typedef struct {
  long lines[TILE_LINES];  // Where each is stored, or -1 if there is none.
  union {
    Term terms[SLICE_DEPTH][TILE_LINES + 1];  // The odd length spreads a line over the banks.
    Sum sums[TILE_ROWS][TILE_COLUMNS];
  } tile;
} Scratch;

static inline long stored_line(Job job, Tile tile, int index) {
  const int side = index < TILE_ROWS ? side_a : side_b;
  constant Operand* operand = &job.shape->operands[side];
  if (side == side_a && index >= tile.covered_rows) return -1;
  const long line = side == side_a ? tile.row + index : line_of_slot(job, tile, index - TILE_ROWS);
  const bool is_gathered = side == side_a && has(job, array_rows) && job.shape->form != ragged_k;
  const long wanted = is_gathered ? load_index(job, array_rows, line, 0, operand->lines - 1) : line;
  if (wanted >= operand->lines) return -1;
  if (!operand->lies_across_k || !has(job, part_of(side, part_order))) return wanted;
  for (long stored = 0; stored < operand->lines; ++stored) {
    if (load_integer(element_at(job, part_of(side, part_order), stored, 0)) == wanted) return stored;
  }
  return -1;
}

// Where one operand's K is stored in an `order`, the other is read in that order too. Along a ragged K,
// `rows` picks the rows of b.
static inline int matching_k(Job job, int side, int k) {
  if (side == side_b && has(job, array_rows) && job.shape->form == ragged_k)
    return load_index(job, array_rows, k, 0, job.shape->operands[side].stored_depth - 1);
  const int order = part_of(1 - side, part_order);
  if (!has(job, order) || job.shape->operands[1 - side].lies_across_k) return k;
  return load_index(job, order, k, 0, job.shape->k - 1);
}

// Neighbouring work-items read neighbouring addresses.
static inline void load_slice(Job job, Tile tile, int first_k, local Scratch* scratch) {
  for (int item = get_local_id(0); item < TILE_LINES * SLICE_DEPTH; item += WORK_ITEMS) {
    const int side = item < TILE_ROWS * SLICE_DEPTH ? side_a : side_b;
    const bool lines_adjoin = job.shape->arrays[part_of(side, part_data)].row_stride == 1 ||
                              job.shape->operands[side].lies_across_k;
    const int minor = item % SLICE_DEPTH;
    const int major = item / SLICE_DEPTH % SLICE_DEPTH;
    const int index = item / (SLICE_DEPTH * SLICE_DEPTH) * SLICE_DEPTH + (lines_adjoin ? minor : major);
    const int depth = lines_adjoin ? major : minor;
    const long line = scratch->lines[index];
    const bool exists = line >= 0 && first_k + depth < tile.end_k;
    scratch->tile.terms[depth][index] =
        exists ? read_term(job, side, line, matching_k(job, side, first_k + depth), tile.first_k) : 0;
  }
}

static inline void multiply_tile(Job job, Tile tile, local Scratch* scratch) {
  const int item = get_local_id(0);
  const int row = item / SIDE_ITEMS;
  const int column = item % SIDE_ITEMS;
  if (item < TILE_LINES) scratch->lines[item] = stored_line(job, tile, item);
  barrier(CLK_LOCAL_MEM_FENCE);

  Sum sums[ITEM_ROWS][ITEM_COLUMNS] = {{0}};
  for (int k = tile.first_k; k < tile.end_k; k += SLICE_DEPTH) {
    load_slice(job, tile, k, scratch);
    barrier(CLK_LOCAL_MEM_FENCE);
#ifdef SUMS_IN_INT64  // Unrolled in full, it spills registers on Intel's GPUs.
#pragma unroll 4
#endif
    for (int depth = 0; depth < SLICE_DEPTH; ++depth) {
      local const Term* a = &scratch->tile.terms[depth][row];
      local const Term* b = &scratch->tile.terms[depth][TILE_ROWS + column];
#pragma unroll
      for (int i = 0; i < ITEM_ROWS; ++i) {
#pragma unroll
        for (int j = 0; j < ITEM_COLUMNS; ++j)
          sums[i][j] = add_product(sums[i][j], a[i * SIDE_ITEMS], b[j * SIDE_ITEMS]);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }

#pragma unroll
  for (int i = 0; i < ITEM_ROWS; ++i) {
#pragma unroll
    for (int j = 0; j < ITEM_COLUMNS; ++j)
      scratch->tile.sums[row + i * SIDE_ITEMS][column + j * SIDE_ITEMS] = sums[i][j];
  }
}

static inline Sum sum_at(Job job, Tile tile, local const Scratch* scratch, int row, int slot) {
  return scratch->tile.sums[row][slot];
}
