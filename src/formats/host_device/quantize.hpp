// Quantising by blocks, one patch at a time. The three passes serve any block on any device; a GPU fuses them
// into one kernel wherever a block's patches fit its threads.
#pragma once

#include "formats/host_device/job.hpp"

namespace tilemul::formats {

// A maximum is a float's bits, moved to the top of a word without their sign. As an unsigned number it orders
// magnitudes, with NaN above them all.
template <class Machine>
TILEMUL_INLINE uint32 scale_for_maximum(const Constants& constants, uint32 key) {
  const float maximum = widen<Machine>(constants.dense, key >> (33 - bits_in(constants.dense)));
  return choose_scale<Machine>(constants.matrix.scale, constants.power_of_two, maximum,
                               largest_value(constants.matrix.element));
}

// What one patch covers along one axis.
struct Reach {
  int64 first = 0;
  int count = 0;  // Up to the end of its block.
  int64 scale = 0;
  int64 group = 0;
  bool starts_block = true;
};

// How many patches an axis has.
constexpr int64 patch_count(Blocks blocks, const Cut& cut, int64 groups) {
  if (blocks == Blocks::single) return (cut.length + run_length - 1) / run_length;
  return (blocks == Blocks::ragged ? cut.length / cut.block + groups + 1 : cut.scales) * cut.patches;
}

// Where a group starts, always within the axis. What the groups leave over counts as one more.
template <class Machine>
TILEMUL_INLINE int64 group_start(DType type, const Params& params, int64 length, int64 group) {
  if (group == 0) return 0;
  if (group > params.groups) return length;
  const char* const at = Plane<Machine>(params.offsets, type, {}).address(0, group - 1);
  if (type == DType::int64) return clamped<int64>(Machine::template load<int64>(at), 0, length);
  return clamped<int64>(Machine::template load<int32>(at), 0, length);
}

template <class Machine>
TILEMUL_INLINE Reach reach_of(Blocks blocks, const Cut& cut, int64 patch, DType offsets,
                              const Params& params) {
  if (blocks == Blocks::single) {
    const int64 first = patch * run_length;
    return {.first = first, .count = count_before(first, cut.length), .scale = first};
  }
  auto block = static_cast<int64>(static_cast<uint64>(patch) / static_cast<uint64>(cut.patches));
  const int64 inside = (patch - block * cut.patches) * run_length;
  const int64 number = block;
  int64 group = 0;
  int64 start = 0;
  int64 end = cut.length;
  if (blocks == Blocks::ragged) {
    // Numbering a group's blocks from start / cut.block + group leaves room for all, with no prefix sum.
    for (int64 beyond = params.groups + 1; beyond - group > 1;) {
      const int64 middle = (group + beyond) / 2;
      const int64 its_start = group_start<Machine>(offsets, params, cut.length, middle);
      if (its_start < (block - middle + 1) * cut.block) {
        group = middle;
        start = its_start;
      } else {
        beyond = middle;
      }
    }
    end = group_start<Machine>(offsets, params, cut.length, group + 1);
    block -= start / cut.block + group;
  }
  start += block * cut.block;
  return {.first = start + inside,
          .count = count_before(start + inside, least(end, start + cut.block)),
          .scale = least(blocks == Blocks::ragged && params.compact_scales ? number : block, cut.scales - 1),
          .group = group,
          .starts_block = inside == 0};
}

// A cell is the part of a patch that has one scale: a row or a column, if those are single blocks, or all of
// it.
constexpr int cells_in_patch(const Constants& constants, int run_step) {
  const bool by_rows = constants.row_blocks == Blocks::single && run_step == 0;
  return by_rows || constants.column_blocks == Blocks::single ? run_length : 1;
}

// A loaded patch. Maxima and scales come with a lane for each cell.
template <class Machine>
class BlockPatch {
 public:
  // Unless run_step is 0, the patch is eight runs of one row, as in Area, and item.row is that row.
  TILEMUL_INLINE BlockPatch(const Constants& constants, const Params& params, const Item& item,
                            const Cut& row_cut, const Cut& column_cut, int run_step = 0)
      : constants_(constants),
        params_(params),
        batch_(batch_of(constants, params, item)),
        cell_in_each_column_(constants.column_blocks == Blocks::single),
        cell_in_each_row_(!cell_in_each_column_ && cells_in_patch(constants, run_step) > 1),
        rows_(run_step == 0
                  ? reach_of<Machine>(constants.row_blocks, row_cut, item.row, constants.offsets, params)
                  : Reach{item.row, count_before(item.row, row_cut.length), item.row}),
        columns_(
            reach_of<Machine>(constants.column_blocks, column_cut, item.column, constants.offsets, params)),
        area_{rows_.first, columns_.first, rows_.count, columns_.count, run_step},
        has_scales_(rows_.count > 0 && columns_.count > 0) {
    if (constants.offsets != no_dtype) {
      batch_.index[0] = rows_.group + columns_.group;
      has_scales_ = has_scales_ && batch_.index[0] < params.groups;
    }
    // What no group covers is read as zeros, with a scale of 1.
    Area source = area_;
    if (!has_scales_) source.rows = 0;
    patch_ =
        Plane<Machine>(params.dense, constants.dense, batch_).load_patch(source, constants.dense_by_columns);
  }

  [[nodiscard]] TILEMUL_INLINE Lanes maxima() const {
    Lanes of_rows;
    Lanes of_columns;
#pragma unroll
    for (int i = 0; i < run_length; ++i) {
      const Lanes tops = patch_.runs[i].tops();
      if (cell_in_each_row_) {
        of_rows[i] = largest(Lanes::of([&](int j) { return tops[j] << 1; }));
      } else {
        of_columns = Lanes::of([&](int j) { return greatest(of_columns[j], tops[j] << 1); });
      }
    }
    return cell_in_each_row_ ? of_rows : cell_in_each_column_ ? of_columns : Lanes{largest(of_columns)};
  }

  TILEMUL_INLINE void raise_maxima(const Lanes& maxima) const {
    const Plane<Machine> plane(params_.maxima, DType::int32, batch_);
#pragma unroll
    for (int i = 0; i < run_length; ++i) {
      if (i >= cells_inside()) continue;
      char* const at = cell_in_each_row_ ? plane.address(rows_.scale + i, columns_.scale)
                                         : plane.address(rows_.scale, columns_.scale + i);
      Machine::raise(reinterpret_cast<uint32*>(at), maxima[i]);
    }
  }

  // Only a block's first patch stores its scale.
  TILEMUL_INLINE void store_scales(const Lanes& scales) const {
    if (!rows_.starts_block || !columns_.starts_block) return;
    const Area at = scale_area();
    scale_plane().store_run(at.row, at.column, Run::of(bits_in(constants_.matrix.scale), scales), at.columns);
  }

  [[nodiscard]] TILEMUL_INLINE Lanes load_scales() const {
    const Area at = scale_area();
    return scale_plane().load_run(at.row, at.column, at.columns, one_bits(constants_.matrix.scale)).lanes();
  }

  TILEMUL_INLINE void encode(const Lanes& scales) const {
    const MatrixFormat& format = constants_.matrix;
    using Divisor = typename Machine::Divisor;
    const Floats factors = widen<Machine>(format.scale, scales);
    auto divisors =
        Eight<Divisor>::of([&](int j) { return Divisor(cell_in_each_column_ ? factors[j] : factors[0]); });
    Patch codes;
#pragma unroll
    for (int i = 0; i < run_length; ++i) {
      if (Machine::skips_empty_runs && area_.run(i).columns <= 0) break;
      if (cell_in_each_row_) divisors = Eight<Divisor>::of([&](int) { return Divisor(factors[i]); });
      const Floats elements = widen<Machine>(constants_.dense, patch_.runs[i]);
      codes.runs[i] =
          Machine::narrow(format.element, Floats::of([&](int j) { return divisors[j].divide(elements[j]); }));
    }
    Plane<Machine>(params_.matrix.data, format.element, batch_).store_patch(area_, codes);
  }

 private:
  static TILEMUL_INLINE uint32 largest(const Lanes& lanes) {
    uint32 most = 0;
#pragma unroll
    for (const uint32 lane : lanes.values) most = greatest(most, lane);
    return most;
  }

  [[nodiscard]] TILEMUL_INLINE int cells_inside() const {
    return has_scales_ ? least(cells_in_patch(constants_, area_.run_step),
                               cell_in_each_row_ ? rows_.count : columns_.count)
                       : 0;
  }

  // These two are turned so that the cells' scales are a run.
  [[nodiscard]] TILEMUL_INLINE Plane<Machine> scale_plane() const {
    return Plane<Machine>(params_.matrix.scale, constants_.matrix.scale, batch_)
        .transposed(cell_in_each_row_);
  }

  [[nodiscard]] TILEMUL_INLINE Area scale_area() const {
    if (cell_in_each_row_) return {columns_.scale, rows_.scale, 1, cells_inside()};
    return {rows_.scale, columns_.scale, 1, cells_inside()};
  }

  Constants constants_;
  const Params& params_;
  Batch batch_;
  bool cell_in_each_column_;
  bool cell_in_each_row_;
  Reach rows_;
  Reach columns_;
  Area area_;
  bool has_scales_;
  Patch patch_;
};

template <class Machine>
TILEMUL_INLINE void measure_blocks(const Constants& constants, const Params& params, const Item& item) {
  const BlockPatch<Machine> patch(constants, params, item, params.row_cut, params.column_cut);
  patch.raise_maxima(patch.maxima());
}

template <class Machine>
TILEMUL_INLINE void choose_block_scales(const Constants& constants, const Params& params, const Item& item) {
  const Batch batch = batch_of(constants, params, item);
  const uint32 maximum = Plane<Machine>(params.maxima, DType::int32, batch).load(item.row, item.column);
  Plane<Machine>(params.matrix.scale, constants.matrix.scale, batch)
      .store(item.row, item.column, scale_for_maximum<Machine>(constants, maximum));
}

template <class Machine>
TILEMUL_INLINE void encode_blocks(const Constants& constants, const Params& params, const Item& item) {
  const BlockPatch<Machine> patch(constants, params, item, params.row_cut, params.column_cut);
  patch.encode(patch.load_scales());
}

}  // namespace tilemul::formats
