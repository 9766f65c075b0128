// From a Program to one that is loaded in a context, through the JIT cache.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "jit/cache.hpp"
#include "xpu/context.hpp"
#include "xpu/program.hpp"

namespace tilemul::xpu {

// Thread-safe. No lock is held while compiling, but that of the program being loaded.
class KernelStore {
 public:
  // A loaded program, which lives as long as the store.
  [[nodiscard]] Handle get(Device device, const Program& program, const Settings& settings);

 private:
  struct Loaded {
    Shared program;
    std::mutex mutex;
  };

  jit::Cache cache_;
  std::mutex mutex_;
  std::map<std::pair<int, std::string>, Loaded> loaded_;
};

}  // namespace tilemul::xpu
