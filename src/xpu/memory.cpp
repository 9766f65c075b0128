// A buffer's addresses are an inaccessible mapping. It costs no memory, and a host that touches it faults.
#include "xpu/memory.hpp"

#include <sys/mman.h>

#include <map>
#include <mutex>

#include "core/text.hpp"
#include "tilemul/xpu.hpp"

namespace tilemul::xpu {
namespace {

class AddressBook {
 public:
  void* add(Owned buffer) {
    // One byte more, so that the end of a buffer, where an empty view may point, is still its own.
    const std::size_t bytes =
        query<std::size_t>(opencl().get_buffer_info, buffer.get(), abi::buffer_bytes) + 1;
    void* address = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (address == MAP_FAILED) fail(ErrorCode::out_of_memory, "no addresses are left for ", bytes, " bytes");
    const std::scoped_lock lock(mutex_);
    ranges_.emplace(reinterpret_cast<std::uintptr_t>(address), Range{std::move(buffer), bytes});
    return address;
  }

  void remove(void* address) noexcept {
    std::unique_lock lock(mutex_);
    const auto node = ranges_.extract(reinterpret_cast<std::uintptr_t>(address));
    lock.unlock();
    if (node) munmap(address, node.mapped().bytes);
  }

  BufferPlace find(const void* pointer) {
    const auto address = reinterpret_cast<std::uintptr_t>(pointer);
    const std::scoped_lock lock(mutex_);
    const auto found = ranges_.lower_bound(address);
    if (found == ranges_.end() || address - found->first >= found->second.bytes) return {};
    return {found->second.buffer.get(), address - found->first};
  }

 private:
  struct Range {
    Owned buffer;
    std::size_t bytes;
  };

  std::mutex mutex_;
  std::map<std::uintptr_t, Range, std::greater<>> ranges_;
};

// Never destroyed, since at exit the driver may be gone.
AddressBook& address_book() {
  static auto* const instance = new AddressBook;
  return *instance;
}

void* adopt(Handle buffer) {
  if (buffer == nullptr) fail(ErrorCode::invalid_argument, "the buffer is null; pass a cl_mem");
  check(opencl().retain_buffer(buffer), "keeping a buffer");
  return address_book().add({buffer, opencl().release_buffer});
}

}  // namespace

Buffer::Buffer(void* cl_mem) : address_(adopt(cl_mem), release_address) {}

BufferPlace place_of(const void* address) { return address_book().find(address); }

void* address_for(Owned buffer) { return address_book().add(std::move(buffer)); }

void release_address(void* address) noexcept { address_book().remove(address); }

}  // namespace tilemul::xpu
