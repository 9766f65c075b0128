// Runs the library's work with a GPU's scratch from the framework's allocator, which may hold all of that
// GPU's memory in its cache, and which knows about its streams and graphs.
#pragma once

#include <exception>
#include <vector>

#include "arrays.hpp"
#include "tilemul/allocator.hpp"
#include "tilemul/error.hpp"

namespace tilemul::python {

// Is made and destroyed with the GIL held, and is called without it.
class FrameworkAllocator final : public Allocator {
 public:
  FrameworkAllocator(const Arrays& arrays, Stream stream) : arrays_(arrays), stream_(stream) {}

  [[nodiscard]] void* allocate(Device device, std::size_t bytes, Stream stream) override;
  void release(Device device, void* memory, Stream stream) noexcept override;

  // Hands back what has been released. Needs the GIL, which release() thus need not wait for.
  void collect();

  // Raises the framework's own exception, if that is what `error` stands for.
  void rethrow_cause(const Error& error) const;

 private:
  struct Block {
    Allocation allocation;
    Stream stream;
    bool is_released = false;
  };

  [[nodiscard]] void* from_framework(Device device, std::size_t bytes, Stream stream);

  const Arrays& arrays_;
  Stream stream_;
  std::vector<Block> blocks_;
  std::exception_ptr failure_;
};

// Calls work(stream) without the GIL, on the framework's current stream.
template <class Work>
void run_unlocked(const Arrays& arrays, Device device, const Work& work) {
  const Stream stream = arrays.current_stream(device);
  if (device.kind == DeviceKind::cpu) {
    const nb::gil_scoped_release unlocked;
    work(stream);
    return;
  }
  FrameworkAllocator allocator(arrays, stream);
  const auto leave = [&] {
    if (device.kind == DeviceKind::xpu) arrays.leave_stream();
    allocator.collect();
  };
  try {
    const nb::gil_scoped_release unlocked;
    const AllocatorScope scope(allocator);
    work(stream);
  } catch (const Error& error) {
    leave();
    allocator.rethrow_cause(error);
    throw;
  } catch (...) {
    leave();
    throw;
  }
  leave();
}

}  // namespace tilemul::python
