// Strides become bytes here, so that one loader serves every type.
#include "cuda/sm80_params.hpp"

namespace tilemul::cuda {
namespace {

device::sm80::Source source_of(const Input& input, const BoundInput& bound) {
  const Array& array = bound.values.array;
  const int bytes = device::size_of(array.element);
  return {.data = static_cast<const device::uint8*>(bound.values.data),
          .line_stride = (input.mn_major ? array.k_stride : array.strides[input.axis]) * bytes,
          .inner_batch_stride = array.strides[inner_batch_axis] * bytes,
          .outer_batch_stride = array.strides[outer_batch_axis] * bytes,
          .up_offset = array.up_offset * bytes,
          .depth_bytes = bound.depth * bytes};
}

}  // namespace

device::sm80::Params sm80_params(const BoundPanel& bound, const BoundInput& a, const BoundInput& b) {
  const bool swapped = bound.loaded.config.swapped;
  const Input& left = swapped ? bound.task.b : bound.task.a;
  const Input& right = swapped ? bound.task.a : bound.task.b;
  return {.work = {},
          .epilogue = bound.epilogue(false),
          .partials = nullptr,
          .left = source_of(left, swapped ? b : a),
          .right = source_of(right, swapped ? a : b),
          .positions = left.positions ? source_of(left, bound.positions(left)) : device::sm80::Source{},
          .left_scales = bound.depth_scales(left),
          .right_scales = bound.depth_scales(right),
          .zeros = left.zeros ? bound.factors(*left.zeros, bound.encoding(left).zeros) : device::Factors{}};
}

}  // namespace tilemul::cuda
