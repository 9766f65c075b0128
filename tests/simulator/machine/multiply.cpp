// The layouts are the PTX manual's canonical ones. Every input type is widened to float, in which its
// products are exact; so is the total of 32 products of int8.
#include "machine/multiply.hpp"

#include <bit>
#include <cstring>

// The simulator spends most of its time in the functions that are marked so.
#if defined(__x86_64__)
#define TILEMUL_WIDEST_VECTORS [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define TILEMUL_WIDEST_VECTORS
#endif

namespace tilemul::simulator {
namespace {

using device::Element;

constexpr int depth_bytes = 32;
constexpr int max_columns = 256;
constexpr int atom_rows = 8;

class Descriptor {
 public:
  explicit Descriptor(std::uint64_t bits)
      : start_(field(bits, 0)),
        leading_(field(bits, 16)),
        stride_(field(bits, 32)),
        width_(bits >> 62 == 0 ? chunk_bytes : 256 >> (bits >> 62)) {
    if ((bits >> 49 & 7) != 0) fault("a wgmma descriptor's base offset is not modelled");
  }

  // Chunk 0 or 1 along K of one row.
  [[nodiscard]] std::uint32_t k_major(std::uint32_t row, std::uint32_t chunk) const {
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

// Without a branch, so that it vectorises. The multiply moves the exponent's bias, and normalises subnormals.
inline float widen_float16(std::uint32_t bits) {
  const std::uint32_t magnitude = (bits & 0x7fff) << 13;
  const auto finite = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F);
  const std::uint32_t special = (bits & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
  return std::bit_cast<float>(finite | special | (bits & 0x8000) << 16);
}

template <class Bits, class Convert>
[[gnu::always_inline]] inline void convert_all(std::span<const std::byte> from, float* to, Convert convert) {
  for (std::size_t i = 0; i < from.size() / sizeof(Bits); ++i) {
    Bits bits;
    std::memcpy(&bits, &from[i * sizeof bits], sizeof bits);
    to[i] = convert(bits);
  }
}

TILEMUL_WIDEST_VECTORS void widen(Element input, std::span<const std::byte> from, float* to) {
  if (input == Element::int8) {
    convert_all<std::int8_t>(from, to, [](std::int8_t value) { return static_cast<float>(value); });
  } else if (input == Element::float16) {
    convert_all<std::uint16_t>(from, to, [](std::uint32_t bits) { return widen_float16(bits); });
  } else if (input == Element::bfloat16) {
    convert_all<std::uint16_t>(from, to, [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16); });
  } else {
    convert_all<std::uint32_t>(from, to,
                               [](std::uint32_t bits) { return std::bit_cast<float>(bits >> 13 << 13); });
  }
}

// Some rows of an operand as floats, in the order that they had in shared memory.
struct Operand {
  // read(row, address) gives a chunk whose first row is `row`.
  template <class Read>
  Operand(Element input, Descriptor descriptor, bool mn_major, int first_row, int rows, const Read& read)
      : depth(depth_bytes / device::size_of(input)),
        row_step(mn_major ? 1 : depth),
        k_step(mn_major ? rows : 1) {
    std::array<std::byte, std::size_t{max_columns} * depth_bytes> packed;
    std::size_t filled = 0;
    const auto append = [&](int row, std::uint32_t address) {
      std::memcpy(&packed[filled], read(row, address), chunk_bytes);
      filled += chunk_bytes;
    };
    if (mn_major) {
      for (int k = 0; k < depth; ++k) {
        for (int row = first_row; row < first_row + rows; row += 8) append(row, descriptor.mn_major(row, k));
      }
    } else {
      for (int row = first_row; row < first_row + rows; ++row) {
        append(row, descriptor.k_major(row, 0));
        append(row, descriptor.k_major(row, 1));
      }
    }
    widen(input, {packed.data(), filled}, values.data());
  }

  [[nodiscard]] float at(std::size_t row, std::size_t k) const { return values[row * row_step + k * k_step]; }

  int depth;
  int row_step;
  int k_step;
  alignas(64) std::array<float, std::size_t{max_columns} * depth_bytes> values;
};

// A vector is one column of the warp's rows, so the wide operand never needs transposing.
TILEMUL_WIDEST_VECTORS void add_products(const Operand& left, const Operand& right, bool integer,
                                         std::span<SumColumn> sums) {
  using Floats [[gnu::vector_size(sizeof(SumColumn))]] = float;
  using Integers [[gnu::vector_size(sizeof(SumColumn))]] = std::int32_t;
  using Words [[gnu::vector_size(sizeof(SumColumn))]] = std::uint32_t;
  constexpr int together = 4;  // Independent chains, to hide the latency of an add.

  Floats left_columns[depth_bytes];
  for (int k = 0; k < left.depth; ++k) {
    for (int row = 0; row < warp_rows; ++row) left_columns[k][row] = left.at(row, k);
  }
  for (std::size_t column = 0; column < sums.size(); column += together) {
    Floats totals[together] = {};
    for (int k = 0; k < left.depth; ++k) {
      for (int i = 0; i < together; ++i) totals[i] += left_columns[k] * right.at(column + i, k);
    }
    for (int i = 0; i < together; ++i) {
      Words sum;
      std::memcpy(&sum, &sums[column + i], sizeof sum);
      if (integer) {
        sum += reinterpret_cast<Words>(__builtin_convertvector(totals[i], Integers));
      } else {
        sum = reinterpret_cast<Words>(reinterpret_cast<Floats>(sum) + totals[i]);
      }
      std::memcpy(&sums[column + i], &sum, sizeof sum);
    }
  }
}

}  // namespace

void check_shape(const MmaShape& shape) {
  const int step = shape.input == Element::int8 && shape.columns > 32 ? 16 : 8;
  if (shape.input == Element::int32 || shape.columns < 8 || shape.columns > max_columns ||
      shape.columns % step != 0) {
    fault("there is no wgmma of ", shape.columns, " columns for this type");
  }
  if ((shape.left_mn_major || shape.right_mn_major) && device::size_of(shape.input) != 2) {
    fault("only a 16-bit wgmma operand can be MN-major");
  }
}

void multiply(const Mma& mma, int quarter, const SharedMemory& shared, SharedMemory::Time issued,
              std::span<SumColumn> sums) {
  const MmaShape& shape = mma.shape;
  // A short left tile has as few as eight rows, and the rest may be anything. A race on a later row that
  // matters shows as NaN in the result.
  const Operand left(shape.input, Descriptor(mma.left), shape.left_mn_major, quarter * warp_rows, warp_rows,
                     [&](int row, std::uint32_t address) {
                       return shared.read_late(address, row < atom_rows ? issued : SharedMemory::any_time,
                                               "a wgmma's left operand");
                     });
  const Operand right(shape.input, Descriptor(mma.right), shape.right_mn_major, 0, shape.columns,
                      [&](int, std::uint32_t address) {
                        return shared.read_late(address, issued, "a wgmma's right operand");
                      });
  if (!mma.accumulate) std::memset(sums.data(), 0, sums.size_bytes());
  add_products(left, right, shape.input == Element::int8, sums);
}

}  // namespace tilemul::simulator
