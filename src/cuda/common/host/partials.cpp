// Spans start afresh with each panel, and with each group of a ragged axis. There the span that starts at
// position p of group g has place p / span + g, which no other has, and which needs no prefix sum.
#include "cuda/common/host/partials.hpp"

#include "core/arithmetic.hpp"

namespace tilemul::cuda {

Partials::Partials(const Task& task, Spans all_spans, const device::EpilogueOutput& result)
    : axis(result.reduced == device::Along::m ? m_axis : n_axis),
      line_axis(axis == m_axis ? n_axis : m_axis),
      span(all_spans.at(axis - m_axis)),
      array{.element = task.epilogue.number} {
  const bool shares_batches = task.has_strips() && task.grouping != Grouping::Form::masked;
  const bool is_ragged = shares_batches && task.is_ragged(axis);
  const std::int64_t length = task.extents[axis];
  count = length / task.panel[axis] * divide_up(task.panel[axis], span) +
          divide_up(length % task.panel[axis], span) + (is_ragged ? task.extents[inner_batch_axis] : 0);

  std::int64_t elements = device::partial_numbers(result.kind);
  const auto add_axis = [&elements](std::int64_t extent) {
    return std::exchange(elements, elements * extent);
  };
  array.strides[line_axis] = add_axis(task.extents[line_axis]);
  array.strides[axis] = add_axis(count);
  array.up_offset = add_axis(result.stored_halves());
  for (std::size_t batch_axis = 0; batch_axis < m_axis && !shares_batches; ++batch_axis)
    array.strides[batch_axis] = add_axis(task.extents[batch_axis]);
  if (is_ragged) array.strides[inner_batch_axis] = array.strides[axis];
  bytes = elements * device::size_of(array.element);
}

std::int64_t Partials::offset_of(const Task& task, const Panel& panel) const {
  ResultAxes first = panel.first;
  first[axis] = first[axis] / task.panel[axis] * divide_up(task.panel[axis], span);
  std::int64_t elements = 0;
  for (std::size_t i = 0; i < first.size(); ++i) elements += first[i] * array.strides[i];
  return elements;
}

}  // namespace tilemul::cuda
