// The Shape is too large for a kernel's arguments, so it lies in a small buffer that the plan owns.
#include "xpu/executable.hpp"

#include <bit>

#include "core/text.hpp"
#include "xpu/engine.hpp"
#include "xpu/memory.hpp"

namespace tilemul::xpu {
namespace {

enum Parameter : abi::Count { shape_parameter, call_parameter, first_array_parameter };

class XpuExecutable final : public Executable {
 public:
  XpuExecutable(const Context& context, const device::Shape& shape, Launch plain,
                std::optional<Launch> engine)
      : context_(context),
        shape_(shape),
        plain_(plain),
        engine_(engine),
        shape_buffer_(create("making a buffer", opencl().create_buffer, context.handle,
                             abi::read_only | abi::copy_host_pointer, sizeof shape_, &shape_),
                      opencl().release_buffer) {}

  [[nodiscard]] std::size_t workspace_bytes() const override { return 0; }

  void run(const Arguments& arguments, void* /*workspace*/, Stream stream) const override {
    Handle queue = context_.queue_for(stream);
    enqueue(engine_ && suits_block_loads(arguments) ? *engine_ : plain_, arguments, queue);
    check(stream.handle != nullptr ? opencl().flush(queue) : opencl().finish(queue), "running a kernel");
  }

 private:
  void enqueue(const Launch& launch, const Arguments& arguments, Handle queue) const {
    const abi::Functions& api = opencl();
    device::Call call{
        {}, bits_of(arguments.alpha.number), bits_of(arguments.beta), bits_of(arguments.out_scale.number)};
    const Addresses addresses = addresses_of(shape_, arguments);
    Handle shape_buffer = shape_buffer_.get();

    // A cl_kernel holds its arguments. With one for each launch, threads share none, and no driver has to
    // turn an argument from a pointer into a buffer.
    const Owned own_kernel = make_kernel(launch.program);
    Handle kernel = own_kernel.get();
    for (abi::Count array = 0; array < addresses.size(); ++array)
      call.offset_bytes[array] = set_array(kernel, first_array_parameter + array, addresses.at(array));
    check(api.set_argument(kernel, shape_parameter, sizeof shape_buffer, static_cast<void*>(&shape_buffer)),
          "passing a shape");
    check(api.set_argument(kernel, call_parameter, sizeof call, &call), "passing the scalars");
    const std::size_t items = launch.work_groups * launch.work_items;
    check(api.launch(queue, kernel, 1, nullptr, &items, &launch.work_items, 0, nullptr, nullptr),
          "launching a kernel");
  }

  // Returns the bytes that the kernel must add to the argument.
  long set_array(Handle kernel, abi::Count parameter, const void* address) const {
    const Place place = place_of(address);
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

  [[nodiscard]] std::uint64_t bits_of(double number) const {
    if (sums_of(shape_) == Sums::float64) return std::bit_cast<std::uint64_t>(number);
    return std::bit_cast<std::uint32_t>(static_cast<float>(number));
  }

  const Context& context_;
  device::Shape shape_;
  Launch plain_;
  std::optional<Launch> engine_;
  Owned shape_buffer_;
};

}  // namespace

std::unique_ptr<Executable> make_executable(const Context& context, const device::Shape& shape, Launch plain,
                                            std::optional<Launch> engine) {
  return std::make_unique<XpuExecutable>(context, shape, plain, engine);
}

}  // namespace tilemul::xpu
