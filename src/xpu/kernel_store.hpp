// From a Program to a kernel that is loaded in a context, through the JIT cache.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "jit/cache.hpp"
#include "xpu/context.hpp"
#include "xpu/program.hpp"

namespace tilemul::xpu {

struct Kernel {
  Owned handle{nullptr, nullptr};
  std::mutex mutex;  // An OpenCL kernel holds its arguments, so setting them and launching must be one step.
};

// Thread-safe. No lock is held while compiling, but that of the kernel being loaded.
class KernelStore {
 public:
  // The kernel lives as long as the store.
  [[nodiscard]] Kernel& get(Device device, const Program& program, const Settings& settings);

 private:
  jit::Cache cache_;
  std::mutex mutex_;
  std::map<std::pair<int, std::string>, Kernel> loaded_;
};

}  // namespace tilemul::xpu
