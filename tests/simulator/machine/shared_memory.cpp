// An mbarrier's eight bytes hold a tag and the index of its state, so one that was never initialised, or has
// been overwritten, is noticed at its next use.
#include "machine/shared_memory.hpp"

#include <bit>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "core/arithmetic.hpp"

namespace tilemul::simulator {
namespace {

constexpr std::uint32_t largest_count = (1U << 20) - 1;
constexpr std::uint32_t barrier_tag = 0x7fba7fba;

struct BarrierWords {
  std::uint32_t tag;
  std::uint32_t index;
};

}  // namespace

Barrier::Barrier(std::uint32_t offset, std::uint32_t arrivals)
    : offset_(offset), arrivals_(arrivals), pending_arrivals_(arrivals) {
  if (arrivals == 0 || arrivals > largest_count) fault("an mbarrier cannot count ", arrivals, " arrivals");
}

void Barrier::arrive(std::uint32_t expected_bytes) {
  if (pending_arrivals_ == 0) fault("one arrival too many at ", describe());
  --pending_arrivals_;
  pending_bytes_ += expected_bytes;
  settle();
}

void Barrier::receive(std::uint32_t bytes) {
  pending_bytes_ -= bytes;
  settle();
}

void Barrier::await_another_arrival() {
  if (++pending_arrivals_ > largest_count) fault("the count of arrivals overflows in ", describe());
}

void Barrier::settle() {
  if (std::abs(pending_bytes_) > largest_count) fault("the byte count overflows in ", describe());
  if (pending_arrivals_ != 0 || pending_bytes_ != 0) return;
  if (!std::exchange(is_seen_, false)) fault("nobody waited for the last phase of ", describe());
  pending_arrivals_ = arrivals_;
  parity_ = ++phase_ % 2;
}

std::string Barrier::describe() const {
  return concat("the mbarrier at offset ", offset_, " (phase ", phase_, " lacks ", pending_arrivals_, " of ",
                arrivals_, " arrivals and ", pending_bytes_, " bytes)");
}

SharedMemory::SharedMemory(std::uint32_t bytes)
    : bytes_(bytes, std::byte{poison_byte}),
      written_(divide_up(bytes, chunk_bytes)),
      is_from_thread_(written_.size()),
      readers_(written_.size()) {}

std::uint32_t SharedMemory::locate_settled(std::uint32_t address, std::uint32_t bytes,
                                           const char* user) const {
  const std::uint32_t offset = locate(address, bytes, user);
  if ((address & (bytes - 1)) != 0)
    fault(user, " of ", bytes, " bytes is misaligned, at shared offset ", offset);
  for (std::uint32_t at = offset; at < offset + bytes; at += chunk_bytes) {
    if (written_[at / chunk_bytes] == in_flight) report_race(at, user);
  }
  return offset;
}

void SharedMemory::report_race(std::uint32_t offset, const char* user) const {
  fault("race at shared offset ", offset, ": ", user,
        written_[offset / chunk_bytes] == in_flight
            ? " overlaps a copy that is in flight"
            : " was written after it was issued, and before the wait that covers it");
}

const std::byte* SharedMemory::read(std::uint32_t address, std::uint32_t bytes) const {
  return &bytes_[locate_settled(address, bytes, "a load")];
}

void SharedMemory::write(std::uint32_t address, const void* value, std::uint32_t bytes) {
  const std::uint32_t offset = locate_settled(address, bytes, "a store");
  if (std::memcmp(&bytes_[offset], value, bytes) == 0) return;
  for (std::uint32_t at = offset; at < offset + bytes; at += chunk_bytes) {
    written_[at / chunk_bytes] = clock_;
    is_from_thread_[at / chunk_bytes] = true;
  }
  std::memcpy(&bytes_[offset], value, bytes);
}

void SharedMemory::begin_read(std::uint32_t warp, std::uint32_t address) {
  const std::uint32_t chunk = locate(address, 1, "a load") / chunk_bytes;
  if ((readers_[chunk] >> warp & 1) == 0) chunks_being_read_.at(warp).push_back(chunk);
  readers_[chunk] |= 1U << warp;
}

void SharedMemory::finish_reads(std::uint32_t warp) {
  for (const std::uint32_t chunk : chunks_being_read_.at(warp)) readers_[chunk] &= ~(1U << warp);
  chunks_being_read_.at(warp).clear();
}

void SharedMemory::begin_load(std::uint32_t chunk_address) {
  begin_ordered_load(chunk_address);
  const std::uint32_t offset = chunk_address - base;
  if (const std::uint32_t warps = readers_[offset / chunk_bytes]; warps != 0) {
    fault("race at shared offset ", offset, ": a copy can overtake a load of warp ", std::countr_zero(warps),
          ", which has not used it yet");
  }
}

void SharedMemory::begin_ordered_load(std::uint32_t chunk_address) {
  const std::uint32_t offset = locate_settled(chunk_address, chunk_bytes, "a copy's destination");
  written_[offset / chunk_bytes] = in_flight;
  std::memset(&bytes_[offset], poison_byte, chunk_bytes);
}

std::byte* SharedMemory::finish_load(std::uint32_t chunk_address) {
  const std::uint32_t offset = chunk_address - base;
  written_[offset / chunk_bytes] = clock_;
  is_from_thread_[offset / chunk_bytes] = false;
  return &bytes_[offset];
}

std::byte* SharedMemory::finish_ordered_load(std::uint32_t chunk_address) {
  std::byte* const chunk = finish_load(chunk_address);
  is_from_thread_[(chunk_address - base) / chunk_bytes] = true;
  return chunk;
}

void SharedMemory::check_proxy_fence(std::uint32_t chunk_address, Time fenced, const char* reader) const {
  const std::uint32_t chunk = (chunk_address - base) / chunk_bytes;
  if (is_from_thread_[chunk] && written_[chunk] > fenced)
    fault(reader, " was written by a thread, at shared offset ", chunk_address - base,
          ", with no proxy fence since");
}

void SharedMemory::init_barrier(std::uint32_t address, std::uint32_t arrivals) {
  const BarrierWords words{barrier_tag, static_cast<std::uint32_t>(barriers_.size())};
  write(address, &words, sizeof words);
  barriers_.emplace_back(address - base, arrivals);
}

Barrier& SharedMemory::barrier(std::uint32_t address) {
  BarrierWords words{};
  std::memcpy(&words, &bytes_[locate_settled(address, sizeof words, "an mbarrier")], sizeof words);
  if (words.tag != barrier_tag || words.index >= barriers_.size()) {
    fault("the mbarrier at offset ", address - base, " is not initialised, or has been overwritten");
  }
  return barriers_[words.index];
}

}  // namespace tilemul::simulator
