// The key has the compiler's versions and the device's model, since what a context compiles depends on both.
#include "xpu/kernel_store.hpp"

namespace tilemul::xpu {

Handle KernelStore::get(Device device, const Program& program, const Settings& settings) {
  const Hardware& hardware = hardware_of(device);
  const Context& context = context_of(device);
  const std::string key = jit::key_of({.sources = {program.source},
                                       .options = {program.options},
                                       .compiler = hardware.driver,
                                       .target = hardware.model});
  const auto binary = cache_.get(
      key, settings.cache_dir, [&] { return context.compile(program); }, settings.cache_limit_mib << 20);

  std::unique_lock lock(mutex_);
  Loaded& loaded = loaded_[{device.index, key}];
  lock.unlock();
  const std::scoped_lock loading(loaded.mutex);
  if (!loaded.program) loaded.program = context.load(*binary, program.options);
  return loaded.program.get();
}

}  // namespace tilemul::xpu
