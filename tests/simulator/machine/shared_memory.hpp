// One block's shared memory and the mbarriers in it. It remembers when each 16-byte chunk was last written,
// so that an asynchronous reader can tell whether its operand held still from its issue to its completion,
// and which warps may still be loading it, which an asynchronous writer must not overtake.
// Addresses here are local: they do not hold the block's rank. Messages give offsets from the base.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <limits>
#include <string>
#include <vector>

#include "machine/fault.hpp"

namespace tilemul::simulator {

inline constexpr std::uint32_t chunk_bytes = 16;

// Where TMA and wgmma find the chunk of a tile whose rows are `width_bytes` wide. 16 is no swizzle.
constexpr std::uint32_t swizzle(std::uint32_t address, std::uint32_t width_bytes) {
  return address ^ (address >> 7 & (width_bytes / chunk_bytes - 1)) << 4;
}

class Barrier {
 public:
  Barrier(std::uint32_t offset, std::uint32_t arrivals);

  void arrive(std::uint32_t expected_bytes);
  void receive(std::uint32_t bytes);
  void await_another_arrival();
  // A wait has returned, so the end of the last phase has been seen.
  void mark_seen() { is_seen_ = true; }

  // Of the phase in progress.
  [[nodiscard]] const std::uint32_t& parity() const { return parity_; }
  [[nodiscard]] std::string describe() const;

 private:
  void settle();

  std::uint32_t offset_;
  std::uint32_t arrivals_;
  std::uint32_t pending_arrivals_;
  std::int64_t pending_bytes_ = 0;  // Negative when bytes land before they are expected.
  std::uint32_t phase_ = 0;
  std::uint32_t parity_ = 0;
  bool is_seen_ = true;
};

class SharedMemory {
 public:
  using Time = std::uint32_t;

  // The system keeps the first kibibyte.
  static constexpr std::uint32_t base = 1024;
  static constexpr Time any_time = std::numeric_limits<Time>::max();

  explicit SharedMemory(std::uint32_t bytes);

  // A thread's own accesses, of at most a chunk's alignment. A write that changes nothing races with no
  // reader.
  [[nodiscard]] const std::byte* read(std::uint32_t address, std::uint32_t bytes) const;
  void write(std::uint32_t address, const void* value, std::uint32_t bytes);

  // A warp's read may be under way from the first call to the second, whatever barriers lie between.
  void begin_read(std::uint32_t warp, std::uint32_t address);
  void finish_reads(std::uint32_t warp);

  // A load owns its chunks, which hold NaN meanwhile, from either begin to the finish. A thread's cp.async
  // keeps its place behind earlier reads, as a store does.
  void begin_load(std::uint32_t chunk_address);
  void begin_ordered_load(std::uint32_t chunk_address);
  [[nodiscard]] std::byte* finish_load(std::uint32_t chunk_address);
  [[nodiscard]] std::byte* finish_ordered_load(std::uint32_t chunk_address);

  // Marks the issue of an asynchronous read.
  [[nodiscard]] Time now() { return clock_++; }

  // A chunk that must not have been written, or in flight, at any moment since `issued`.
  [[nodiscard]] const std::byte* read_late(std::uint32_t chunk_address, Time issued,
                                           const char* reader) const {
    const std::uint32_t offset = locate(chunk_address, chunk_bytes, reader);
    if (written_[offset / chunk_bytes] > issued) report_race(offset, reader);
    return &bytes_[offset];
  }

  // If a thread wrote the chunk last, that must have been no later than the proxy fence at `fenced`.
  void check_proxy_fence(std::uint32_t chunk_address, Time fenced, const char* reader) const;

  void init_barrier(std::uint32_t address, std::uint32_t arrivals);
  [[nodiscard]] Barrier& barrier(std::uint32_t address);

 private:
  static constexpr Time in_flight = any_time;

  [[nodiscard]] std::uint32_t locate(std::uint32_t address, std::uint32_t bytes, const char* user) const {
    const std::uint32_t offset = address - base;
    if (std::size_t{offset} + bytes > bytes_.size()) {
      fault(user, " is out of bounds, at shared offset ", static_cast<std::int32_t>(offset), " of ",
            bytes_.size());
    }
    return offset;
  }

  [[nodiscard]] std::uint32_t locate_settled(std::uint32_t address, std::uint32_t bytes,
                                             const char* user) const;
  [[noreturn]] void report_race(std::uint32_t offset, const char* user) const;

  std::vector<std::byte> bytes_;
  std::vector<Time> written_;
  std::vector<bool> is_from_thread_;
  std::vector<std::uint32_t> readers_;  // Of each chunk, as a mask of warps.
  std::array<std::vector<std::uint32_t>, 32> chunks_being_read_;
  Time clock_ = 1;
  std::deque<Barrier> barriers_;
};

}  // namespace tilemul::simulator
