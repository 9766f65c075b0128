// From a tile's accumulators in local memory to the matrices among the results. The host has printed
// real_program() ahead of this file. A work-item reads all that an element needs before it writes any
// result's, so an argument may be a result's array.

typedef struct {
  Sum halves[2];
} Pair;

static inline Pair sums_at(Job job, Tile tile, local const Scratch* scratch, int row, int column) {
  Pair sums = {{0, 0}};
  for (int is_up = 0; is_up <= is_gated(job); ++is_up) {
    sums.halves[1] = sum_at(job, tile, scratch, row, slot_of(job, column, is_up));
    sums.halves[0] = is_up ? sums.halves[0] : sums.halves[1];
  }
  return sums;
}

// An index that is not a constant would move the values from registers to memory.
static inline Real pick(const Real values[VALUE_COUNT], int index) {
  Real value = values[0];
#pragma unroll
  for (int i = 1; i < VALUE_COUNT; ++i) value = i == index ? values[i] : value;
  return value;
}

static inline ulong bits_of(int type, Real value) {
#ifdef SUMS_IN_FLOAT64
  if (type == type_float64) return as_ulong(value);
#endif
  return narrow(type, value);
}

// For a job whose origins are those of the whole arrays.
static inline Element result_in(Job job, constant struct Output* output, long batch, long row, long column) {
  Element element = half_at(job, output->array, row, column, output->half_of_pair);
  element.address += batch_offset_bytes(job.shape, output->array, batch);
  return element;
}

static inline void store_element(Job job, Tile tile, local const Scratch* scratch, int row, int column) {
  const bool is_covered = row < tile.covered_rows;
  const long m = tile.row + row;
  const long n = tile.column + column;
  Real values[VALUE_COUNT] = {0};
  if (is_covered) {
    const Pair sums = sums_at(job, tile, scratch, row, column);
#if defined(SUMS_IN_INT64) && defined(FOR_KEYWORDS)
    const Element out = element_at(job, first_input + INPUT_COUNT, m, n);
    if (out.type == type_int8 || out.type == type_int32) {
      const long largest = out.type == type_int8 ? CHAR_MAX : INT_MAX;
      long value = 0;
      integer_program(job, m, n, sums.halves[0], sums.halves[1], &value);
      store_bits(out, clamp(value, -largest - 1, largest));
      return;
    }
#endif
    real_program(job, m, n, sums.halves[0], sums.halves[1], values);
  }
#pragma unroll 1
  for (int i = 0; i < VALUE_COUNT; ++i) {
    constant struct Output* output = &job.shape->outputs[i];
    if (output->axis != 0) continue;
    const Element element = half_at(job, output->array, m, n, output->half_of_pair);
    store_bits(element, bits_of(element.type, pick(values, i)));
  }
}

static inline void store_tile(Job job, Tile tile, local const Scratch* scratch) {
  const bool rows_adjoin = job.shape->rows_adjoin;
  for (int item = get_local_id(0); item < TILE_ROWS * TILE_COLUMNS; item += WORK_ITEMS) {
    const int row = rows_adjoin ? item % TILE_ROWS : item / TILE_COLUMNS;
    const int column = rows_adjoin ? item / TILE_ROWS : item % TILE_COLUMNS;
    if (row < tile.rows && column < tile.columns) store_element(job, tile, scratch, row, column);
  }
}
