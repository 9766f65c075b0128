// The passes of routing/tiles.hpp. Each tile is a task, which reads it twice: for its maxima, and to round
// it.
#include "routing/tiles.hpp"

#include <algorithm>

#include "cpu/steps.hpp"
#include "cpu/thread_count.hpp"
#include "cpu/thread_pool.hpp"
#include "formats/host.hpp"
#include "routing/job.hpp"

namespace tilemul::cpu {
namespace {

using formats::Host;
using namespace routing;  // NOLINT(google-build-using-namespace)

void pad_groups(const Params& params) {
  const std::span blocks(static_cast<RowBlock*>(params.row_blocks.data), params.tiles.row_blocks);
  std::ranges::fill(blocks, RowBlock{});
  int32 count = 0;
  for (int32 expert = 0, row = 0; expert < params.experts; ++expert) {
    const auto end = Host::load<int32>(params.offsets.at(DType::int32, 0, expert));
    for (; row < end; row += blocks[count++].rows) blocks[count] = row_block_at(row, end, expert);
    Host::store(params.padded_offsets.at(DType::int32, 0, expert), count * tile_side);
  }
}

class Tile {
 public:
  Tile(const Params& params, int32 matrix, int32 down, int32 across)
      : params_(params),
        matrix_(matrix),
        down_(down),
        across_(across),
        block_(is_padded() ? static_cast<const RowBlock*>(params.row_blocks.data)[down]
                           : row_block_at(down * tile_side, params.token_count, 0)),
        columns_(std::min(params.columns - across * tile_side, tile_side)) {}

  void quantize() const {
    if (block_.rows == 0) return;
    // As unsigned numbers, magnitudes are in order, with NaN above them all.
    std::array<uint32, tile_side> of_rows{};
    std::array<uint32, tile_side> of_columns{};
    for (int32 row = 0; row < block_.rows; ++row) {
      const Line values = read(row);
      for (int32 column = 0; column < columns_; ++column) {
        const uint32 magnitude = formats::bits_of(values[column]) & formats::float_magnitude_bits;
        of_rows[row] = std::max(of_rows[row], magnitude);
        of_columns[column] = std::max(of_columns[column], magnitude);
      }
    }
    if (params_.quantized.data != nullptr) store_straight(scales_of(of_rows, scales_rows()));
    if (params_.transposed.data != nullptr) store_transposed(scales_of(of_columns, scales_columns()));
  }

 private:
  using Line = std::array<float, tile_side>;

  [[nodiscard]] bool is_padded() const { return params_.row_blocks.data != nullptr; }

  [[nodiscard]] bool scales_rows() const { return params_.tiles.scales_lines; }
  [[nodiscard]] bool scales_columns() const {
    return scales_rows() && !params_.tiles.transposed_has_one_scale;
  }

  [[nodiscard]] Line read(int32 row) const {
    Line values{};
    row += block_.first_row;
    if (params_.rows.data != nullptr) row = Host::load<int32>(params_.rows.at(DType::int32, 0, row));
    const Array source = matrix_at(params_.tokens, params_.tokens.dtype, matrix_);
    formats::as_constant<DType::bfloat16, DType::float16, DType::float32>(source.dtype, [&]<DType type>() {
      for (int32 column = 0; column < columns_; ++column)
        values[column] = load_number<Host>(type, source, row, across_ * tile_side + column);
    });
    return values;
  }

  [[nodiscard]] static Line scales_of(std::array<uint32, tile_side> maxima, bool by_lines) {
    if (!by_lines) maxima.fill(std::ranges::max(maxima));
    Line scales{};
    std::ranges::transform(maxima, scales.begin(),
                           [](uint32 bits) { return tile_scale<Host>(formats::float_from_bits(bits)); });
    return scales;
  }

  // The tile has `lines` of the result's rows, from `first_line` on, and block `place` of its columns.
  void store_scales(const Array& array, const Line& scales, bool by_lines, int32 first_line, int32 lines,
                    int32 place) const {
    if (array.data == nullptr) return;
    const Array own = matrix_at(array, DType::float32, matrix_);
    if (!by_lines) return Host::store(own.at(DType::float32, first_line / tile_side, place), scales[0]);
    for (int32 line = 0; line < lines; ++line)
      Host::store(own.at(DType::float32, first_line + line, place), scales[line]);
  }

  static uint8 code_of(float quotient) { return static_cast<uint8>(formats::narrow(tile_element, quotient)); }

  void store_straight(const Line& scales) const {
    store_scales(params_.scales, scales, scales_rows(), block_.first_row, block_.rows, across_);
    const Array out = matrix_at(params_.quantized, tile_element, matrix_);
    for (int32 row = 0; row < block_.rows; ++row) {
      const Line values = read(row);
      for (int32 column = 0; column < columns_; ++column) {
        Host::store(out.at(tile_element, block_.first_row + row, across_ * tile_side + column),
                    code_of(values[column] / scales[row]));
      }
    }
  }

  void store_transposed(const Line& scales) const {
    store_scales(params_.transposed_scales, scales, scales_columns(), across_ * tile_side, columns_,
                 down_ + block_.expert);
    const Array out = matrix_at(params_.transposed, tile_element, matrix_);
    // The result's lines may be a multiple of the page apart, so each is visited only once.
    std::array<std::array<uint8, tile_side>, tile_side> codes{};
    for (int32 row = 0; row < block_.rows; ++row) {
      const Line values = read(row);
      for (int32 column = 0; column < columns_; ++column)
        codes[column][row] = code_of(values[column] / scales[column]);
    }
    for (int32 column = 0; column < columns_; ++column) {
      for (int32 row = 0; row < (is_padded() ? tile_side : block_.rows); ++row)
        Host::store(out.at(tile_element, across_ * tile_side + column, down_ * tile_side + row),
                    codes[column][row]);
    }
  }

  const Params& params_;
  int32 matrix_;
  int32 down_;
  int32 across_;
  RowBlock block_;
  int32 columns_;
};

class TileTasks final : public Tasks {
 public:
  explicit TileTasks(const Params& params) : params_(params), across_(tiles_along(params.columns)) {}

  [[nodiscard]] std::int64_t count() const {
    return across_ * params_.tiles.row_blocks * params_.tiles.matrices;
  }

  void run(std::int64_t task, int /*slot*/) const noexcept override {
    const int32 down = params_.tiles.row_blocks;
    Tile(params_, static_cast<int32>(task / across_ / down), static_cast<int32>(task / across_ % down),
         static_cast<int32>(task % across_))
        .quantize();
  }

 private:
  const Params& params_;
  std::int64_t across_;
};

}  // namespace

Step tiles_step(const Job& job, const Settings& settings) {
  return [job, settings](const Frame& frame) {
    Params params = job.params;
    routing::bind(frame, params);
    if (job.pass == routing::Pass::pad_groups) return pad_groups(params);
    const TileTasks tasks(params);
    if (tasks.count() == 1) return tasks.run(0, 0);
    run_in_parallel(tasks, tasks.count(),
                    static_cast<int>(std::min<std::int64_t>(tasks.count(), thread_limit(settings))));
  };
}

}  // namespace tilemul::cpu
