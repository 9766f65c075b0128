// Launches the kernels of device/, which all take a Shape, a Call, and then a buffer for each array.
#pragma once

#include <algorithm>
#include <vector>

#include "core/nested_steps.hpp"
#include "xpu/kernel_store.hpp"

namespace tilemul::xpu {

// The kernels loop over what is left.
[[nodiscard]] inline std::size_t at_most_enough(std::int64_t work_groups) {
  return static_cast<std::size_t>(std::clamp<std::int64_t>(work_groups, 1, 1 << 16));
}

// What a kernel is given for one of its arrays. An input that is no array is a number: that of its place, or
// else this one.
struct Argument {
  Place place{};
  double number = 0;
};

class Launcher {
 public:
  Launcher(const Context& context, const device::Shape& shape, std::vector<Argument> arguments);

  // Without a stream, it waits for the kernel.
  void run(const Launch& launch, const char* kernel_name, const Frame& frame) const;

 private:
  const Context& context_;
  device::Shape shape_;
  std::vector<Argument> arguments_;
  Shared shape_buffer_;
};

}  // namespace tilemul::xpu
