// A program's reductions. In the multiply, a work-item reduces one segment of a line of its tile, and leaves
// the partial result in the workspace. A second kernel then folds each line's parts in order.
//
// Segments count from the start of the matrix, or of the group. Along a ragged axis a group's parts are
// numbered from start / segment + group, which leaves room for all with no prefix sum.

#define SEGMENT_ROWS (TILE_ROWS < segment_length ? TILE_ROWS : segment_length)

typedef struct {
  Real value;  // Under logsumexp: the maximum.
  Real sum;    // Under logsumexp: that of exp(x - maximum).
} Partial;

static inline Partial partial_of(Real value) {
  const Partial partial = {value, 1};
  return partial;
}

static inline Partial partial_of_nothing(int kind) { return partial_of(kind == result_sum ? 0 : -INFINITY); }

static inline Partial combine(int kind, Partial x, Partial y) {
  if (kind == result_sum) return partial_of(x.value + y.value);
  Partial both = partial_of(real_maximum(x.value, y.value));
  if (kind == result_max) return both;
  // The difference of two equal infinities would be NaN.
  const Real ratio = x.value == y.value ? 1 : exp(-fabs(x.value - y.value));
  both.sum = x.value < y.value ? x.sum * ratio + y.sum : x.sum + y.sum * ratio;
  return both;
}

static inline int segment_of(constant struct Output* output) {
  return output->axis == -1 ? segment_length : SEGMENT_ROWS;
}

static inline bool reduces_ragged_axis(Job job, constant struct Output* output) {
  return job.shape->form == (output->axis == -1 ? ragged_n : ragged_m);
}

static inline long line_count(Job job, constant struct Output* output) {
  return output->axis == -1 ? job.shape->m : job.shape->n;
}

// Where the parts of a line of this matrix, or group, begin. They are line_count() apart.
static inline global Partial* parts_of(Job job, constant struct Output* output, long batch, long start,
                                       long line) {
  const bool is_ragged = job.shape->form == ragged_m || job.shape->form == ragged_n;
  const long first = reduces_ragged_axis(job, output) ? block_of(start, segment_of(output)) + batch
                     : is_ragged                      ? 0
                                                      : batch * output->parts;
  return (global Partial*)job.origins[ARRAY_COUNT - 1] + output->first_partial +
         first * line_count(job, output) + line;
}

static inline void reduce_segment(Job job, Tile tile, local const Scratch* scratch, int index, int line,
                                  int first) {
  constant struct Output* output = &job.shape->outputs[index];
  const bool of_row = output->axis == -1;
  const int end = min(first + segment_of(output), of_row ? tile.columns : tile.covered_rows);
  const bool is_gap =
      of_row ? line >= tile.covered_rows : job.shape->form == ragged_n && tile.covered_rows == 0;
  const long start = reduces_ragged_axis(job, output) ? tile.group_start : 0;
  const long part = block_of((of_row ? tile.column : tile.row) + first - start, segment_of(output));
  // A line that no group covers is reduced as one zero.
  Partial partial = is_gap && part == 0 ? partial_of(0) : partial_of_nothing(output->kind);
  for (int place = first; !is_gap && place < end; ++place) {
    const int row = of_row ? line : place;
    const int column = of_row ? place : line;
    const Pair sums = sums_at(job, tile, scratch, row, column);
    Real values[VALUE_COUNT];
    real_program(job, tile.row + row, tile.column + column, sums.halves[0], sums.halves[1], values);
    for (int i = 0; i < output->reduced_values; ++i)
      partial = combine(output->kind, partial, partial_of(pick(values, index + i)));
  }
  parts_of(job, output, tile.batch, start,
           (of_row ? tile.row : tile.column) + line)[part * line_count(job, output)] = partial;
}

static inline void reduce_tile(Job job, Tile tile, local const Scratch* scratch) {
#pragma unroll 1
  for (int index = 0; index < VALUE_COUNT; ++index) {
    constant struct Output* output = &job.shape->outputs[index];
    if (output->reduced_values == 0) continue;
    const int lines = output->axis == -1 ? tile.rows : tile.columns;
    const int length = output->axis == -1 ? tile.columns : tile.rows;
    for (int item = get_local_id(0); item / lines * segment_of(output) < length; item += WORK_ITEMS)
      reduce_segment(job, tile, scratch, index, item % lines, item / lines * segment_of(output));
  }
}

static inline void fold_line(Job job, constant struct Output* output, long batch, long line) {
  long start = 0;
  long end = output->axis == -1 ? job.shape->n : job.shape->m;
  if (reduces_ragged_axis(job, output)) {
    // Bad offsets are clamped as the tile scheduler clamps them.
    for (long group = 0; group < batch; ++group) start = load_index(job, array_offsets, group, start, end);
    end = load_index(job, array_offsets, batch, start, end);
  }
  global const Partial* parts = parts_of(job, output, batch, start, line);
  Partial total = partial_of_nothing(output->kind);
  for (; start < end; start += segment_of(output), parts += line_count(job, output))
    total = combine(output->kind, total, *parts);
  const bool of_row = output->axis == -1;
  const Element result = result_in(job, output, batch, of_row ? line : 0, of_row ? 0 : line);
  *(global Real*)result.address =
      output->kind == result_logsumexp ? total.value + log(total.sum) : total.value;
}

kernel void fold(KERNEL_PARAMETERS) {
  BEGIN_JOB(job);
  for (int index = 0; index < VALUE_COUNT; ++index) {
    constant struct Output* output = &shape->outputs[index];
    const long lines = line_count(job, output);
    for (long item = get_global_id(0); item < output->result_lines; item += get_global_size(0))
      fold_line(job, output, item / lines, item % lines);
  }
}
