#include "cpu/memory.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/text.hpp"

namespace tilemul::cpu {
namespace {

constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;
constexpr std::size_t most_kept_bytes = std::size_t{128} << 20U;

// Precedes the memory that is handed out.
struct alignas(64) Header {
  std::size_t bytes;
};

// A multiply may come from a destructor that runs after the thread's own. These two have none.
thread_local Header* kept = nullptr;
thread_local bool thread_is_ending = false;

struct Janitor {
  ~Janitor() {
    thread_is_ending = true;
    std::free(std::exchange(kept, nullptr));
  }
};

}  // namespace

void* allocate_memory(std::size_t bytes) {
  if (kept != nullptr && kept->bytes >= bytes) return std::exchange(kept, nullptr) + 1;
  // In a huge page, packed blocks spread evenly over the sets of the cache, and need few address
  // translations.
  const std::size_t alignment = bytes >= huge_page_bytes / 8 ? huge_page_bytes : alignof(Header);
  const std::size_t total = round_up(bytes + sizeof(Header), alignment);
  auto* block = total > bytes ? static_cast<Header*>(std::aligned_alloc(alignment, total)) : nullptr;
  if (block == nullptr) {
    fail(ErrorCode::out_of_memory, "could not allocate ", bytes,
         " bytes of host memory; free some, or lower cpu.num_threads.");
  }
  if (alignment == huge_page_bytes) madvise(block, total, MADV_HUGEPAGE);
  block->bytes = total - sizeof(Header);
  return block + 1;
}

void release_memory(void* memory) noexcept {
  if (memory == nullptr) return;
  Header* block = static_cast<Header*>(memory) - 1;
  if (!thread_is_ending && block->bytes <= most_kept_bytes) {
    thread_local const Janitor janitor;
    std::swap(block, kept);
  }
  std::free(block);
}

}  // namespace tilemul::cpu
