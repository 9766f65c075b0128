// Follows the table in tilemul/groups.hpp, line by line.
#include "reference/call.hpp"

#include "core/arithmetic.hpp"
#include "reference/host_array.hpp"

namespace tilemul::reference {
namespace {

View without_first_axis(const View& view, std::int64_t index) {
  const auto rest = [](const Axes& axes) { return Axes(std::span(axes.begin() + 1, axes.end())); };
  const View one = slice(view, 0, view.shape[0] == 1 ? 0 : index, 1);
  return {one.data, one.dtype, rest(one.shape), rest(one.strides), one.device};
}

// A view with fewer than three axes is shared by all groups.
View of_group(const View& view, std::int64_t group) {
  return view.shape.size() == 3 ? without_first_axis(view, group) : view;
}

Operand of_group(Operand operand, std::int64_t group) {
  const auto narrow = [&](View& view) { view = of_group(view, group); };
  const auto narrow_if_given = [&](std::optional<View>& view) {
    if (view) narrow(*view);
  };
  if (auto* scaled = std::get_if<Scaled>(&operand)) {
    narrow(scaled->data);
    narrow(scaled->scale);
  } else if (auto* packed = std::get_if<Packed>(&operand)) {
    narrow(packed->codes);
    narrow(packed->scale);
    narrow_if_given(packed->zeros);
    narrow_if_given(packed->row_scale);
  } else if (auto* sparse = std::get_if<Sparse>(&operand)) {
    narrow(sparse->values);
    narrow(sparse->positions);
    narrow_if_given(sparse->scale);
  } else {
    narrow(std::get<View>(operand));
  }
  return operand;
}

// Blocks along a ragged K start afresh with each group.
Operand slice_of_k(Operand operand, int axis, std::int64_t group, std::int64_t first, std::int64_t count) {
  auto* scaled = std::get_if<Scaled>(&operand);
  if (scaled == nullptr) return slice(operand, axis, first, count);
  const Axes& blocks = scaled->scale.shape;
  const bool is_compact = blocks.size() == 2 && blocks[2 + axis] > 1;
  scaled->data = slice(scaled->data, axis, first, count);
  scaled->scale = of_group(scaled->scale, group);
  if (is_compact) {
    const std::int64_t extent = axis == -2 ? scaled->block.rows : scaled->block.columns;
    const std::int64_t start = (extent == whole_axis ? 0 : first / extent) + group;
    scaled->scale = slice(scaled->scale, axis, start, extent == whole_axis ? 1 : divide_up(count, extent));
  }
  return slice(operand, axis, 0, count);
}

View as_column(const View& line) {
  return {line.data, line.dtype, {line.shape[0], 1}, {line.strides[0], 0}, line.device};
}

Share share_of(const Call& call, std::int64_t group, std::int64_t first, std::int64_t count) {
  const Form form = form_of(call);
  const Axes shape = grouped_product_shape(call);
  Share share{{of_group(call.a, group), of_group(call.b, group), call.options}};
  std::optional<View>& c = share.call.options.c;
  std::optional<View>& bias = share.call.options.bias;
  if (c) c = of_group(broadcast(*c, shape), group);
  const bool has_group_bias = bias && bias->shape.size() == 2;
  if (has_group_bias) bias = without_first_axis(*bias, group);
  if (shape.size() == 3) share.first_row = group * rows_in(shape);

  if (form == Form::ragged_m || form == Form::masked) {
    share.call.a = slice(share.call.a, -2, first, count);
    if (c) c = slice(*c, -2, first, count);
    share.first_row += first;
  } else if (form == Form::ragged_n) {
    share.call.b = slice(share.call.b, -1, first, count);
    if (c) c = slice(*c, -1, first, count);
    if (has_group_bias) {
      bias = as_column(*bias);
    } else if (bias) {
      bias = slice(broadcast(*bias, shape), -1, first, count);
    }
    share.first_column = first;
  } else if (form == Form::ragged_k) {
    share.call.a = slice_of_k(call.a, -1, group, first, count);
    share.call.b = slice_of_k(call.b, -2, group, first, count);
  }
  return share;
}

}  // namespace

Form form_of(const Call& call) {
  const bool a_is_cut = call.a.shape().size() == 2;
  const bool b_is_cut = call.b.shape().size() == 2;
  if (a_is_cut) return b_is_cut ? Form::ragged_k : Form::ragged_m;
  if (b_is_cut) return Form::ragged_n;
  return call.groups->counts ? Form::masked : Form::batched;
}

Axes grouped_product_shape(const Call& call) {
  const Form form = form_of(call);
  const std::int64_t m =
      call.groups->rows && form == Form::ragged_m ? call.groups->rows->shape[0] : rows_in(call.a.shape());
  const std::int64_t n = columns_in(call.b.shape());
  if (form == Form::ragged_m || form == Form::ragged_n) return {m, n};
  return {form == Form::ragged_k ? call.groups->offsets->shape[0] : call.a.shape()[0], m, n};
}

Operand slice(const Operand& operand, int axis, std::int64_t first, std::int64_t count) {
  if (const View* dense = std::get_if<View>(&operand)) return slice(*dense, axis, first, count);
  if (const Packed* whole = std::get_if<Packed>(&operand)) {  // Only its rows are ever cut.
    Packed rows = *whole;
    rows.codes = slice(rows.codes, -2, first, count);
    rows.scale = slice(rows.scale, -2, first, count);
    if (rows.row_scale) rows.row_scale = slice(*rows.row_scale, -2, first, count);
    return rows;
  }
  Scaled scaled = std::get<Scaled>(operand);
  scaled.data = slice(scaled.data, axis, first, count);
  const std::int64_t extent = axis == -2 ? scaled.block.rows : scaled.block.columns;
  if (extent != whole_axis)
    scaled.scale = slice(scaled.scale, axis, first / extent, divide_up(count, extent));
  return scaled;
}

std::vector<Share> divide(const Call& call, std::span<const double> ends) {
  std::vector<Share> shares;
  if (form_of(call) == Form::batched) {
    for (std::int64_t group = 0; group < call.a.shape()[0]; ++group)
      shares.push_back(share_of(call, group, 0, 0));
  }
  std::int64_t first = 0;
  for (const double end : ends) {
    const std::int64_t count = static_cast<std::int64_t>(end) - first;
    shares.push_back(share_of(call, std::ssize(shares), first, count));
    if (call.groups->offsets) first += count;
  }
  return shares;
}

}  // namespace tilemul::reference
