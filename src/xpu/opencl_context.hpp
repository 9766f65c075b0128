// A device within a cl_context. Its streams are in-order cl_command_queues.
#pragma once

#include "xpu/context.hpp"

namespace tilemul::xpu {

struct OpenClContext final : Context {
  OpenClContext(Handle cl_context, Handle cl_device);

  [[nodiscard]] std::string compile(const Program& program) const override;
  [[nodiscard]] Shared load(const std::string& binary, const std::string& options) const override;
  [[nodiscard]] Shared upload(const device::Shape& shape) const override;
  void launch(const Launch& launch, const char* kernel_name, KernelArguments arguments,
              Stream stream) const override;
  void wait(Stream stream) const override;
  [[nodiscard]] void* allocate(std::size_t bytes) const override;
  void release(void* memory, Stream stream) const noexcept override;
  void copy(void* to, const void* from, std::size_t bytes) const override;

  Handle handle;
  Handle device;
  Handle own_queue;
  // Null without cl_intel_unified_shared_memory.
  abi::SetPointer* set_usm_argument = nullptr;
  abi::CopyPointers* copy_usm = nullptr;
};

void require_in_order(Handle queue, const char* subject);

// One of the program's kernels, with no argument set.
[[nodiscard]] Owned make_kernel(Handle program, const char* name);

}  // namespace tilemul::xpu
