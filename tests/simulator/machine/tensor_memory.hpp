// One block's tensor memory. It counts the operations in flight on each column of each 16 lanes, so that one
// which is issued against them is a fault in every order of events that lets it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "machine/products.hpp"

namespace tilemul::simulator {

class TensorMemory {
 public:
  static constexpr std::uint32_t lanes = 128;
  static constexpr std::uint32_t columns = 512;

  // Whole groups of 16 lanes.
  struct Region {
    std::uint32_t first_lane;
    std::uint32_t lane_count;
    std::uint32_t first_column;
    std::uint32_t column_count;
  };

  enum class Use : std::uint8_t { sums, loaded, scales, copied };

  // Of all lanes.
  [[nodiscard]] static Region region_at(std::uint32_t address, std::uint32_t column_count);

  // Returns the address. A block allocates once.
  [[nodiscard]] std::uint32_t allocate(std::uint32_t column_count, int blocks);
  void free(std::uint32_t address, std::uint32_t column_count);
  [[nodiscard]] bool is_allocated() const { return !words_.empty(); }
  void check_blocks(int blocks) const;

  // An operation is in flight from the first call to the second.
  void begin(const Region& region, Use use);
  void finish(const Region& region, Use use);

  [[nodiscard]] std::span<SumColumn> words(std::uint32_t first_lane, std::uint32_t first_column,
                                           std::uint32_t column_count) {
    return std::span(words_).subspan(first_lane / warp_rows * columns + first_column, column_count);
  }
  [[nodiscard]] std::uint32_t& word(std::uint32_t lane, std::uint32_t column) {
    return words(lane, column, 1)[0][lane % warp_rows];
  }

 private:
  using Counts = std::array<std::uint32_t, 4>;  // By Use.

  std::vector<SumColumn> words_;
  std::vector<Counts> in_flight_;
  std::uint32_t first_column_ = 0;
  int blocks_ = 0;
};

}  // namespace tilemul::simulator
