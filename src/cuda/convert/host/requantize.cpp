// Binds the arrays, and gives each row a warp.
#include "cuda/convert/host/requantize.hpp"

#include "core/arithmetic.hpp"
#include "cuda/common/host/grid_stride.hpp"
#include "cuda/common/host/printing.hpp"
#include "cuda/common/host/program.hpp"
#include "cuda/convert/device/requantize_interface.cuh"

namespace tilemul::cuda {

TILEMUL_PRINT_MEMBERS(device::convert::Requantizing, code, scale, has_zeros, has_row_scale)

namespace {

using device::convert::requantize_threads;
using device::convert::RequantizeParams;

// Axes count from the last, and one that is missing or has one element is broadcast.
device::Strided strides_of(const std::optional<View>& view) {
  const auto stride = [&](int from_end) {
    const int axis = view ? view->shape.size() - from_end : -1;
    return view && axis >= 0 && view->shape[axis] > 1 ? view->strides[axis] : 0;
  };
  return {nullptr, stride(2), stride(1), stride(3), 0, 0};
}

}  // namespace

Step requantize_step(const Packed& weights, const Scaled& result, Driver& driver, KernelStore& store,
                     const Hardware& gpu, const Settings& settings) {
  const Axes& shape = result.data.shape;
  const std::int64_t rows = shape[shape.size() - 2];
  const std::int64_t threads = (shape.size() > 2 ? shape[0] : 1) * rows * device::warp_threads;
  const std::int64_t group_size = weights.group_size == whole_axis ? weights.columns : weights.group_size;
  const RequantizeParams planned{
      .sweep = {.items = static_cast<device::uint64>(threads), .block_threads = requantize_threads},
      .codes = strides_of(weights.codes),
      .scales = strides_of(weights.scale),
      .zeros = strides_of(weights.zeros),
      .row_scales = strides_of(weights.row_scale),
      .out = strides_of(result.data),
      .out_scales = strides_of(result.scale),
      .rows = static_cast<device::uint32>(rows),
      .row_units = static_cast<device::uint32>(divide_up(weights.columns, device::unit_bytes)),
      .row_groups = static_cast<device::uint32>(divide_up(weights.columns, group_size)),
      .group_size = device::Divisor(static_cast<device::uint32>(group_size))};

  const device::convert::Requantizing format{.code = traits_of(weights.format).code,
                                             .scale = weights.scale.dtype,
                                             .has_zeros = weights.zeros.has_value(),
                                             .has_row_scale = weights.row_scale.has_value()};
  Program program = program_of({.name = "tilemul_requantize",
                                .header = "convert/device/requantize.cuh",
                                .constants = concat("convert::Requantizing constants", print(format)),
                                .function = "convert::requantize",
                                .params = "convert::RequantizeParams",
                                .threads = requantize_threads,
                                .blocks_per_sm = 8});
  program.target = gpu.architecture().target;

  const int index = weights.codes.device.index;
  const LaunchShape grid =
      grid_stride_shape(divide_up(threads, requantize_threads), requantize_threads, gpu, settings);
  return [&driver, index, planned, grid,
          handle = store.get(index, program, 0, settings)](const Frame& frame) {
    RequantizeParams params = planned;
    int slot = 0;
    for (device::Strided* array :
         {&params.codes, &params.scales, &params.zeros, &params.row_scales, &params.out, &params.out_scales})
      array->data = frame.slots.out(slot++);
    driver.launch(index, handle, grid, &params, sizeof params, frame.stream);
  };
}

}  // namespace tilemul::cuda
