// A box lies densely in shared memory, innermost axis first, before the swizzle moves its chunks.
#include "machine/tensor_copy.hpp"

#include <algorithm>
#include <cstring>

namespace tilemul::simulator {
namespace {

using cuda::TensorElement;
using cuda::TensorMapSpec;

constexpr std::uint64_t map_tag = 0x70616d726f736e65;

struct StoredMap {
  std::uint64_t tag;
  TensorMapSpec spec;
};
static_assert(sizeof(StoredMap) <= sizeof(device::TensorMap));

std::uint32_t element_bytes(const TensorMapSpec& spec) {
  if (spec.element == TensorElement::bits8) return 1;
  return spec.element == TensorElement::bits16 ? 2 : 4;
}

std::uint32_t row_bytes(const TensorMapSpec& spec) { return spec.box[0] * element_bytes(spec); }

std::uint64_t box_bytes(const TensorMapSpec& spec) {
  return std::uint64_t{row_bytes(spec)} * spec.box[1] * spec.box[2] * spec.box[3];
}

bool is_aligned(const void* pointer, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0;
}

template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) fault("invalid tensor map: ", parts...);
}

// To nearest even. Infinities and NaNs stay as they are.
void round_to_tfloat32(std::byte* chunk) {
  constexpr std::uint32_t exponent = 0x7f800000;
  constexpr int dropped_bits = 13;
  constexpr std::uint32_t dropped = (1U << dropped_bits) - 1;
  std::array<std::uint32_t, chunk_bytes / 4> words{};
  std::memcpy(words.data(), chunk, chunk_bytes);
  for (std::uint32_t& word : words) {
    if ((word & exponent) != exponent) word = (word + dropped / 2 + (word >> dropped_bits & 1)) & ~dropped;
  }
  std::memcpy(chunk, words.data(), chunk_bytes);
}

}  // namespace

void encode_map(const TensorMapSpec& spec, void* map) {
  require(is_aligned(map, alignof(device::TensorMap)), "it is not 64-byte aligned");
  require(spec.base != nullptr && is_aligned(spec.base, chunk_bytes),
          "the base is null or not 16-byte aligned");
  for (const std::uint64_t extent : spec.extents) {
    require(extent >= 1 && extent <= 1ULL << 32, "extent ", extent, " is not in 1..2^32");
  }
  for (const std::uint64_t stride : spec.strides_bytes) {
    require(stride % chunk_bytes == 0 && stride < 1ULL << 40, "stride ", stride,
            " is not a multiple of 16 below 2^40");
  }
  for (const std::uint32_t side : spec.box)
    require(side >= 1 && side <= 256, "box side ", side, " is not in 1..256");
  const auto row = static_cast<int>(row_bytes(spec));
  const int width = spec.swizzle_bytes;
  require(row % chunk_bytes == 0, "a box row of ", row, " bytes is not a multiple of 16");
  require(width == 0 || width == 32 || width == 64 || width == 128, "there is no swizzle of ", width,
          " bytes");
  require(width == 0 || row <= width, "a box row of ", row, " bytes is wider than its swizzle");
  require(width == 0 || row == width, "a box row narrower than its swizzle is not modelled");
  require(box_bytes(spec) <= 228 << 10, "a box of ", box_bytes(spec), " bytes exceeds shared memory");

  const StoredMap stored{map_tag, spec};
  std::memset(map, 0, sizeof(device::TensorMap));
  std::memcpy(map, &stored, sizeof stored);
}

TensorMapSpec decode_map(const device::TensorMap& map) {
  StoredMap stored{};
  std::memcpy(static_cast<void*>(&stored), &map, sizeof stored);
  require(stored.tag == map_tag, "it was never encoded");
  return stored.spec;
}

BoxCopy::BoxCopy(const device::TensorMap& map, Coordinates at, std::uint32_t shared_address)
    : spec_(decode_map(map)),
      origin_{at.inner, at.outer, at.inner_batch, at.outer_batch},
      shared_address_(shared_address) {
  if (origin_[0] * element_bytes(spec_) % chunk_bytes != 0) {
    fault("a box is misaligned: its inner coordinate ", at.inner, " is not a multiple of 16 bytes");
  }
  if (shared_address % 128 != 0) {
    fault("a box is misaligned: shared offset ", shared_address - SharedMemory::base,
          " is not a multiple of 128");
  }
}

std::uint32_t BoxCopy::bytes() const { return static_cast<std::uint32_t>(box_bytes(spec_)); }

std::uint32_t BoxCopy::chunk_address(std::uint32_t offset_bytes) const {
  return swizzle(shared_address_ + offset_bytes, std::max<std::uint32_t>(spec_.swizzle_bytes, chunk_bytes));
}

template <class Visit>
void BoxCopy::for_each_chunk(AddressSpace& global, const Visit& visit) const {
  auto* const base = static_cast<std::byte*>(const_cast<void*>(spec_.base));
  const std::uint32_t width = row_bytes(spec_);
  const std::int64_t first_byte = origin_[0] * element_bytes(spec_);
  const auto extent_bytes = static_cast<std::int64_t>(spec_.extents[0] * element_bytes(spec_));
  for (std::uint32_t row = 0, rows = bytes() / width; row < rows; ++row) {
    bool row_in_range = true;
    std::uint64_t row_offset = 0;
    for (std::uint32_t axis = 1, rest = row; axis < TensorMapSpec::rank; rest /= spec_.box[axis++]) {
      const auto index = static_cast<std::uint64_t>(origin_[axis] + rest % spec_.box[axis]);
      row_in_range = row_in_range && index < spec_.extents[axis];
      row_offset += index * spec_.strides_bytes[axis - 1];
    }
    for (std::uint32_t column = 0; column < width; column += chunk_bytes) {
      const std::int64_t at = first_byte + column;
      std::byte* pointer = base;
      std::size_t in_range = 0;
      if (row_in_range && at >= 0 && at < extent_bytes) {
        pointer += row_offset + at;
        in_range = std::min<std::int64_t>(chunk_bytes, extent_bytes - at);
        global.check(reinterpret_cast<std::uintptr_t>(pointer), in_range);
      }
      visit(chunk_address(row * width + column), pointer, in_range);
    }
  }
}

void BoxCopy::begin_load(SharedMemory& shared) const {
  for (std::uint32_t offset = 0, end = bytes(); offset < end; offset += chunk_bytes) {
    shared.begin_load(chunk_address(offset));
  }
}

void BoxCopy::finish_load(AddressSpace& global, SharedMemory& shared) const {
  for_each_chunk(global, [&](std::uint32_t address, const std::byte* from, std::size_t in_range) {
    std::byte* const chunk = shared.finish_load(address);
    std::memset(chunk, 0, chunk_bytes);
    // A constant size makes the usual case one move.
    if (in_range == chunk_bytes) {
      std::memcpy(chunk, from, chunk_bytes);
    } else if (in_range != 0) {
      std::memcpy(chunk, from, in_range);
    }
    if (spec_.element == TensorElement::tfloat32) round_to_tfloat32(chunk);
  });
}

void BoxCopy::store(AddressSpace& global, const SharedMemory& shared, SharedMemory::Time issued) const {
  if (std::ranges::min(origin_) < 0) fault("a TMA store starts at a negative coordinate");
  for_each_chunk(global, [&](std::uint32_t address, std::byte* to, std::size_t in_range) {
    const std::byte* const chunk = shared.read_late(address, issued, "a TMA store's source");
    if (in_range == 0) return;
    // Seen on an H200: unlike a load, a store takes the whole chunk that holds a row's last element.
    global.check(reinterpret_cast<std::uintptr_t>(to), chunk_bytes);
    std::memcpy(to, chunk, chunk_bytes);
  });
}

}  // namespace tilemul::simulator
