// Allocation, and the slow half of the bounds check.
#include "machine/global_memory.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "core/arithmetic.hpp"
#include "machine/fault.hpp"

namespace tilemul::simulator {
namespace {

constexpr std::size_t alignment_bytes = 256;
constexpr std::size_t largest_poisoned_bytes = std::size_t{64} << 20;

void* allocate_poisoned(std::size_t bytes) {
  // The extra byte keeps one allocation's end from being the next one's start.
  void* memory = std::aligned_alloc(alignment_bytes, round_up(bytes + 1, alignment_bytes));
  return memory == nullptr ? nullptr : std::memset(memory, poison_byte, bytes);
}

void* allocate_sparse(std::size_t bytes) {
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory == MAP_FAILED ? nullptr : memory;
}

}  // namespace

bool AddressSpace::search(std::uintptr_t address, std::size_t bytes) {
  const auto after = sizes_.upper_bound(address);
  if (after == sizes_.begin()) return false;
  recent_begin_ = std::prev(after)->first;
  recent_end_ = recent_begin_ + std::prev(after)->second;
  return address < recent_end_ && bytes <= recent_end_ - address;
}

void AddressSpace::refuse(std::uintptr_t address, std::size_t bytes) const {
  std::string message = concat("global access of ", bytes, " bytes is out of bounds");
  const auto after = sizes_.upper_bound(address);
  if (after != sizes_.begin()) {
    const auto [begin, size] = *std::prev(after);
    message += concat(", at offset ", address - begin, " from an allocation of ", size);
  }
  if (after != sizes_.end())
    message += concat(", ", after->first - address, " before one of ", after->second);
  fault(message);
}

void* GlobalMemory::allocate(std::size_t bytes) {
  void* memory = bytes <= largest_poisoned_bytes ? allocate_poisoned(bytes) : allocate_sparse(bytes);
  if (memory == nullptr)
    fail(ErrorCode::out_of_memory, "the simulated GPU has no room for ", bytes, " bytes");
  const std::lock_guard lock(mutex_);
  sizes_[reinterpret_cast<std::uintptr_t>(memory)] = bytes;
  return memory;
}

void GlobalMemory::release(void* memory) noexcept {
  const std::lock_guard lock(mutex_);
  const auto entry = sizes_.extract(reinterpret_cast<std::uintptr_t>(memory));
  if (entry.empty()) return;
  if (entry.mapped() <= largest_poisoned_bytes) {
    std::free(memory);
  } else {
    munmap(memory, entry.mapped());
  }
}

AddressSpace GlobalMemory::snapshot() {
  const std::lock_guard lock(mutex_);
  return AddressSpace(sizes_);
}

}  // namespace tilemul::simulator
