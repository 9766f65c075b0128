// Every walk goes a line at a time, a line being the run of elements along the last axis.
#include "reference/host_array.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

#include "reference/encoding.hpp"

namespace tilemul::reference {
namespace {

std::int64_t offset_bytes(const View& view, const Axes& index) {
  return std::inner_product(index.begin(), index.end(), view.strides.begin(), std::int64_t{0}) *
         size_bytes(view.dtype);
}

std::int64_t last_or_one(const Axes& axes) { return axes.size() == 0 ? 1 : axes[axes.size() - 1]; }

}  // namespace

std::int64_t element_count(const Axes& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>());
}

Axes index_at(const Axes& shape, std::int64_t position) {
  Axes index = shape;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return index;
}

View broadcast(const View& view, const Axes& shape) {
  Axes strides;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int own = axis - (shape.size() - view.shape.size());
    strides.push_back(own < 0 || view.shape[own] == 1 ? 0 : view.strides[own]);
  }
  return {view.data, view.dtype, shape, strides, view.device};
}

Axes leading(const Axes& shape) { return Axes(std::span(shape.begin(), std::max(shape.size() - 2, 0))); }

Axes joined(Axes axes, std::initializer_list<std::int64_t> more) {
  for (const std::int64_t value : more) axes.push_back(value);
  return axes;
}

void copy_elements(const View& from, const MutableView& to) {
  const std::int64_t count = element_count(from.shape);
  const std::int64_t length = last_or_one(from.shape);
  const std::int64_t size = size_bytes(from.dtype);
  const std::int64_t from_step = last_or_one(from.strides) * size;
  const std::int64_t to_step = last_or_one(to.strides) * size;
  const std::int64_t run = from_step == size && to_step == size ? length : 1;
  for (std::int64_t position = 0; position < count; position += length) {
    const Axes index = index_at(from.shape, position);
    const std::byte* source = static_cast<const std::byte*>(from.data) + offset_bytes(from, index);
    std::byte* target = static_cast<std::byte*>(to.data) + offset_bytes(to, index);
    for (std::int64_t i = 0; i < length; i += run) {
      std::memcpy(target + i * to_step, source + i * from_step, static_cast<std::size_t>(run * size));
    }
  }
}

std::vector<double> values_of(const View& view) {
  HostArray dense(view.dtype, view.shape);
  copy_elements(view, dense.mutable_view());
  std::vector<double> values(static_cast<std::size_t>(element_count(view.shape)));
  decode(view.dtype, dense.bytes.data(), values);
  return values;
}

HostArray::HostArray(DType type, const Axes& extents)
    : dtype(type),
      shape(extents),
      bytes(static_cast<std::size_t>(element_count(extents) * size_bytes(type))) {}

HostArray::HostArray(DType type, const Axes& extents, const std::vector<double>& values)
    : HostArray(type, extents) {
  const auto size = static_cast<std::size_t>(size_bytes(dtype));
  for (std::size_t i = 0; i < values.size(); ++i) encode(dtype, values[i], &bytes.at(i * size));
}

}  // namespace tilemul::reference
