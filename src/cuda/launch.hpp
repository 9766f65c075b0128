// Queues the kernels for one panel: repacking if need be, the multiply, and the sum of its splits if any.
#pragma once

#include <cstddef>
#include <memory>

#include "cuda/driver.hpp"
#include "cuda/plan/blueprint.hpp"

namespace tilemul::cuda {

// A planned multiply with its kernels loaded. Those that it does not need are null.
struct Loaded {
  std::shared_ptr<Driver> driver;
  int device = 0;
  Task task;
  KernelConfig config;
  Blueprint blueprint;
  device::Element alpha_element{};
  device::Element out_scale_element{};
  KernelHandle repack = nullptr;
  KernelHandle multiply = nullptr;
  KernelHandle finish = nullptr;
};

[[nodiscard]] std::size_t panel_workspace_bytes(const Loaded& loaded, const ResultAxes& panel);

// `arguments` point at the panel's first elements.
void launch_panel(const Loaded& loaded, const ResultAxes& panel, const Arguments& arguments, void* workspace,
                  Stream stream);

}  // namespace tilemul::cuda
