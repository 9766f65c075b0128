#include "cpu/scaler.hpp"

namespace tilemul::cpu {

void Scaler::begin_columns(Range columns, Range span) const {
  if (!scales_spans()) return;
  for (std::int64_t half = 0; half < schedule_.halves; ++half) {
    b_.read_table(b_.encoded().scale, columns, half, {span.first, 1, 1}, table(half), 0);
  }
}

Strip Scaler::add(const Strip& sums, Range span) {
  if (is_idle()) return sums;
  return scales_spans() ? add_scaled(sums, span) : add_widened(sums, span.first > 0);
}

Strip Scaler::add_scaled(const Strip& sums, Range span) {
  Strip totals = sums;
  totals.dtype = DType::float32;
  if (k_ > schedule_.span) {
    totals.sums = carry_;
    carry_ += sums.rows * sums.stride;
  }
  float* const row_scales = table(2);
  a_.read_table(a_.encoded().scale, {sums.first_row, sums.rows}, 0, {span.first, 1, 1}, row_scales, 0);
  for (std::int64_t half = 0; half < schedule_.halves; ++half) {
    schedule_.kernels.decoders.scale_sums({.sums = sums.sums + half * sums.up_offset,
                                           .dtype = sums.dtype,
                                           .totals = totals.sums + half * sums.up_offset,
                                           .stride = sums.stride,
                                           .rows = sums.rows,
                                           .columns = sums.columns,
                                           .row_scales = row_scales,
                                           .column_scales = table(half),
                                           .accumulate = span.first > 0});
  }
  return totals;
}

Strip Scaler::add_widened(const Strip& sums, bool after_others) {
  Strip wide = sums;
  wide.sums = carry_;
  wide.stride *= 2;
  wide.up_offset *= 2;
  wide.dtype = DType::int64;
  carry_ += wide.rows * wide.stride;
  for (std::int64_t line = 0; line < sums.rows * schedule_.halves; ++line) {
    const std::int64_t offset = line % sums.rows * sums.stride + line / sums.rows * sums.up_offset;
    const auto* from = reinterpret_cast<const std::int32_t*>(sums.sums + offset);
    auto* to = reinterpret_cast<std::int64_t*>(wide.sums + 2 * offset);
    for (std::int64_t i = 0; i < sums.columns; ++i) to[i] = (after_others ? to[i] : 0) + from[i];
  }
  return wide;
}

const float* Scaler::read_groups(const Source& source, const Plane& plane, Range lines, std::int64_t half,
                                 Range depth, int index) const {
  const Indices groups{depth.first, schedule_.group_depth, divide_up(depth.count, schedule_.group_depth)};
  source.read_table(plane, lines, half, groups, table(index), group_table_stride);
  return table(index);
}

GroupScales Scaler::scales_of_a(Range rows, Range depth) const {
  GroupScales scales{};
  scales.format = b_.encoded().format;
  scales.group_depth = schedule_.group_depth;
  scales.of_a = read_groups(a_, a_.encoded().scale, rows, 0, depth, 2);
  return scales;
}

GroupScales Scaler::group_scales(Range rows, Range columns, Range depth, std::int64_t half,
                                 bool first_patch) const {
  const Encoded& b = b_.encoded();
  const auto of_b = [&](const Plane& plane, Range steps, int index) {
    return plane.data != nullptr ? read_groups(b_, plane, columns, half, steps, index) : nullptr;
  };
  const bool scales_a =
      a_.encoded().scale.data != nullptr && !schedule_.a.scaled && schedule_.scaling == Scaling::groups;
  const Slab positions = b.storage == Storage::sparse ? b_.positions(columns, depth, half) : Slab{};
  return {.storage = b.storage,
          .format = b.format,
          .dtype = b.values.dtype,
          .group_depth = schedule_.group_depth,
          .of_b = read_groups(b_, b.scale, columns, half, depth, 0),
          .zeros = of_b(b.zeros, depth, 1),
          .of_a = scales_a ? scales_of_a(rows, depth).of_a : nullptr,
          .of_lines = of_b(b.row_scale, {0, 1}, 3),
          .positions = positions.data,
          .positions_stride = positions.line_stride,
          .first_patch = first_patch,
          .next = {}};
}

}  // namespace tilemul::cpu
