// Follows a multiply that has offsets, counts, rows or an order, and fills its results if one of them is bad.
// The multiply has only clamped them. Each work-group reads them all, so the groups agree without a wait.

static inline long entry_of(Job job, int array, long position) {
  return load_integer(element_at(job, array, position, 0));
}

// These look only at the work-item's share of the entries.
static inline bool has_entry_outside(Job job, int array, long count, long last) {
  bool is_bad = false;
  for (long position = get_local_id(0); position < count; position += WORK_ITEMS) {
    const long entry = entry_of(job, array, position);
    is_bad |= entry < 0 || entry > last;
  }
  return is_bad;
}

static inline bool has_bad_group(Job job, long extent) {
  constant struct Shape* shape = job.shape;
  bool is_bad = false;
  for (long group = get_local_id(0); group < shape->batches; group += WORK_ITEMS) {
    const long start = group > 0 ? load_index(job, array_offsets, group - 1, 0, extent) : 0;
    const long length = load_index(job, array_offsets, group, 0, extent) - start;
    is_bad |= length < 0;
    for (int side = side_a; side <= side_b && length > 0; ++side) {
      constant Operand* operand = &shape->operands[side];
      if (has(job, part_of(side, part_scale)))
        is_bad |= block_of(length - 1, operand->block_columns) > operand->last_block_column;
    }
  }
  return is_bad;
}

static inline bool has_bad_index(Job job) {
  constant struct Shape* shape = job.shape;
  bool is_bad = false;
  for (int side = side_a; side <= side_b; ++side) {
    constant Operand* operand = &shape->operands[side];
    const long columns = operand->lies_across_k ? operand->lines : operand->stored_depth;
    if (has(job, part_of(side, part_order)))
      is_bad |= has_entry_outside(job, part_of(side, part_order), columns, columns - 1);
  }
  if (shape->form == batched || shape->batches == 0) return is_bad;

  const long extent = shape->form == ragged_k ? shape->k : shape->form == ragged_n ? shape->n : shape->m;
  is_bad |= has_entry_outside(job, array_offsets, shape->batches, extent);
  if (shape->form != masked) is_bad |= has_bad_group(job, extent);
  if (has(job, array_rows)) {
    const long covered = load_index(job, array_offsets, shape->batches - 1, 0, extent);
    const long source_rows =
        shape->form == ragged_k ? shape->operands[side_b].stored_depth : shape->operands[side_a].lines;
    is_bad |= has_entry_outside(job, array_rows, covered, source_rows - 1);
  }
  return is_bad;
}

// Stores NaN, or the least integer.
static inline void poison_element(Job job, constant struct Output* output, long batch, long row,
                                  long column) {
  const Element element = result_in(job, output, batch, row, column);
  const bool is_integer = element.type == type_int8 || element.type == type_int32;
  store_bits(element, is_integer ? 1UL << (8 * element.bytes - 1) : bits_of(element.type, NAN));
}

static inline void poison_matrices(Job job, constant struct Output* output) {
  Cursor cursor = {.next_tile = get_group_id(0)};
  for (Tile tile = next_tile(job, &cursor); tile.rows > 0; tile = next_tile(job, &cursor)) {
    for (int item = get_local_id(0); item < tile.rows * tile.columns; item += WORK_ITEMS)
      poison_element(job, output, tile.batch, tile.row + item / tile.columns,
                     tile.column + item % tile.columns);
  }
}

static inline void poison_reduction(Job job, constant struct Output* output) {
  const bool of_rows = output->axis == -1;
  const long lines = of_rows ? job.shape->m : job.shape->n;
  for (long item = get_global_id(0); item < output->result_lines; item += get_global_size(0))
    poison_element(job, output, item / lines, of_rows ? item % lines : 0, of_rows ? 0 : item % lines);
}

__attribute__((reqd_work_group_size(WORK_ITEMS, 1, 1))) kernel void check_indices(KERNEL_PARAMETERS) {
  local int is_bad;
  if (get_local_id(0) == 0) is_bad = 0;
  BEGIN_JOB(job);
  if (has_bad_index(job)) atomic_or(&is_bad, 1);
  barrier(CLK_LOCAL_MEM_FENCE);
  if (!is_bad) return;
#pragma unroll 1
  for (int index = 0; index < VALUE_COUNT; ++index) {
    constant struct Output* output = &shape->outputs[index];
    if (output->axis == 0) {
      poison_matrices(job, output);
    } else {
      poison_reduction(job, output);
    }
  }
}
