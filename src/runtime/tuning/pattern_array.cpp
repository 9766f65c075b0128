// Elements are encoded and decoded by the reference.
#include "runtime/tuning/pattern_array.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/problem.hpp"
#include "reference/encoding.hpp"

namespace tilemul::runtime {
namespace {

constexpr std::int64_t copy_alignment_bytes = 256;

// A copy from a GPU costs about as much as this many bytes more.
constexpr std::int64_t widest_gap_read_bytes = 1 << 16;

// Past what negative strides reach, and exactly as aligned as the layout says.
std::int64_t origin_of(const Layout& layout, const Footprint& footprint) {
  const auto below_bytes = static_cast<std::int64_t>(-footprint.begin());
  return round_up(below_bytes, max_alignment_bytes) + layout.alignment_bytes % max_alignment_bytes;
}

}  // namespace

PatternArray::PatternArray(Backend& backend, Device device, const Layout& layout, const Footprint& footprint,
                           int copies)
    : backend_(backend),
      device_(device),
      dtype_(layout.dtype),
      origin_bytes_(origin_of(layout, footprint)),
      origin_elements_(origin_bytes_ / size_bytes(dtype_)),
      copy_bytes_(round_up(footprint.span_bytes() + 2 * max_alignment_bytes, copy_alignment_bytes)),
      copies_(copies),
      memory_(backend, device, static_cast<std::size_t>(copy_bytes_ * copies), {}) {}

void PatternArray::fill(const std::function<double()>& next) {
  const auto total = static_cast<std::size_t>(copy_bytes_ * copies_);
  const auto element_bytes = static_cast<std::size_t>(size_bytes(dtype_));
  pattern_.resize(std::min<std::size_t>(period, total / element_bytes));
  std::vector<std::byte> encoded(pattern_.size() * element_bytes);
  for (std::size_t i = 0; i < pattern_.size(); ++i)
    reference::encode(dtype_, next(), &encoded[i * element_bytes]);
  reference::decode(dtype_, encoded.data(), pattern_);

  auto* const memory = static_cast<std::byte*>(memory_.data());
  backend_.copy(device_, memory, encoded.data(), encoded.size());
  for (std::size_t done = encoded.size(); done < total; done *= 2) {
    backend_.copy(device_, memory + done, memory, std::min(done, total - done));
  }
}

void* PatternArray::data(int copy) const {
  return static_cast<std::byte*>(memory_.data()) + copy % copies_ * copy_bytes_ + origin_bytes_;
}

double PatternArray::filled(std::int64_t offset) const {
  return pattern_[static_cast<std::size_t>((origin_elements_ + offset) % period)];
}

std::vector<double> PatternArray::read(std::span<const std::int64_t> offsets) const {
  const std::int64_t element_bytes = size_bytes(dtype_);
  const auto is_far = [&](std::int64_t before, std::int64_t after) {
    return (after - before) * element_bytes > widest_gap_read_bytes;
  };
  std::vector<double> values;
  std::vector<std::byte> run;
  for (auto first = offsets.begin(); first != offsets.end();) {
    const auto last = std::min(std::adjacent_find(first, offsets.end(), is_far), offsets.end() - 1);
    const std::int64_t start = *first;
    run.resize(static_cast<std::size_t>((*last - start + 1) * element_bytes));
    backend_.copy(device_, run.data(), static_cast<std::byte*>(data()) + start * element_bytes, run.size());
    for (; first <= last; ++first) {
      values.push_back(reference::decode(dtype_, run.data() + (*first - start) * element_bytes));
    }
  }
  return values;
}

}  // namespace tilemul::runtime
