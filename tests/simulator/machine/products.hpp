// The tensor cores' arithmetic, for one warp's 16 rows, wherever its operands came from.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "twin/instructions.hpp"

// The simulator spends most of its time in the functions that are marked so.
#if defined(__x86_64__)
#define TILEMUL_WIDEST_VECTORS [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define TILEMUL_WIDEST_VECTORS
#endif

namespace tilemul::simulator {

inline constexpr int warp_rows = 16;

// One register of each lane.
using LaneWords = std::array<std::uint32_t, device::warp_threads>;

// The bits of one column of a warp's accumulators: floats, or integers for int8.
using SumColumn = std::array<std::uint32_t, warp_rows>;

// Where a lane's accumulator `index` lies.
inline std::uint32_t& sum_of(std::span<SumColumn> sums, std::size_t lane, std::size_t index) {
  return sums[index / 4 * 8 + lane % 4 * 2 + index % 2][lane / 4 + index / 2 % 2 * 8];
}

// An operand's rows, which run along K, as floats.
class Factor {
 public:
  Factor(DType element, std::span<const std::byte> packed, int rows, bool mn_major);

  // Each register holds 16 bytes of eight rows, a word in each lane. They go down the rows first, then along
  // K.
  static Factor from_registers(DType element, std::span<const LaneWords> registers, int rows);

  [[nodiscard]] DType element() const { return element_; }
  [[nodiscard]] int depth() const { return depth_; }
  [[nodiscard]] float at(std::size_t row, std::size_t k) const {
    return values_[row * row_step_ + k * k_step_];
  }

 private:
  DType element_;
  std::vector<float> values_;
  int depth_;
  int row_step_;
  int k_step_;
};

// Where a compressed left operand's values belong.
struct Metadata {
  const LaneWords& words;
  int selector;
};

// Faults unless the tensor cores can multiply these types.
void check_elements(DType left, DType right);

// Each element's products are added in fp32 in the order of K, and their total is added to its accumulator.
// That does not depend on the shape, nor on which operand is which. With `metadata`, the left operand is
// compressed, and invalid metadata spoils its row's accumulators unless the values that it places are zero.
void add_products(const Factor& left, const Factor& right, const Metadata* metadata,
                  std::span<SumColumn> sums);

}  // namespace tilemul::simulator
