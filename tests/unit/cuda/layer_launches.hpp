// Runs a layer on a GPU that does nothing, and notes its launches, its scratch and its kernels' source.
#pragma once

#include <map>

#include "complaints.hpp"
#include "cuda/backend.hpp"
#include "runtime/backends.hpp"
#include "stand_ins.hpp"

namespace tilemul::test {

using Names = std::vector<std::string>;

struct NotingDriver final : IdleDriver {
  cuda::Hardware hardware(int /*device*/) override { return gpu; }
  cuda::KernelHandle load(int device, const std::string& image, const std::string& entry,
                          unsigned bytes) override {
    cuda::KernelHandle const kernel = IdleDriver::load(device, image, entry, bytes);
    const std::scoped_lock lock(mutex);
    names[kernel] = entry.starts_with("tilemul_sm") ? "multiply" : entry.substr(entry.find('_') + 1);
    return kernel;
  }
  void launch(int /*device*/, cuda::KernelHandle kernel, const cuda::LaunchShape& /*shape*/,
              const void* /*parameters*/, std::size_t /*bytes*/, Stream /*stream*/) override {
    launches.push_back(names.at(kernel));
  }
  void* allocate(int /*device*/, std::size_t bytes, Stream /*stream*/) override {
    scratch_bytes = bytes;
    return address(20);
  }
  void release(int /*device*/, void* /*memory*/, Stream /*stream*/) noexcept override {}
  // So that no plan starts with a stand-in for its kernel.
  bool is_capturing(int /*device*/, Stream /*stream*/) override { return true; }

  cuda::Hardware gpu;
  std::mutex mutex;  // Kernels may load on many threads.
  std::map<cuda::KernelHandle, std::string> names;
  Names launches;
  std::size_t scratch_bytes = 0;
};

struct KeepingCompiler final : EchoCompiler {
  cuda::Compiled compile(const cuda::Program& program, const Settings& settings) override {
    const std::scoped_lock lock(mutex);
    programs.push_back(program);
    return EchoCompiler::compile(program, settings);
  }

  std::mutex mutex;
  std::vector<cuda::Program> programs;
};

// The parameter is the compute capability.
class LayerLaunches : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    driver_->gpu = described(GetParam());
    runtime::replace_backend(DeviceKind::cuda, cuda::make_backend(driver_, compiler_));
  }
  void TearDown() override { runtime::replace_backend(DeviceKind::cuda, cuda::make_backend()); }

  static MutableView array(int region, const Axes& shape, DType dtype = DType::bfloat16) {
    return {address(region), dtype, shape, Device::cuda()};
  }

  // Expects no complaint of the kernels so far whose names start so, and counts them.
  int compile_all(std::string_view prefix) {
    const std::scoped_lock lock(compiler_->mutex);
    int count = 0;
    for (const cuda::Program& program : compiler_->programs) {
      if (!program.entry.starts_with(prefix)) continue;
      EXPECT_EQ(complaints_about(program, driver_->gpu), "") << program.source;
      ++count;
    }
    return count;
  }

  config::Patch settings_{{{"cache_dir", ""}, {"deny", "cublaslt"}}};
  std::shared_ptr<NotingDriver> driver_ = std::make_shared<NotingDriver>();
  std::shared_ptr<KeepingCompiler> compiler_ = std::make_shared<KeepingCompiler>();
};

}  // namespace tilemul::test
