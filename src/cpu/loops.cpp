#include "cpu/loops.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "cpu/scaler.hpp"
#include "cpu/source.hpp"

namespace tilemul::cpu {
namespace {

// A block of K, and where it stands in its span.
struct Step {
  Range depth;
  bool opens_span;
  bool closes_span;
  Range span;
};

Lookahead lookahead_over(const std::byte* start, std::int64_t stride, std::int64_t bytes, std::int64_t runs,
                         std::int64_t calls) {
  bytes += static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(start) % cache_line_bytes);
  return {start, stride, bytes, runs, 0, divide_up(runs * divide_up(bytes, cache_line_bytes), calls)};
}

// GCC deletes a call of a function that only prefetches.
[[gnu::always_inline]] inline void prefetch_result(const std::byte* start, std::int64_t stride,
                                                   std::int64_t rows, std::int64_t bytes) {
  for (std::int64_t at = 0; at < bytes; at += cache_line_bytes) {
    for (std::int64_t row = 0; row < rows; ++row) __builtin_prefetch(start + row * stride + at, 1, 2);
  }
}

// Which rows of A a thread's scratch memory holds.
struct PackedRows {
  const Schedule* schedule;
  Slots slots;
  std::int64_t batch;
  std::int64_t first;
  std::int64_t count;

  bool operator==(const PackedRows&) const = default;
};

// Returns whether they are there already.
bool claim_rows(const Product& product, std::int64_t batch, Range rows, std::byte* scratch) {
  const PackedRows wanted{product.schedule, product.slots, batch, rows.first, rows.count};
  return std::exchange(*reinterpret_cast<PackedRows*>(scratch), wanted) == wanted &&
         product.schedule->kept_blocks > 0;
}

// One tile of one matrix of the batch. Its steps along K count from the start of the product's.
class Tile {
 public:
  Tile(const Product& product, std::int64_t batch, Range rows, Range columns, std::byte* scratch)
      : schedule_(*product.schedule),
        kernels_(schedule_.kernels),
        epilogue_(product, batch, scratch),
        scratch_(scratch),
        a_(schedule_, Side::a, product.slots, batch, product.depth.first,
           scratch + schedule_.scratch.staging),
        b_(schedule_, Side::b, product.slots, batch, product.depth.first,
           scratch + schedule_.scratch.staging),
        scaler_(schedule_, a_, b_, product.depth.count, scratch),
        rows_(rows),
        columns_(columns),
        k_(product.depth.count),
        has_a_(claim_rows(product, batch, rows, scratch)),
        sums_are_result_(schedule_.epilogue.copies_sums && scaler_.is_idle()) {}

  void run() {
    std::int64_t done = 0;
    do {  // Once even if K is 0, for the epilogue.
      const Range span = Range{0, k_}.part(done, schedule_.span);
      do {
        const Range depth = span.part(done - span.first, schedule_.depth);
        const Step step{depth, done == span.first, depth.end() == span.end(), span};
        partial_ = scratch_ + schedule_.scratch.partial;
        scaler_.restart();
        if (schedule_.path == Path::packed) {
          multiply_packed(step);
        } else {
          multiply_direct(step);
        }
        done = depth.end();
      } while (done < span.end());
    } while (done < k_);
  }

 private:
  [[nodiscard]] std::byte* packed_a() const { return scratch_ + schedule_.scratch.a; }
  [[nodiscard]] std::byte* strip() const { return scratch_ + schedule_.scratch.strip; }
  [[nodiscard]] std::byte* packed_b(std::int64_t half) const {
    const std::int64_t panels = schedule_.block_columns / kernels_.sizes.micro_columns;
    return scratch_ + schedule_.scratch.b + half * panels * schedule_.panel_bytes;
  }

  [[nodiscard]] bool is_w4a8() const { return schedule_.scaling == Scaling::w4a8; }

  void pack_a(Range rows, Range depth, std::byte* to) const {
    const bool packed = schedule_.path == Path::packed;
    const Slab from = a_.slab(rows, depth);
    if (!is_w4a8())
      return (packed ? kernels_.pack_a : schedule_.direct().pack_a)(from, to, schedule_.a_stride);
    const GroupScales scales = scaler_.scales_of_a(rows, depth);
    if (packed) return schedule_.w4a8.pack_a(from, scales, to);
    schedule_.w4a8.pack_a_for_dots(from, scales, to, schedule_.a_stride);
  }

  void multiply_direct(const Step& step) {
    const std::int64_t kept = schedule_.kept_blocks > 0 ? step.depth.first / schedule_.depth : 0;
    std::byte* const a = packed_a() + kept * schedule_.a_block_bytes;
    if (!has_a_) pack_a(rows_, step.depth, a);
    for (std::int64_t half = 0; half < schedule_.halves; ++half) {
      for (std::int64_t column = 0; column < columns_.count; column += schedule_.patch_columns) {
        const Range columns = columns_.part(column, schedule_.patch_columns);
        const DirectBlock block{.a = a,
                                .a_stride = schedule_.a_stride,
                                .rows = rows_.count,
                                .b = b_.slab(columns, step.depth, half),
                                .accumulate = !step.opens_span,
                                .sums = strip() + half * schedule_.half_bytes + column * kernels_.word_bytes,
                                .sums_stride = schedule_.strip_stride,
                                .spare = partial_ + kept * schedule_.spare_block_bytes};
        if (!schedule_.reads_codes()) {
          schedule_.direct().multiply(block);
          continue;
        }
        GroupScales scales =
            scaler_.group_scales(rows_, columns, step.depth, half, !has_a_ && half + column == 0);
        if (scales.storage == Storage::packed) scales.next = next_scales(columns, step.depth, half);
        if (is_w4a8()) {
          schedule_.w4a8.multiply_by_dots(block, scales);
        } else if (kernels_.multiply_nibbles != nullptr) {
          kernels_.multiply_nibbles(block, scales, kernels_.multiply_decoding);
        } else {
          kernels_.multiply_decoding(block, scales);
        }
      }
    }
    if (!step.closes_span) return;
    scaler_.begin_columns(columns_, step.span);
    finish_strip(step, rows_, columns_, 0);
  }

  // The scales of each group are a run of their own, and memory is slow to give short runs. So the patches
  // of a stretch of columns share out the groups, and each fetches its own for all of the next stretch.
  [[nodiscard]] Lookahead next_scales(Range columns, Range depth, std::int64_t half) const {
    constexpr std::int64_t stretch = 128;
    const std::int64_t done = columns.first % stretch;
    const Slab next = b_.scales({columns.first - done + stretch, stretch}, depth, half);
    if (next.line_stride <= 0 || next.line_stride > std::int64_t{sizeof(double)}) return {};
    const std::int64_t first = next.depth * done / stretch;
    const std::int64_t end = next.depth * std::min(done + columns.count, stretch) / stretch;
    return {next.data + first * next.depth_stride,
            next.depth_stride,
            stretch * next.line_stride,
            end - first,
            0,
            0};
  }

  void pack_b(Range columns, Range depth) const {
    for (std::int64_t half = 0; half < schedule_.halves; ++half) {
      for (std::int64_t column = 0; column < columns.count; column += schedule_.patch_columns) {
        const Range patch = columns.part(column, schedule_.patch_columns);
        const Slab from = b_.slab(patch, depth, half);
        std::byte* const to = packed_b(half) + column / kernels_.sizes.micro_columns * schedule_.panel_bytes;
        if (is_w4a8()) {
          schedule_.w4a8.pack_b(from, scaler_.group_scales(rows_, patch, depth, half, false), to,
                                schedule_.panel_bytes);
        } else {
          kernels_.pack_b(from, to, schedule_.panel_bytes);
        }
      }
    }
  }

  void multiply_packed(const Step& step) {
    const bool keep_a = columns_.count > schedule_.block_columns;
    for (std::int64_t column = 0; column < columns_.count; column += schedule_.block_columns) {
      const Range columns = columns_.part(column, schedule_.block_columns);
      pack_b(columns, step.depth);
      if (step.closes_span) scaler_.begin_columns(columns, step.span);
      for (std::int64_t row = 0; row < rows_.count; row += schedule_.slice_rows) {
        const Range slice = rows_.part(row, schedule_.slice_rows);
        std::byte* const a = packed_a() + (keep_a ? row * schedule_.a_stride : 0);
        if (column == 0) pack_a(slice, step.depth, a);
        Lookahead ahead = next_slice(step, row + slice.count, columns);
        for (std::int64_t done = 0; done < slice.count; done += kernels_.sizes.micro_rows) {
          const Range rows = slice.part(done, kernels_.sizes.micro_rows);
          multiply_micro_row(step, rows, columns, a + done * schedule_.a_stride, ahead);
        }
      }
    }
  }

  // The slice of A from `row` of the tile on: packed, or where it lies if it has not been packed yet.
  [[nodiscard]] Lookahead next_slice(const Step& step, std::int64_t row, Range columns) const {
    const Range rows = rows_.part(row, schedule_.slice_rows);
    if (rows.count == 0) return {};
    const std::int64_t calls = schedule_.slice_rows / kernels_.sizes.micro_rows * schedule_.halves *
                               divide_up(columns.count, kernels_.sizes.micro_columns);
    if (columns.first != columns_.first) {
      return lookahead_over(packed_a() + row * schedule_.a_stride, 0, rows.count * schedule_.a_stride, 1,
                            calls);
    }
    if (schedule_.a.staged) return {};
    const Slab next = a_.slab(rows, step.depth);
    const std::int64_t size = size_bytes(schedule_.dtype);
    if (next.depth_stride == size) {
      return lookahead_over(next.data, next.line_stride, next.depth * size, next.lines, calls);
    }
    return lookahead_over(next.data, next.depth_stride, next.lines * size, next.depth, calls);
  }

  void multiply_micro_row(const Step& step, Range rows, Range columns, const std::byte* a, Lookahead& ahead) {
    const BlockSizes& sizes = kernels_.sizes;
    const std::int64_t micro_row_bytes = sizes.micro_columns * kernels_.word_bytes;
    const Access out = schedule_.epilogue.first_matrix;
    const std::int64_t prefetched_bytes = schedule_.stores_rows ? out.column_stride : 0;  // For each column.
    std::byte* const results = epilogue_.address(out, rows.first, columns.first);
    // Whole register tiles that need no epilogue go straight to the result.
    const bool straight = step.closes_span && sums_are_result_ && rows.count % kernels_.word_multiple == 0;
    const std::int64_t straight_columns = straight ? columns.count - columns.count % sizes.micro_columns : 0;

    MicroTile tile{};
    tile.a = a;
    tile.words = divide_up(step.depth.count, kernels_.word_depth);
    tile.rows = rows.count;
    tile.lookahead = &ahead;
    for (std::int64_t half = 0; half < schedule_.halves; ++half) {
      tile.b = packed_b(half);
      for (std::int64_t column = 0; column < columns.count; column += sizes.micro_columns) {
        tile.columns = std::min(sizes.micro_columns, columns.count - column);
        tile.previous = step.opens_span ? nullptr : partial_;
        tile.sums = partial_;
        tile.sums_stride = micro_row_bytes;
        if (step.closes_span) {
          std::byte* const result = results + column * out.column_stride;
          prefetch_result(result, out.row_stride, rows.count, tile.columns * prefetched_bytes);
          const std::int64_t in_strip = half * schedule_.half_bytes + column * kernels_.word_bytes;
          tile.sums = column < straight_columns ? result : strip() + in_strip;
          tile.sums_stride = column < straight_columns ? out.row_stride : schedule_.strip_stride;
        }
        if (is_w4a8()) {
          schedule_.w4a8.multiply(tile, {schedule_.group_depth, b_.encoded().zeros.data != nullptr});
        } else {
          kernels_.multiply(tile);
        }
        tile.b += schedule_.panel_bytes;
        partial_ += sizes.micro_rows * micro_row_bytes;
      }
    }
    if (step.closes_span && straight_columns < columns.count)
      finish_strip(step, rows, columns, straight_columns);
  }

  // The strip holds the sums of a whole span, of which the first `skipped` columns are already in the result.
  void finish_strip(const Step& step, Range rows, Range columns, std::int64_t skipped) {
    const Strip sums{.sums = strip() + skipped * kernels_.word_bytes,
                     .stride = schedule_.strip_stride,
                     .up_offset = schedule_.half_bytes,
                     .dtype = kernels_.sum_dtype,
                     .first_row = rows.first,
                     .first_column = columns.first + skipped,
                     .rows = rows.count,
                     .columns = columns.count - skipped};
    const Strip totals = scaler_.add(sums, step.span);
    if (step.span.end() == k_) epilogue_.finish(totals);
  }

  const Schedule& schedule_;
  const KernelSet& kernels_;
  TileEpilogue epilogue_;
  std::byte* scratch_;
  Source a_;
  Source b_;
  Scaler scaler_;
  Range rows_;
  Range columns_;
  std::int64_t k_;
  bool has_a_;
  bool sums_are_result_;
  // Every block of K visits the tile in the same order, so this simply runs through its buffer.
  std::byte* partial_ = nullptr;
};

}  // namespace

void begin_scratch(std::byte* scratch) { std::construct_at(reinterpret_cast<PackedRows*>(scratch)); }

void run_tiles(const Product& product, Range tiles, std::byte* scratch) {
  const Schedule& schedule = *product.schedule;
  const KernelSet& kernels = schedule.kernels;
  const Tiling& tiling = product.tiling;
  const std::int64_t down = divide_up(product.rows.count, tiling.rows);
  const std::int64_t across = divide_up(product.columns.count, tiling.columns);
  const Path path = schedule.path;
  const bool bracketed = (path == Path::packed || path == Path::columns) && kernels.enter != nullptr;
  if (bracketed) kernels.enter(schedule.scaling == Scaling::w4a8 ? schedule.group_depth : endless_block);
  for (std::int64_t index = tiles.first; index < tiles.end(); ++index) {
    const Range rows = product.rows.part(index % down * tiling.rows, tiling.rows);
    const Range columns = product.columns.part(index / down % across * tiling.columns, tiling.columns);
    const std::int64_t batch = product.batches.first + index / down / across;
    if (product.is_gap) {
      clear_tile(product, batch, rows, columns);
    } else {
      Tile(product, batch, rows, columns, scratch).run();
    }
  }
  if (bracketed) kernels.leave();
}

}  // namespace tilemul::cpu
