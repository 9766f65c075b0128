// From a Program to a kernel that is loaded on a device, through the JIT cache.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"
#include "jit/cache.hpp"

namespace tilemul::cuda {

// Thread-safe. No lock is held while compiling.
class KernelStore {
 public:
  KernelStore(std::shared_ptr<Driver> driver, std::shared_ptr<Compiler> compiler)
      : driver_(std::move(driver)), compiler_(std::move(compiler)) {}

  [[nodiscard]] KernelHandle get(int device, const Program& program, int shared_bytes,
                                 const Settings& settings);

 private:
  std::shared_ptr<Driver> driver_;
  std::shared_ptr<Compiler> compiler_;
  jit::Cache cache_;
  std::mutex mutex_;
  std::map<std::pair<int, std::string>, KernelHandle> loaded_;
};

}  // namespace tilemul::cuda
