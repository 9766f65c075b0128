// A buffer's addresses are an inaccessible mapping. It costs no memory, and a host that touches it faults.
#include "xpu/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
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

Buffer::Buffer(void* cl_mem) : address_(adopt(cl_mem), release) {}

BufferPlace place_of(const void* address) { return address_book().find(address); }

void* allocate(const Context& context, std::size_t bytes) {
  const abi::Functions& api = opencl();
  // Some drivers would only fail at the buffer's first use.
  if (bytes > query<abi::Bits>(api.get_device_info, context.device, abi::device_allocation_bytes))
    check(abi::invalid_buffer_size, "making a buffer");
  return address_book().add({create("making a buffer", api.create_buffer, context.handle, abi::read_write,
                                    std::max<std::size_t>(bytes, 1), nullptr),
                             api.release_buffer});
}

void release(void* address) noexcept { address_book().remove(address); }

void copy(const Context& context, void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  const abi::Functions& api = opencl();
  const BufferPlace target = place_of(to);
  const BufferPlace source = place_of(from);
  Handle queue = context.own_queue;
  abi::Status status = abi::success;
  if (target.buffer != nullptr && source.buffer != nullptr) {
    status = api.copy_buffer(queue, source.buffer, target.buffer, source.offset_bytes, target.offset_bytes,
                             bytes, 0, nullptr, nullptr);
  } else if (target.buffer != nullptr) {
    status = api.write_buffer(queue, target.buffer, 0, target.offset_bytes, bytes, from, 0, nullptr, nullptr);
  } else if (source.buffer != nullptr) {
    status = api.read_buffer(queue, source.buffer, 0, source.offset_bytes, bytes, to, 0, nullptr, nullptr);
  } else {
    status = (context.copy_usm != nullptr ? context.copy_usm : api.copy_svm)(queue, 0, to, from, bytes, 0,
                                                                             nullptr, nullptr);
  }
  check(status, "copying");
  check(api.finish(queue), "copying");
}

}  // namespace tilemul::xpu
