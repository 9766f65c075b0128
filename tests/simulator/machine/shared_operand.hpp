// An operand in shared memory, as wgmma and tcgen05 find it. The layouts are the PTX manual's canonical ones.
#pragma once

#include <bit>
#include <cstring>

#include "machine/products.hpp"
#include "machine/shared_memory.hpp"

namespace tilemul::simulator {

inline constexpr int dense_depth_bytes = 32;
inline constexpr int max_columns = 256;
inline constexpr int atom_rows = 8;

class Descriptor {
 public:
  explicit Descriptor(std::uint64_t bits)
      : start_(field(bits, 0)),
        leading_(field(bits, 16)),
        stride_(field(bits, 32)),
        width_(bits >> 62 == 0 ? chunk_bytes : 256 >> (bits >> 62)) {
    if ((bits >> 49 & 7) != 0) fault("a matrix descriptor's base offset is not modelled");
  }

  // It has a version besides, and one more bit for swizzles that are not modelled.
  [[nodiscard]] static Descriptor of_tcgen05(std::uint64_t bits) {
    if ((bits >> 46 & 7) != 1) fault("a tcgen05 matrix descriptor lacks its version");
    if ((bits >> 52 & 0x3ff) != 0) fault("a tcgen05 matrix descriptor asks for what is not modelled");
    return Descriptor(bits);
  }

  // A chunk along K of one row.
  [[nodiscard]] std::uint32_t k_major(std::uint32_t row, std::uint32_t chunk) const {
    if (swizzled() && (start_ & (width_ - 1)) + chunk * chunk_bytes >= width_) {
      fault("a K-major operand runs past the end of its swizzled rows of ", width_, " bytes");
    }
    const std::uint32_t along_k = chunk * (swizzled() ? chunk_bytes : leading_);
    return swizzle(start_ + row / atom_rows * stride_ + row % atom_rows * width_ + along_k, width_);
  }

  // The chunk that holds eight rows, from `row` on, at one k.
  [[nodiscard]] std::uint32_t mn_major(std::uint32_t row, std::uint32_t k) const {
    const std::uint32_t row_byte = row * 2;
    const std::uint32_t atom = row_byte >> std::countr_zero(width_);
    const std::uint32_t along_rows = atom * (swizzled() ? leading_ : stride_) + (row_byte & (width_ - 1));
    const std::uint32_t along_k = k / atom_rows * (swizzled() ? stride_ : leading_) + k % atom_rows * width_;
    return swizzle(start_ + along_rows + along_k, width_);
  }

 private:
  static std::uint32_t field(std::uint64_t bits, int first) { return (bits >> first & 0x3fff) << 4; }
  [[nodiscard]] bool swizzled() const { return width_ != chunk_bytes; }

  std::uint32_t start_;
  std::uint32_t leading_;
  std::uint32_t stride_;
  std::uint32_t width_;
};

struct SharedOperand {
  DType element;
  Descriptor descriptor;
  bool mn_major;
  int first_row;
  int rows;
  int depth_bytes;
};

using OperandBytes = std::array<std::byte, std::size_t{max_columns} * 2 * dense_depth_bytes>;

// read(row, address) gives a chunk whose first row is `row`.
template <class Read>
std::span<const std::byte> gather_bytes(const SharedOperand& operand, const Read& read,
                                        OperandBytes& packed) {
  std::size_t filled = 0;
  const auto append = [&](int row, std::uint32_t address) {
    std::memcpy(&packed[filled], read(row, address), chunk_bytes);
    filled += chunk_bytes;
  };
  const int end_row = operand.first_row + operand.rows;
  if (operand.mn_major) {
    for (int k = 0; k < operand.depth_bytes / 2; ++k) {
      for (int row = operand.first_row; row < end_row; row += 8)
        append(row, operand.descriptor.mn_major(row, k));
    }
  } else {
    for (int row = operand.first_row; row < end_row; ++row) {
      for (std::uint32_t chunk = 0; chunk < operand.depth_bytes / chunk_bytes; ++chunk) {
        append(row, operand.descriptor.k_major(row, chunk));
      }
    }
  }
  return {packed.data(), filled};
}

template <class Read>
Factor gather(const SharedOperand& operand, const Read& read) {
  OperandBytes packed;
  return {operand.element, gather_bytes(operand, read, packed), operand.rows, operand.mn_major};
}

}  // namespace tilemul::simulator
