// Host memory for workspaces. Each thread keeps the last block that it released, because fresh pages cost
// more to fault in than a small multiply takes.
#pragma once

#include <cstddef>

namespace tilemul::cpu {

// Aligned to a cache line.
[[nodiscard]] void* allocate_memory(std::size_t bytes);
void release_memory(void* memory) noexcept;

}  // namespace tilemul::cpu
