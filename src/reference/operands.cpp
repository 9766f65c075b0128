// Each array has a seed of its own, so that it does not change with the others.
#include "reference/operands.hpp"

#include <algorithm>
#include <numeric>

#include "reference/program.hpp"

namespace tilemul::reference {
namespace {

enum class Role : std::uint8_t { bias = 2, c, rows, row_weights };  // The two sides come first.

Source source_for(Fill fill, Role role) { return {fill, static_cast<std::uint64_t>(role)}; }

Axes addend_shape(const Case& spec, Role role, Extent extent) {
  const std::int64_t line = role == Role::bias && spec.has_form(Form::ragged_n) ? spec.m : spec.n;
  switch (extent) {
    case Extent::row:
      return {spec.n};
    case Extent::column:
      return {spec.m, 1};
    case Extent::scalar:
      return {};
    case Extent::matrix:
      return {spec.m, spec.n};
    case Extent::groups:
      return {spec.groups.value().count(), line};
    default:
      return spec.product_shape();
  }
}

std::optional<Array> make_addend(const Case& spec, Fill fill, Role role,
                                 const std::optional<Addend>& addend) {
  if (!addend) return std::nullopt;
  const DType usual =
      role == Role::bias && is_float8(spec.result_dtype()) ? DType::bfloat16 : spec.result_dtype();
  Array array =
      source_for(fill, role)
          .elements(addend->dtype.value_or(usual), addend_shape(spec, role, addend->extent), addend->storage);
  if (role == Role::c && spec.beta == 0.0) set_to_nan(array.values.mutable_view());
  return array;
}

// Aligned to its own size and no more, like an element of a larger array.
std::optional<Array> make_factor(const Factor& factor) {
  if (!factor.array) return std::nullopt;
  return Array{HostArray(*factor.array, {1}, {factor.value}), {1}, {.offset = 1}};
}

Array make_offsets(const Partition& groups) {
  return {HostArray(groups.offsets.dtype, {groups.count()}, groups.ends()),
          {groups.count()},
          groups.offsets.storage};
}

std::int64_t covered_rows(const Partition& groups) {
  return std::reduce(groups.sizes.begin(), groups.sizes.end());
}

// Entries that no group covers must never be followed, so they lead far away.
Array make_rows(const Case& spec, Fill fill) {
  const Partition& groups = *spec.groups;
  const std::int64_t count = groups.form == Form::ragged_k ? spec.k : spec.m;
  Array rows =
      source_for(fill, Role::rows).indices(*groups.rows, count, groups.source_rows, spec.wild_indices);
  const std::int64_t covered = std::clamp<std::int64_t>(covered_rows(groups), 0, count);
  if (rows.is_whole()) set_to(slice(rows.values.mutable_view(), 0, covered, count - covered), -0x1p31);
  return rows;
}

Array make_row_weights(const Case& spec, Fill fill) {
  const Partition& groups = *spec.groups;
  const bool is_masked = groups.form == Form::masked;
  Array weights =
      source_for(fill, Role::row_weights)
          .elements(groups.row_weights->dtype, is_masked ? Axes{groups.count(), spec.m} : Axes{spec.m},
                    groups.row_weights->storage);
  if (!weights.is_whole()) return weights;
  const MutableView all = weights.values.mutable_view();
  if (!is_masked) set_tail_to_nan(all, -1, covered_rows(groups));
  for (std::int64_t group = 0; is_masked && group < groups.count(); ++group) {
    set_tail_to_nan(slice(all, 0, group, 1), -1, groups.sizes[static_cast<std::size_t>(group)]);
  }
  return weights;
}

}  // namespace

Operands::Operands(Case spec, Fill fill)
    : spec_(std::move(spec)),
      a_(spec_, Side::a, fill),
      b_(spec_, Side::b, fill),
      bias_(make_addend(spec_, fill, Role::bias, spec_.bias)),
      c_(make_addend(spec_, fill, Role::c, spec_.c_is_out ? Addend{.extent = Extent::full} : spec_.c)),
      alpha_(make_factor(spec_.alpha)),
      out_scale_(make_factor(spec_.out_scale)),
      arguments_(make_arguments(spec_, fill)) {
  if (!spec_.groups || spec_.has_form(Form::batched)) return;
  const Partition& groups = *spec_.groups;
  offsets_ = make_offsets(groups);
  if (groups.rows) rows_ = make_rows(spec_, fill);
  if (groups.row_weights) row_weights_ = make_row_weights(spec_, fill);
}

const Array* Operands::in_place() const {
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    if (spec_.program->arguments[i].is_out) return &arguments_[i].value();
  }
  return spec_.c_is_out ? &c_.value() : nullptr;
}

Call Operands::call(const Place& place) const {
  Call call{a_.operand(place), b_.operand(place), options_of(spec_)};
  call.options.bias = place_if_given(place, bias_);
  call.options.c = place_if_given(place, c_);
  if (alpha_) call.options.alpha = place(*alpha_);
  if (out_scale_) call.options.out_scale = place(*out_scale_);
  if (spec_.program) call.options.epilogue = spec_.program->epilogue();
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    call.options.epilogue->arguments.push_back(arguments_[i] ? Scalar(place(*arguments_[i]))
                                                             : spec_.program->arguments[i].number.value());
  }
  if (spec_.groups) {
    call.groups = {.rows = place_if_given(place, rows_), .row_weights = place_if_given(place, row_weights_)};
    (spec_.has_form(Form::masked) ? call.groups->counts : call.groups->offsets) =
        place_if_given(place, offsets_);
  }
  return call;
}

}  // namespace tilemul::reference
