// The driver is the compiler, and what it calls a program's binary is what is cached.
#include "xpu/kernel_store.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace tilemul::xpu {
namespace {

Owned build(const Context& context, Handle program, const std::string& options) {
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

// A program has a binary, perhaps an empty one, for each device of its context.
std::string compile(const Context& context, const Program& program) {
  const abi::Functions& api = opencl();
  const char* text = program.source.c_str();
  const Owned built =
      build(context, create("making a program", api.program_from_source, context.handle, 1, &text, nullptr),
            program.options);
  const auto devices = query_list<Handle>(api.get_program_info, built.get(), abi::program_devices);
  const auto index = static_cast<std::size_t>(std::ranges::find(devices, context.device) - devices.begin());
  std::string binary(
      query_list<std::size_t>(api.get_program_info, built.get(), abi::program_binary_sizes).at(index), '\0');
  std::vector<char*> places(devices.size());
  places.at(index) = binary.data();
  check(api.get_program_info(built.get(), abi::program_binaries, places.size() * sizeof(char*),
                             static_cast<void*>(places.data()), nullptr),
        "reading a kernel's binary");
  return binary;
}

Owned load(const Context& context, const std::string& binary, const std::string& options) {
  const abi::Functions& api = opencl();
  const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
  const std::size_t size = binary.size();
  return build(context,
               create("loading a kernel", api.program_from_binary, context.handle, 1, &context.device, &size,
                      &bytes, nullptr),
               options);
}

}  // namespace

Handle KernelStore::get(Device device, const Program& program, const Settings& settings) {
  const Hardware& hardware = hardware_of(device);
  const Context& context = context_of(device);
  const std::string key = jit::key_of({.sources = {program.source},
                                       .options = {program.options},
                                       .compiler = hardware.driver,
                                       .target = hardware.model});
  const auto binary = cache_.get(
      key, settings.cache_dir, [&] { return compile(context, program); }, settings.cache_limit_mib << 20);

  std::unique_lock lock(mutex_);
  Loaded& loaded = loaded_[{device.index, key}];
  lock.unlock();
  const std::scoped_lock loading(loaded.mutex);
  if (!loaded.program) loaded.program = load(context, *binary, program.options);
  return loaded.program.get();
}

Owned make_kernel(Handle program, const char* name) {
  return {create("making a kernel", opencl().create_kernel, program, name), opencl().release_kernel};
}

}  // namespace tilemul::xpu
