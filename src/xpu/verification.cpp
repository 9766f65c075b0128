// The verdict is a file in the kernel cache, as that on a family of CUDA kernels is.
#include "xpu/verification.hpp"

#include "core/text.hpp"
#include "jit/cache.hpp"
#include "jit/verdict.hpp"
#include "tilemul/version.hpp"
#include "xpu/context.hpp"

namespace tilemul::xpu {
namespace {

std::string key_of(const Client& client) {
  const Hardware& hardware = hardware_of(client.device);
  return jit::key_of({.sources = {version(), source_digest(), client.framework, hardware.model},
                      .options = {},
                      .compiler = {},
                      .target = hardware.interface});
}

std::string compiler_of(const Client& client) {
  return concat(client.versions, ", ", hardware_of(client.device).driver);
}

}  // namespace

std::string why_off(const Client& client) {
  return jit::why_off(jit::load_verdict(current_settings(DeviceKind::xpu)->cache_dir, key_of(client)),
                      [&] { return compiler_of(client); });
}

void record_verdict(const Client& client, bool has_passed) {
  jit::store_verdict(current_settings(DeviceKind::xpu)->cache_dir, key_of(client),
                     {.has_passed = has_passed, .compiler = compiler_of(client)});
}

}  // namespace tilemul::xpu
