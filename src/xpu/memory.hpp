// Views hold addresses, but a cl_mem has none. So each buffer, ours or a user's, is given a range of the
// process's addresses that nothing else can have, and a launch turns addresses back into buffers. Any other
// address is taken for a USM or SVM pointer.
#pragma once

#include <cstddef>

#include "xpu/opencl.hpp"

namespace tilemul::xpu {

struct BufferPlace {
  Handle buffer = nullptr;  // Null if the address is in none.
  std::size_t offset_bytes = 0;
};

[[nodiscard]] BufferPlace place_of(const void* address);

[[nodiscard]] void* address_for(Owned buffer);

// OpenCL keeps the memory until the commands that use it have finished.
void release_address(void* address) noexcept;

}  // namespace tilemul::xpu
