// The tile scheduler, for dense, batched and grouped multiplies alike. Work-groups are persistent: each takes
// every get_num_groups()-th tile, and walks the groups' offsets once on the way. So the host never needs the
// groups' sizes. Bad offsets are clamped, and every element of out is in exactly one tile.

// Tiles go down a raster group this tall, then right, so that those in flight share their operands.
#define RASTER_GROUP_TILES 8

typedef struct {
  long batch;        // Or the group.
  long group_start;  // Along a ragged M or N.
  long row;
  long column;
  int rows;
  int columns;
  int covered_rows;  // No group covers the rest, which become zero.
  int first_k;
  int end_k;
} Tile;

typedef struct {
  long next_tile;
  long group;
  long first_tile;      // Of that group.
  long first_position;  // Of that group, along the ragged axis.
} Cursor;

static inline bool is_gated(Job job) { return job.shape->is_gated; }

// A tile's accumulators have TILE_COLUMNS slots in a row. Where the epilogue splits the product, a column
// takes two.
static inline int slot_of(Job job, int column, int is_up) {
  return job.shape->gates_interleave ? 2 * column + is_up : column + is_up * (TILE_COLUMNS / 2);
}

// The column of b behind a slot. At the tile's edge it may be another tile's, or past the end.
static inline long line_of_slot(Job job, Tile tile, int slot) {
  if (job.shape->gates_interleave) return 2 * tile.column + slot;
  const bool is_up = is_gated(job) && slot >= TILE_COLUMNS / 2;
  return tile.column + (is_up ? job.shape->n + slot - TILE_COLUMNS / 2 : slot);
}

static inline long tiles_down(long rows) { return (rows + TILE_ROWS - 1) / TILE_ROWS; }

static inline long tiles_across(Job job, long columns) {
  return ((is_gated(job) ? 2 * columns : columns) + TILE_COLUMNS - 1) / TILE_COLUMNS;
}

// Moves on to the group that has the next tile, and gives its length, or 0 at the end. What follows the last
// group counts as one more.
static inline long find_ragged_group(Job job, Cursor* cursor) {
  constant struct Shape* shape = job.shape;
  const bool divides_m = shape->form == ragged_m;
  const long total = divides_m ? shape->m : shape->n;
  for (; cursor->group <= shape->batches; ++cursor->group) {
    const long first = cursor->first_position;
    const long end =
        cursor->group < shape->batches ? load_index(job, array_offsets, cursor->group, first, total) : total;
    const long tiles = tiles_down(divides_m ? end - first : shape->m) *
                       tiles_across(job, divides_m ? shape->n : end - first);
    if (cursor->next_tile < cursor->first_tile + tiles) return end - first;
    cursor->first_tile += tiles;
    cursor->first_position = end;
  }
  return 0;
}

// The tile with this number, in a result of this size.
static inline Tile place_tile(Job job, long number, long rows, long columns) {
  const int width = is_gated(job) ? TILE_COLUMNS / 2 : TILE_COLUMNS;
  const long raster_tiles = RASTER_GROUP_TILES * tiles_across(job, columns);
  const long raster_group = block_of(number, raster_tiles);
  const long within = number - raster_group * raster_tiles;
  const long raster_height =
      min(tiles_down(rows) - raster_group * RASTER_GROUP_TILES, (long)RASTER_GROUP_TILES);
  const long across = block_of(within, raster_height);
  Tile tile = {.row = (raster_group * RASTER_GROUP_TILES + within - across * raster_height) * TILE_ROWS,
               .column = across * width};
  tile.rows = tile.covered_rows = min(rows - tile.row, (long)TILE_ROWS);
  tile.columns = min(columns - tile.column, (long)width);
  tile.end_k = job.shape->k;
  return tile;
}

// Every work-item of the work-group gets the same tile. One without rows means that there are no more.
static inline Tile next_tile(Job job, Cursor* cursor) {
  constant struct Shape* shape = job.shape;
  const Tile none = {0};
  long rows = shape->m;
  long columns = shape->n;
  if (shape->form == ragged_m || shape->form == ragged_n) {
    const long extent = find_ragged_group(job, cursor);
    if (extent == 0) return none;
    rows = shape->form == ragged_m ? extent : rows;
    columns = shape->form == ragged_n ? extent : columns;
  } else {
    const long tiles = tiles_down(rows) * tiles_across(job, columns);
    cursor->group = block_of(cursor->next_tile, tiles);
    cursor->first_tile = cursor->group * tiles;
    if (cursor->group >= shape->batches) return none;
  }

  Tile tile = place_tile(job, cursor->next_tile - cursor->first_tile, rows, columns);
  cursor->next_tile += get_num_groups(0);
  tile.batch = cursor->group;
  tile.group_start = cursor->first_position;
  if (shape->form == ragged_m) tile.row += cursor->first_position;
  if (shape->form == ragged_n) tile.column += cursor->first_position;
  if (shape->form == ragged_k) {
    if (tile.batch > 0) tile.first_k = load_index(job, array_offsets, tile.batch - 1, 0, shape->k);
    tile.end_k = load_index(job, array_offsets, tile.batch, tile.first_k, shape->k);
  }
  if (shape->form == masked)
    tile.covered_rows = load_index(job, array_offsets, tile.batch, tile.row, tile.row + tile.rows) - tile.row;
  if (tile.batch == shape->batches) tile.covered_rows = 0;
  if (tile.covered_rows == 0) tile.end_k = tile.first_k;
  return tile;
}
