// The driver is the compiler, and what it calls a program's binary is what is cached.
#include "xpu/opencl_context.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "xpu/memory.hpp"

namespace tilemul::xpu {
namespace {

enum Parameter : abi::Count { shape_parameter, call_parameter, first_array_parameter };

Owned build(const OpenClContext& context, Handle program, const std::string& options) {
  const abi::Functions& api = opencl();
  Owned owned(program, api.release_program);
  const abi::Status status =
      api.build_program(program, 1, &context.device, options.c_str(), nullptr, nullptr);
  if (status == abi::build_failure) {
    fail(ErrorCode::compile_failed, "the OpenCL driver could not compile a kernel:\n",
         query_text(api.get_build_info, program, context.device, abi::program_build_log));
  }
  check(status, "compiling a kernel");
  return owned;
}

// The stream's queue, once it is known to be fit for this context, or else the context's own.
Handle queue_for(const OpenClContext& context, Stream stream) {
  if (stream.handle == nullptr) return context.own_queue;
  if (query<Handle>(opencl().get_queue_info, stream.handle, abi::queue_context) != context.handle ||
      query<Handle>(opencl().get_queue_info, stream.handle, abi::queue_device) != context.device) {
    fail(ErrorCode::invalid_argument,
         "stream is a queue of another OpenCL context or device than the arrays'; give them the device that "
         "xpu::attach() returns for it");
  }
  require_in_order(stream.handle, "stream");
  return stream.handle;
}

// Returns the bytes that the kernel must add to the argument.
long set_array(const OpenClContext& context, Handle kernel, abi::Count parameter, const void* address) {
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
  if (takes(context.set_usm_argument) || takes(opencl().set_svm_argument)) return 0;
  fail(ErrorCode::invalid_argument,
       "an array is not in the memory of its xpu device; pass a USM or SVM pointer of that context, or an "
       "address within an xpu::Buffer");
}

}  // namespace

OpenClContext::OpenClContext(Handle cl_context, Handle cl_device)
    : handle(cl_context),
      device(cl_device),
      own_queue(create("making a queue", opencl().create_queue, handle, device, 0)) {
  if (!has_extension(device, "cl_intel_unified_shared_memory")) return;
  const abi::Functions& api = opencl();
  auto* const platform = query<Handle>(api.get_device_info, device, abi::device_platform);
  set_usm_argument = Symbol{api.get_extension(platform, "clSetKernelArgMemPointerINTEL")};
  copy_usm = Symbol{api.get_extension(platform, "clEnqueueMemcpyINTEL")};
}

// A program has a binary, perhaps an empty one, for each device of its context.
std::string OpenClContext::compile(const Program& program) const {
  const abi::Functions& api = opencl();
  const char* text = program.source.c_str();
  const Owned built = build(
      *this, create("making a program", api.program_from_source, handle, 1, &text, nullptr), program.options);
  const auto devices = query_list<Handle>(api.get_program_info, built.get(), abi::program_devices);
  const auto index = static_cast<std::size_t>(std::ranges::find(devices, device) - devices.begin());
  std::string binary(
      query_list<std::size_t>(api.get_program_info, built.get(), abi::program_binary_sizes).at(index), '\0');
  std::vector<char*> places(devices.size());
  places.at(index) = binary.data();
  check(api.get_program_info(built.get(), abi::program_binaries, places.size() * sizeof(char*),
                             static_cast<void*>(places.data()), nullptr),
        "reading a kernel's binary");
  return binary;
}

Shared OpenClContext::load(const std::string& binary, const std::string& options) const {
  const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
  const std::size_t size = binary.size();
  return build(
      *this,
      create("loading a kernel", opencl().program_from_binary, handle, 1, &device, &size, &bytes, nullptr),
      options);
}

Shared OpenClContext::upload(const device::Shape& shape) const {
  device::Shape contents = shape;
  return {create("making a buffer", opencl().create_buffer, handle, abi::read_only | abi::copy_host_pointer,
                 sizeof contents, &contents),
          opencl().release_buffer};
}

void OpenClContext::launch(const Launch& launch, const char* kernel_name, KernelArguments arguments,
                           Stream stream) const {
  const abi::Functions& api = opencl();
  Handle queue = queue_for(*this, stream);
  // A cl_kernel holds its arguments. With one for each launch, threads share none, and no driver has to turn
  // an argument from a pointer into a buffer.
  const Owned own_kernel = make_kernel(launch.program, kernel_name);
  Handle kernel = own_kernel.get();
  auto& [shape, call, arrays] = arguments;
  for (abi::Count array = 0; array < arrays.size(); ++array)
    call.offsets_or_numbers[array] += set_array(*this, kernel, first_array_parameter + array, arrays[array]);
  Handle shape_buffer = shape.get();
  check(api.set_argument(kernel, shape_parameter, sizeof shape_buffer, static_cast<void*>(&shape_buffer)),
        "passing a shape");
  check(api.set_argument(kernel, call_parameter, sizeof call, &call), "passing the scalars");
  const std::size_t items = launch.work_groups * launch.work_items;
  check(api.launch(queue, kernel, 1, nullptr, &items, &launch.work_items, 0, nullptr, nullptr),
        "launching a kernel");
  check(stream.handle != nullptr ? api.flush(queue) : api.finish(queue), "running a kernel");
}

void OpenClContext::wait(Stream stream) const {
  check(opencl().finish(queue_for(*this, stream)), "waiting for a queue");
}

void* OpenClContext::allocate(std::size_t bytes) const {
  const abi::Functions& api = opencl();
  // Some drivers would only fail at the buffer's first use.
  if (bytes > query<abi::Bits>(api.get_device_info, device, abi::device_allocation_bytes))
    check(abi::invalid_buffer_size, "making a buffer");
  return address_for({create("making a buffer", api.create_buffer, handle, abi::read_write,
                             std::max<std::size_t>(bytes, 1), nullptr),
                      api.release_buffer});
}

void OpenClContext::release(void* memory, Stream /*stream*/) const noexcept { release_address(memory); }

void OpenClContext::copy(void* to, const void* from, std::size_t bytes) const {
  if (bytes == 0) return;
  const abi::Functions& api = opencl();
  const BufferPlace target = place_of(to);
  const BufferPlace source = place_of(from);
  Handle queue = own_queue;
  abi::Status status = abi::success;
  if (target.buffer != nullptr && source.buffer != nullptr) {
    status = api.copy_buffer(queue, source.buffer, target.buffer, source.offset_bytes, target.offset_bytes,
                             bytes, 0, nullptr, nullptr);
  } else if (target.buffer != nullptr) {
    status = api.write_buffer(queue, target.buffer, 0, target.offset_bytes, bytes, from, 0, nullptr, nullptr);
  } else if (source.buffer != nullptr) {
    status = api.read_buffer(queue, source.buffer, 0, source.offset_bytes, bytes, to, 0, nullptr, nullptr);
  } else {
    status = (copy_usm != nullptr ? copy_usm : api.copy_svm)(queue, 0, to, from, bytes, 0, nullptr, nullptr);
  }
  check(status, "copying");
  check(api.finish(queue), "copying");
}

void require_in_order(Handle queue, const char* subject) {
  if ((query<abi::Bits>(opencl().get_queue_info, queue, abi::queue_properties) & abi::out_of_order) != 0)
    fail(ErrorCode::invalid_argument, subject, " runs its commands out of order; make it an in-order queue");
}

Owned make_kernel(Handle program, const char* name) {
  return {create("making a kernel", opencl().create_kernel, program, name), opencl().release_kernel};
}

}  // namespace tilemul::xpu
