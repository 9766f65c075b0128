// The bytes that a strided array occupies, and whether two elements can meet.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "tilemul/view.hpp"

namespace tilemul {

// More than any address space holds, and small enough that sums of a few spans stay in 64 bits.
inline constexpr std::int64_t max_span_bytes = std::int64_t{1} << 60;

// The bytes  step_bytes * x  for every whole x from 0 to `last`.
struct Progression {
  std::int64_t step_bytes;
  std::int64_t last;
};

// Of an array that is not empty. Axes are stored as if every stride were positive.
class Footprint {
 public:
  static constexpr int max_axes = max_rank + 1;  // A gated operand's pairs of columns are one more axis.

  Footprint() = default;  // Holds nothing, and costs nothing.

  // NOLINTNEXTLINE(*-member-init): only the first axis_count_ axes are ever read.
  Footprint(const void* data, int element_bytes)
      : begin_(reinterpret_cast<std::uintptr_t>(data)),
        element_bytes_(element_bytes),
        too_large_(false),
        span_bytes_(element_bytes),
        axis_count_(0) {}

  void add_axis(std::int64_t extent, std::int64_t stride) {
    if (extent <= 1) return;
    const std::int64_t last = extent - 1;
    std::int64_t step = 0;
    std::int64_t reach = 0;
    if (__builtin_mul_overflow(stride, stride < 0 ? -element_bytes_ : element_bytes_, &step) ||
        __builtin_mul_overflow(step, last, &reach) || reach > max_span_bytes - span_bytes_) {
      too_large_ = true;
      return;
    }
    if (stride < 0) begin_ -= static_cast<std::uint64_t>(reach);
    span_bytes_ += reach;
    axes_[axis_count_++] = {step, last};
  }

  // For one that was made at address 0.
  [[nodiscard]] Footprint at(const void* data) const {
    Footprint moved = *this;
    moved.begin_ += reinterpret_cast<std::uintptr_t>(data);
    return moved;
  }

  // If so, nothing else here means anything.
  [[nodiscard]] bool too_large() const { return too_large_; }

  [[nodiscard]] std::uint64_t begin() const { return begin_; }
  [[nodiscard]] std::int64_t span_bytes() const { return span_bytes_; }
  [[nodiscard]] int element_bytes() const { return element_bytes_; }
  [[nodiscard]] std::span<const Progression> axes() const { return {axes_.data(), axis_count_}; }

 private:
  std::uint64_t begin_;
  int element_bytes_;
  bool too_large_;
  std::int64_t span_bytes_;
  std::size_t axis_count_;
  std::array<Progression, max_axes> axes_;
};

// The question is NP-hard in general, so the work is bounded. Slices of one array are settled in a few steps.
enum class Overlap : std::uint8_t { no, yes, undecided };

[[nodiscard]] Overlap overlap(const Footprint& first, const Footprint& second);
[[nodiscard]] Overlap self_overlap(const Footprint& footprint);

}  // namespace tilemul
