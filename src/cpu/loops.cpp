#include "cpu/loops.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/thread_pool.hpp"

namespace tilemul::cpu {
namespace {

struct Range {
  std::int64_t first;
  std::int64_t count;

  [[nodiscard]] std::int64_t end() const { return first + count; }
  // At most `most`, from `offset` on.
  [[nodiscard]] Range part(std::int64_t offset, std::int64_t most) const {
    return {first + offset, std::clamp<std::int64_t>(count - offset, 0, most)};
  }
};

// A block of K, and where it stands in its span.
struct Step {
  Range depth;
  bool opens_span;
  bool closes_span;
};

template <class Byte>
Matrix<Byte> matrix_of(const Problem& problem, const Layout& layout, Byte* data, std::int64_t batch) {
  const std::int64_t size = size_bytes(layout.dtype);
  for (int axis = problem.batch_axes - 1; axis >= 0; --axis) {
    data += batch % problem.batch_shape[axis] * layout.batch_strides[axis] * size;
    batch /= problem.batch_shape[axis];
  }
  return {data, layout.dtype, layout.row_stride * size, layout.column_stride * size, layout.up_offset * size};
}

Lookahead lookahead_over(const std::byte* start, std::int64_t stride, std::int64_t bytes, std::int64_t runs,
                         std::int64_t calls) {
  bytes += static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(start) % cache_line_bytes);
  return {start, stride, bytes, runs, 0, divide_up(runs * divide_up(bytes, cache_line_bytes), calls)};
}

// One tile of one matrix of the batch.
class Tile {
 public:
  Tile(const Schedule& schedule, const Arguments& arguments, const Epilogue& scalars, std::int64_t index,
       std::byte* scratch)
      : schedule_(schedule), kernels_(schedule.kernels), epilogue_(scalars), scratch_(scratch) {
    const Problem& problem = schedule.problem;
    const std::int64_t down = schedule.row_tiles();
    const std::int64_t across = schedule.column_tiles();
    rows_ = Range{0, problem.m}.part(index % down * schedule.tile_rows, schedule.tile_rows);
    columns_ = Range{0, problem.n}.part(index / down % across * schedule.tile_columns, schedule.tile_columns);
    const std::int64_t batch = index / down / across;
    const auto input = [&](const Layout& layout, const void* data) {
      return matrix_of(problem, layout, static_cast<const std::byte*>(data), batch);
    };
    a_ = input(problem.a, arguments.a);
    b_ = input(problem.b, arguments.b);
    if (problem.c && arguments.beta != 0) epilogue_.c = input(*problem.c, arguments.c);
    if (problem.bias) epilogue_.bias = input(*problem.bias, arguments.bias);
    epilogue_.out = matrix_of(problem, problem.out, static_cast<std::byte*>(arguments.out), batch);
    sums_are_result_ = epilogue_.c.data == nullptr && !problem.bias && scalars.alpha == 1 &&
                       scalars.out_scale == 1 && problem.activation == Activation::none &&
                       problem.out.dtype == kernels_.sum_dtype && problem.out.column_stride == 1 &&
                       problem.k <= schedule.span;
  }

  void run() {
    const Range all{0, schedule_.problem.k};
    std::int64_t done = 0;
    do {  // Once even if K is 0, for the epilogue.
      const Range depth = all.part(done, schedule_.depth);
      const Step step{depth, done % schedule_.span == 0,
                      depth.end() % schedule_.span == 0 || depth.end() == all.count};
      partial_ = scratch_ + schedule_.scratch.partial;
      carry_ = scratch_ + schedule_.scratch.carry;
      if (schedule_.path == Path::packed) {
        multiply_packed(step);
      } else {
        multiply_direct(step);
      }
      done = depth.end();
    } while (done < all.count);
  }

 private:
  [[nodiscard]] Slab slab_of_a(Range rows, Range depth) const {
    return {a_.data + rows.first * a_.row_stride + depth.first * a_.column_stride, a_.row_stride,
            a_.column_stride, rows.count, depth.count};
  }

  [[nodiscard]] Slab slab_of_b(Range columns, Range depth, std::int64_t half) const {
    return {b_.data + columns.first * b_.column_stride + depth.first * b_.row_stride + half * b_.up_offset,
            b_.column_stride, b_.row_stride, columns.count, depth.count};
  }

  [[nodiscard]] std::byte* packed_a() const { return scratch_ + schedule_.scratch.a; }
  [[nodiscard]] std::byte* strip() const { return scratch_ + schedule_.scratch.strip; }
  [[nodiscard]] std::byte* packed_b(std::int64_t half) const {
    const std::int64_t panels = schedule_.block_columns / kernels_.sizes.micro_columns;
    return scratch_ + schedule_.scratch.b + half * panels * schedule_.panel_bytes;
  }

  void multiply_direct(const Step& step) {
    const DirectKernel& direct = schedule_.path == Path::rows ? kernels_.rows : kernels_.dots;
    direct.pack_a(slab_of_a(rows_, step.depth), packed_a(), schedule_.a_stride);
    for (std::int64_t half = 0; half < schedule_.halves; ++half) {
      const DirectBlock block{.a = packed_a(),
                              .a_stride = schedule_.a_stride,
                              .rows = rows_.count,
                              .b = slab_of_b(columns_, step.depth, half),
                              .accumulate = !step.opens_span,
                              .sums = strip() + half * schedule_.half_bytes,
                              .sums_stride = schedule_.strip_stride,
                              .spare = partial_};
      direct.multiply(block);
    }
    if (step.closes_span) finish_strip(step, rows_, columns_, 0);
  }

  void multiply_packed(const Step& step) {
    const bool keep_a = schedule_.tile_columns > schedule_.block_columns;
    for (std::int64_t column = 0; column < columns_.count; column += schedule_.block_columns) {
      const Range columns = columns_.part(column, schedule_.block_columns);
      for (std::int64_t half = 0; half < schedule_.halves; ++half) {
        kernels_.pack_b(slab_of_b(columns, step.depth, half), packed_b(half), schedule_.panel_bytes);
      }
      for (std::int64_t row = 0; row < rows_.count; row += schedule_.slice_rows) {
        const Range slice = rows_.part(row, schedule_.slice_rows);
        std::byte* const a = packed_a() + (keep_a ? row * schedule_.a_stride : 0);
        if (column == 0) kernels_.pack_a(slab_of_a(slice, step.depth), a, schedule_.a_stride);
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
    const Slab next = slab_of_a(rows_.part(row, schedule_.slice_rows), step.depth);
    if (next.lines == 0) return {};
    const std::int64_t calls = schedule_.slice_rows / kernels_.sizes.micro_rows * schedule_.halves *
                               divide_up(columns.count, kernels_.sizes.micro_columns);
    if (columns.first != columns_.first) {
      return lookahead_over(packed_a() + row * schedule_.a_stride, 0, next.lines * schedule_.a_stride, 1,
                            calls);
    }
    const std::int64_t size = size_bytes(a_.dtype);
    if (next.depth_stride == size) {
      return lookahead_over(next.data, next.line_stride, next.depth * size, next.lines, calls);
    }
    return lookahead_over(next.data, next.depth_stride, next.lines * size, next.depth, calls);
  }

  void multiply_micro_row(const Step& step, Range rows, Range columns, const std::byte* a, Lookahead& ahead) {
    const BlockSizes& sizes = kernels_.sizes;
    const std::int64_t micro_row_bytes = sizes.micro_columns * kernels_.word_bytes;
    const Matrix<std::byte>& out = epilogue_.out;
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
          std::byte* const result =
              out.data + rows.first * out.row_stride + (columns.first + column) * out.column_stride;
          prefetch_result(result, rows.count, tile.columns);
          const std::int64_t in_strip = half * schedule_.half_bytes + column * kernels_.word_bytes;
          tile.sums = column < straight_columns ? result : strip() + in_strip;
          tile.sums_stride = column < straight_columns ? out.row_stride : schedule_.strip_stride;
        }
        kernels_.multiply(tile);
        tile.b += schedule_.panel_bytes;
        partial_ += sizes.micro_rows * micro_row_bytes;
      }
    }
    if (step.closes_span && straight_columns < columns.count)
      finish_strip(step, rows, columns, straight_columns);
  }

  void prefetch_result(const std::byte* start, std::int64_t rows, std::int64_t columns) const {
    if (schedule_.problem.out.column_stride != 1) return;
    for (std::int64_t row = 0; row < rows; ++row, start += epilogue_.out.row_stride) {
      for (std::int64_t at = 0; at < columns * epilogue_.out.column_stride; at += cache_line_bytes) {
        __builtin_prefetch(start + at, 1, 2);
      }
    }
  }

  // The strip holds the sums of a whole span, of which the first `skipped` columns are already in the result.
  void finish_strip(const Step& step, Range rows, Range columns, std::int64_t skipped) {
    Strip sums{.sums = strip() + skipped * kernels_.word_bytes,
               .stride = schedule_.strip_stride,
               .up_offset = schedule_.half_bytes,
               .int64_sums = false,
               .first_row = rows.first,
               .first_column = columns.first + skipped,
               .rows = rows.count,
               .columns = columns.count - skipped};
    if (schedule_.problem.k > schedule_.span) sums = carry(sums, step.depth.end() > schedule_.span);
    if (step.depth.end() == schedule_.problem.k) kernels_.finish(epilogue_, sums);
  }

  // Widens a span's int32 sums, adding them to those of the earlier spans.
  Strip carry(const Strip& narrow, bool after_others) {
    Strip wide = narrow;
    wide.sums = carry_;
    wide.stride *= 2;
    wide.up_offset *= 2;
    wide.int64_sums = true;
    carry_ += wide.rows * wide.stride;
    for (std::int64_t line = 0; line < narrow.rows * schedule_.halves; ++line) {
      const std::int64_t offset = line % narrow.rows * narrow.stride + line / narrow.rows * narrow.up_offset;
      const auto* from = reinterpret_cast<const std::int32_t*>(narrow.sums + offset);
      auto* to = reinterpret_cast<std::int64_t*>(wide.sums + 2 * offset);
      for (std::int64_t i = 0; i < narrow.columns; ++i) to[i] = (after_others ? to[i] : 0) + from[i];
    }
    return wide;
  }

  const Schedule& schedule_;
  const KernelSet& kernels_;
  Epilogue epilogue_;
  std::byte* scratch_;
  Matrix<const std::byte> a_{};
  Matrix<const std::byte> b_{};
  Range rows_{};
  Range columns_{};
  bool sums_are_result_ = false;
  // Every block of K visits the tile in the same order, so these simply run through their buffers.
  std::byte* partial_ = nullptr;
  std::byte* carry_ = nullptr;
};

double value_of(const ScalarForm& form, const ScalarArgument& argument) {
  if (form.kind == ScalarForm::Kind::array) return portable::read_number(form.dtype, argument.array);
  return form.kind == ScalarForm::Kind::one ? 1 : argument.number;
}

class TileTasks final : public Tasks {
 public:
  TileTasks(const Schedule& schedule, const Arguments& arguments, std::byte* workspace)
      : schedule_(schedule), arguments_(arguments), workspace_(workspace) {
    const Problem& problem = schedule.problem;
    scalars_.alpha = value_of(problem.alpha, arguments.alpha);
    scalars_.beta = arguments.beta;
    scalars_.out_scale = value_of(problem.out_scale, arguments.out_scale);
    scalars_.activation = problem.activation;
    scalars_.gated = is_gated(problem.activation);
    scalars_.integer = is_integer(problem.out.dtype);
  }

  void run(std::int64_t task, int seat) const noexcept override {
    const bool bracketed = schedule_.path == Path::packed && schedule_.kernels.enter != nullptr;
    const Range tiles =
        Range{0, schedule_.tiles()}.part(task * schedule_.tiles_per_task, schedule_.tiles_per_task);
    if (bracketed) schedule_.kernels.enter();
    for (std::int64_t index = tiles.first; index < tiles.end(); ++index) {
      Tile(schedule_, arguments_, scalars_, index, workspace_ + seat * schedule_.scratch.bytes).run();
    }
    if (bracketed) schedule_.kernels.leave();
  }

 private:
  const Schedule& schedule_;
  const Arguments& arguments_;
  std::byte* workspace_;
  Epilogue scalars_{};
};

}  // namespace

void run_loops(const Schedule& schedule, const Arguments& arguments, std::byte* workspace) {
  run_in_parallel(TileTasks(schedule, arguments, workspace),
                  divide_up(schedule.tiles(), schedule.tiles_per_task), schedule.threads);
}

}  // namespace tilemul::cpu
