// The Shape is too large for a kernel's arguments, so it lies in a small buffer that the plan owns.
#include "xpu/launcher.hpp"

#include <bit>

#include "core/text.hpp"
#include "xpu/memory.hpp"
#include "xpu/shape.hpp"

namespace tilemul::xpu {
namespace {

enum Parameter : abi::Count { shape_parameter, call_parameter, first_array_parameter };

}  // namespace

Launcher::Launcher(const Context& context, const device::Shape& shape, std::vector<Argument> arguments)
    : context_(context),
      shape_(shape),
      arguments_(std::move(arguments)),
      shape_buffer_(create("making a buffer", opencl().create_buffer, context.handle,
                           abi::read_only | abi::copy_host_pointer, sizeof shape_, &shape_),
                    opencl().release_buffer) {}

void Launcher::run(const Launch& launch, const char* kernel_name, const Frame& frame) const {
  const abi::Functions& api = opencl();
  Handle queue = context_.queue_for(frame.stream);
  // A cl_kernel holds its arguments. With one for each launch, threads share none, and no driver has to turn
  // an argument from a pointer into a buffer.
  const Owned own_kernel = make_kernel(launch.program, kernel_name);
  Handle kernel = own_kernel.get();
  const bool has_doubles = sums_of(shape_) == Sums::float64;
  device::Call call{};
  for (int array = 0; array < std::ssize(arguments_); ++array) {
    const auto& [place, neutral] = arguments_[array];
    const bool is_array = has(shape_, array);
    call.offsets_or_numbers[array] =
        set_array(kernel, first_array_parameter + array, is_array ? value_at(frame, place).address : nullptr);
    if (is_array) continue;
    const double number = std::holds_alternative<int>(place) ? value_at(frame, place).number : neutral;
    call.offsets_or_numbers[array] =
        has_doubles ? std::bit_cast<long>(number) : std::bit_cast<int>(static_cast<float>(number));
  }
  Handle shape_buffer = shape_buffer_.get();
  check(api.set_argument(kernel, shape_parameter, sizeof shape_buffer, static_cast<void*>(&shape_buffer)),
        "passing a shape");
  check(api.set_argument(kernel, call_parameter, sizeof call, &call), "passing the scalars");
  const std::size_t items = launch.work_groups * launch.work_items;
  check(api.launch(queue, kernel, 1, nullptr, &items, &launch.work_items, 0, nullptr, nullptr),
        "launching a kernel");
  check(frame.stream.handle != nullptr ? api.flush(queue) : api.finish(queue), "running a kernel");
}

long Launcher::set_array(Handle kernel, abi::Count parameter, const void* address) const {
  const BufferPlace place = place_of(address);
  if (place.buffer != nullptr || address == nullptr) {
    check(opencl().set_argument(kernel, parameter, sizeof place.buffer,
                                static_cast<const void*>(&place.buffer)),
          "passing a buffer");
    return static_cast<long>(place.offset_bytes);
  }
  const auto takes = [&](abi::SetPointer* set) {
    return set != nullptr && set(kernel, parameter, address) == abi::success;
  };
  if (takes(context_.set_usm_argument) || takes(opencl().set_svm_argument)) return 0;
  fail(ErrorCode::invalid_argument,
       "an array is not in the memory of its xpu device; pass a USM or SVM pointer of that context, or an "
       "address within an xpu::Buffer");
}

}  // namespace tilemul::xpu
