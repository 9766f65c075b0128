// Keys, compiles and loads kernels.
#include "cuda/kernel_store.hpp"

namespace tilemul::cuda {
namespace {

// Hashed once, so that planning a new shape for a known kernel stays cheap.
const std::string& device_sources_digest() {
  static const std::string digest = [] {
    jit::Recipe recipe;
    for (const SourceFile& file : device_sources())
      recipe.sources.insert(recipe.sources.end(), {file.name, file.text});
    return jit::key_of(recipe);
  }();
  return digest;
}

}  // namespace

KernelHandle KernelStore::get(int device, const Program& program, int shared_bytes,
                              const Settings& settings) {
  const std::string key = jit::key_of({.sources = {device_sources_digest(), program.source, program.assembly},
                                       .options = compiler_->options(),
                                       .compiler = compiler_->identity(settings),
                                       .target = program.target});
  const auto image = cache_.get(
      key, settings.cache_dir, [&] { return compiler_->compile(program, settings).image; },
      settings.cache_limit_mib << 20);

  const std::scoped_lock lock(mutex_);
  KernelHandle& kernel = loaded_[{device, key}];
  if (kernel == nullptr)
    kernel = driver_->load(device, *image, program.entry, static_cast<unsigned>(shared_bytes));
  return kernel;
}

}  // namespace tilemul::cuda
