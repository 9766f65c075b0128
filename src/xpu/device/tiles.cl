// The passes of routing/tiles.hpp, which round a matrix to FP8 in both orientations. A tile has a row and a
// column for each work-item.

typedef struct {
  int first_row;
  int rows;
  int expert;
  int unused;
} RowBlock;

static inline int tiles_along(int extent) { return extent / WORK_ITEMS + (extent % WORK_ITEMS != 0); }

static inline RowBlock row_block_at(int first_row, int end_row, int expert) {
  const RowBlock block = {first_row, min(end_row - first_row, WORK_ITEMS), expert, 0};
  return block;
}

// A work-item takes an expert, and counts the earlier ones' blocks for itself. One more clears those left
// over.
PASS_KERNEL pad_groups(KERNEL_PARAMETERS) {
  BEGIN_JOB(job);
  Pass pass = &shape->routing;
  global RowBlock* blocks = (global RowBlock*)job.origins[moe_row_blocks];
  const int expert = get_global_id(0);
  if (expert > pass->experts) return;
  int block = 0;
  int row = 0;
  for (int other = 0; other < expert; ++other) {
    const int end = *integer_at(job, moe_offsets, 0, other);
    block += tiles_along(end - row);
    row = end;
  }
  if (expert == pass->experts) {
    while (block < pass->row_blocks) blocks[block++] = row_block_at(0, 0, 0);
    return;
  }
  for (const int end = *integer_at(job, moe_offsets, 0, expert); row < end; row += WORK_ITEMS)
    blocks[block++] = row_block_at(row, end, expert);
  *integer_at(job, moe_padded_offsets, 0, expert) = block * WORK_ITEMS;
}

typedef struct {
  int matrix;
  int down;
  int across;
  int columns;
  RowBlock block;
} Tile;

// What lies outside the matrix is zero.
static inline float value_at(Job job, Tile tile, int row, int column) {
  if (row >= tile.block.rows || column >= tile.columns) return 0;
  row += tile.block.first_row;
  if (has(job, moe_rows)) row = *integer_at(job, moe_rows, 0, row);
  return load_real(element_in(job, moe_tokens, tile.matrix, row, tile.across * WORK_ITEMS + column));
}

static inline float scale_for(uint magnitude) {
  return as_float(choose_scale(type_float32, false, as_float(magnitude), largest_value(type_float8_e4m3fn)));
}

// The work-item's row of the tile, or its column, which becomes a row of the transposed result.
static inline void store_line(Job job, Tile tile, bool is_row, float scale) {
  const int line = get_local_id(0);
  const int codes = is_row ? moe_quantized : moe_transposed;
  const int scales = is_row ? moe_scales : moe_transposed_scales;
  if (!has(job, codes) || line >= (is_row ? tile.block.rows : tile.columns)) return;
  const int row = (is_row ? tile.block.first_row : tile.across * WORK_ITEMS) + line;
  const int place = is_row ? tile.across : tile.down;
  const bool scales_lines = job.shape->routing.scales_lines;
  if (has(job, scales) && (scales_lines || line == 0)) {
    store_number(element_in(job, scales, tile.matrix, scales_lines ? row : row / WORK_ITEMS,
                            place + (is_row ? 0 : tile.block.expert)),
                 scale);
  }
  const int count = is_row ? tile.columns : has(job, moe_row_blocks) ? WORK_ITEMS : tile.block.rows;
  for (int i = 0; i < count; ++i) {
    store_bits(element_in(job, codes, tile.matrix, row, place * WORK_ITEMS + i),
               encode(type_float8_e4m3fn, value_at(job, tile, is_row ? line : i, is_row ? i : line) / scale));
  }
}

PASS_KERNEL quantize_tiles(KERNEL_PARAMETERS) {
  local ulong shared[WORK_ITEMS];
  BEGIN_JOB(job);
  Pass pass = &shape->routing;
  const int item = get_local_id(0);
  const int across = tiles_along(pass->columns);
  for (long number = get_group_id(0); number < (long)pass->matrices * pass->row_blocks * across;
       number += get_num_groups(0)) {
    Tile tile = {number / across / pass->row_blocks, number / across % pass->row_blocks, number % across};
    tile.columns = min(pass->columns - tile.across * WORK_ITEMS, WORK_ITEMS);
    tile.block = has(job, moe_row_blocks) ? ((global const RowBlock*)job.origins[moe_row_blocks])[tile.down]
                                          : row_block_at(tile.down * WORK_ITEMS, pass->token_count, 0);
    uint of_row = 0;
    uint of_column = 0;
    for (int i = 0; i < WORK_ITEMS; ++i) {
      if (pass->scales_lines) of_row = max(of_row, magnitude_of(value_at(job, tile, item, i)));
      of_column = max(of_column, magnitude_of(value_at(job, tile, i, item)));
    }
    const uint of_tile = greatest_of_all(shared, of_column);
    for (int is_row = 0; is_row < 2 && tile.block.rows > 0; ++is_row)
      store_line(job, tile, is_row, scale_for(!pass->scales_lines ? of_tile : is_row ? of_row : of_column));
  }
}
