// Each pass's loop over its items, and how many those are.
#include "formats/host.hpp"

#include <array>
#include <utility>

#include "core/arithmetic.hpp"
#include "formats/host_device/passes.hpp"

namespace tilemul::formats {
namespace {

template <Pass pass>
void run_step(const Job& job, int64 first, int64 end) {
  const ItemGrid grid = items_of(job);
  const int64 line = first / grid.columns;
  Item item{static_cast<uint64>(line / grid.rows), line % grid.rows, first % grid.columns};
  for (int64 number = first; number < end; ++number) {
    run_item<Host, pass>(job.constants, job.params, item);
    if (++item.column < grid.columns) continue;
    item.column = 0;
    if (++item.row == grid.rows) item = {item.batch_number + 1, 0, 0};
  }
}

template <std::size_t... steps>
constexpr auto loops_of(std::index_sequence<steps...> /*all*/) {
  return std::array{&run_step<static_cast<Pass>(steps)>...};
}

}  // namespace

void Job::bind(const Frame& frame, Params& copy) const {
  const auto set = [&frame](Array& array, const Place& place) {
    if (std::holds_alternative<std::monostate>(place)) return;
    array.data = static_cast<char*>(const_cast<void*>(value_at(frame, place).address));
  };
  set(copy.dense, places.dense);
  set(copy.matrix.data, places.data);
  set(copy.matrix.scale, places.scale);
  if (!scratch) return;
  if (constants.pass == Pass::find_wide_code || constants.pass == Pass::find_overfull_group) {
    copy.finding = reinterpret_cast<uint64*>(frame[*scratch]);
  } else {
    set(constants.pass == Pass::fill ? copy.dense : copy.maxima, *scratch);
  }
}

ItemGrid items_of(const Job& job) {
  const Constants& constants = job.constants;
  const Params& params = job.params;
  const Matrix& matrix = params.matrix;
  int64 batches = 1;
  for (const int64 extent : params.batch_shape) batches *= extent;
  const int64 runs = divide_up(matrix.columns, run_length);
  switch (constants.pass) {
    case Pass::fill:
      return {batches, matrix.rows, matrix.columns};
    case Pass::measure_blocks:
    case Pass::encode_blocks:
    case Pass::quantize_blocks:
      return {constants.offsets == no_dtype ? batches : 1,
              patch_count(constants.row_blocks, params.row_cut, params.groups),
              patch_count(constants.column_blocks, params.column_cut, params.groups)};
    case Pass::choose_block_scales:
      return {batches, params.row_cut.scales, params.column_cut.scales};
    case Pass::choose_row_scales:
      return {batches, matrix.rows, 1};
    case Pass::choose_group_scales:
      return {batches, matrix.rows, params.column_cut.scales};
    case Pass::encode_units:
      return {batches, matrix.rows, divide_up(runs, unit_runs(constants.matrix.element))};
    case Pass::find_overfull_group:
    case Pass::keep_cells:
      return {batches, divide_up(matrix.rows, run_length), runs};
    case Pass::expand:
    case Pass::find_wide_code:
      break;
  }
  return {batches, matrix.rows, runs};
}

void run_items(const Job& job, int64 first, int64 end) {
  static constexpr auto loops = loops_of(std::make_index_sequence<static_cast<int>(Pass::keep_cells) + 1>());
  loops[static_cast<std::size_t>(job.constants.pass)](job, first, end);
}

}  // namespace tilemul::formats
