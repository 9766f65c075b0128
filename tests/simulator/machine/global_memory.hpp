// The device's memory. It is host memory, and a kernel may touch only the bytes of live allocations.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>

namespace tilemul::simulator {

// The allocations that were live at one moment. For one host thread.
class AddressSpace {
 public:
  using Sizes = std::map<std::uintptr_t, std::size_t>;

  explicit AddressSpace(Sizes sizes) : sizes_(std::move(sizes)) {}

  [[nodiscard]] bool holds(std::uintptr_t address, std::size_t bytes) {
    const bool as_before =
        address >= recent_begin_ && address < recent_end_ && bytes <= recent_end_ - address;
    return as_before || search(address, bytes);
  }

  // Faults unless one allocation holds all the bytes.
  void check(std::uintptr_t address, std::size_t bytes) {
    if (!holds(address, bytes)) refuse(address, bytes);
  }

 private:
  bool search(std::uintptr_t address, std::size_t bytes);
  [[noreturn]] void refuse(std::uintptr_t address, std::size_t bytes) const;

  Sizes sizes_;
  std::uintptr_t recent_begin_ = 0;
  std::uintptr_t recent_end_ = 0;
};

// Thread-safe.
class GlobalMemory {
 public:
  // Small allocations start as NaN. Large ones start as zero, and cost only the pages that are touched.
  [[nodiscard]] void* allocate(std::size_t bytes);
  void release(void* memory) noexcept;

  [[nodiscard]] AddressSpace snapshot();

 private:
  std::mutex mutex_;
  AddressSpace::Sizes sizes_;
};

}  // namespace tilemul::simulator
