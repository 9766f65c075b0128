// An axis that does not move still needs a stride that the driver accepts.
#include "cuda/common/host/tensor_map.hpp"

#include "core/arithmetic.hpp"

namespace tilemul::cuda {

TensorMapSpec spec_of(const Bound& bound, const ResultAxes& extents, MapAxis inner, MapAxis outer) {
  const int bytes = device::size_of(bound.array.element);
  TensorMapSpec spec{.element = bytes == 1   ? TensorElement::bits8
                                : bytes == 2 ? TensorElement::bits16
                                             : TensorElement::bits32,
                     .base = bound.data,
                     .extents = {static_cast<std::uint64_t>(inner.extent)},
                     .box = {static_cast<device::uint32>(inner.box)}};
  const std::array<MapAxis, 3> axes{
      outer, MapAxis{extents[inner_batch_axis], bound.array.strides[inner_batch_axis], 1},
      MapAxis{extents[outer_batch_axis], bound.array.strides[outer_batch_axis], 1}};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const bool moves = axes[i].extent > 1 && axes[i].stride != 0;
    spec.extents[i + 1] = static_cast<std::uint64_t>(moves ? axes[i].extent : 1);
    spec.strides_bytes[i] =
        static_cast<std::uint64_t>(moves ? axes[i].stride * bytes : round_up(inner.extent * bytes, 16));
    spec.box[i + 1] = static_cast<device::uint32>(axes[i].box);
  }
  return spec;
}

}  // namespace tilemul::cuda
