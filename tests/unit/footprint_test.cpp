// The overlap search, against brute force on small arrays and against reasoning on huge ones.
#include "core/footprint.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include "support.hpp"

namespace tilemul::test {
namespace {

struct Array {
  std::int64_t offset_bytes;
  int element_bytes;
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;  // Extent and stride.

  [[nodiscard]] Footprint footprint() const {
    Footprint result(address(0, offset_bytes), element_bytes);
    for (const auto& [extent, stride] : axes) result.add_axis(extent, stride);
    return result;
  }

  // Sorted, with repeats.
  [[nodiscard]] std::vector<std::int64_t> bytes() const {
    std::vector<std::int64_t> all(static_cast<std::size_t>(element_bytes));
    std::iota(all.begin(), all.end(), offset_bytes);
    for (const auto& [extent, stride] : axes) {
      const std::size_t repeats = all.size() * static_cast<std::size_t>(extent - 1);
      for (std::size_t i = 0; i < repeats; ++i) all.push_back(all[i] + stride * element_bytes);
    }
    std::ranges::sort(all);
    return all;
  }
};

Array random_array(std::mt19937& random) {
  const auto between = [&random](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  const int element_bytes = 1 << between(0, 2);
  Array array{std::int64_t{between(-12, 12)} * element_bytes, element_bytes, {}};
  for (int rank = between(0, 3); rank > 0; --rank) array.axes.emplace_back(between(1, 4), between(-14, 14));
  return array;
}

TEST(Overlap, AgreesWithBruteForce) {
  std::mt19937 random(2);
  int shared = 0;
  int interleaved = 0;
  int folded = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    const Array first = random_array(random);
    const Array second = random_array(random);
    const std::vector<std::int64_t> ours = first.bytes();
    const std::vector<std::int64_t> theirs = second.bytes();
    const bool meet = std::ranges::any_of(
        ours, [&](std::int64_t byte) { return std::ranges::binary_search(theirs, byte); });
    const bool repeats = std::ranges::adjacent_find(ours) != ours.end();
    ASSERT_EQ(overlap(first.footprint(), second.footprint()), meet ? Overlap::yes : Overlap::no) << trial;
    ASSERT_EQ(self_overlap(first.footprint()), repeats ? Overlap::yes : Overlap::no) << trial;
    shared += static_cast<int>(meet);
    interleaved += static_cast<int>(!meet && ours.front() < theirs.back() && theirs.front() < ours.back());
    folded += static_cast<int>(repeats);
  }
  EXPECT_GT(std::min({shared, interleaved, folded}), 1000);
}

TEST(Overlap, SettlesSlicesOfHugeArrays) {
  static constexpr std::int64_t rows = 10'000'000;
  static constexpr std::int64_t width = 4099;
  const auto slice = [](std::int64_t row, std::int64_t row_step, std::int64_t column, std::int64_t columns,
                        std::int64_t column_step) {
    return Array{2 * (row * width + column),
                 2,
                 {{3, 7 * rows * width}, {rows, row_step * width}, {columns, column_step}}}
        .footprint();
  };
  EXPECT_EQ(overlap(slice(0, 1, 0, 2000, 1), slice(0, 1, 2000, 2099, 1)), Overlap::no);
  EXPECT_EQ(overlap(slice(0, 1, 0, 2001, 1), slice(0, 1, 2000, 2099, 1)), Overlap::yes);
  EXPECT_EQ(overlap(slice(0, 1, 0, 2050, 2), slice(0, 1, 1, 2049, 2)), Overlap::no);
  EXPECT_EQ(overlap(slice(0, 2, 0, width, 1), slice(1, 2, 0, width, 1)), Overlap::no);
  EXPECT_EQ(overlap(slice(0, 2, 0, 2000, 1), slice(0, 3, 2000, 2000, 1)), Overlap::no);
  EXPECT_EQ(overlap(slice(0, 2, 0, 2050, 2), slice(0, 3, 1, 2049, 2)), Overlap::no);
  EXPECT_EQ(overlap(slice(rows, -1, 1999, 2000, -1), slice(0, 1, 2000, 2000, 1)), Overlap::no);
}

TEST(Overlap, GivesUpOnAHardInstance) {
  std::mt19937_64 random(3);
  Array tangled{0, 1, {}};
  for (int axis = 0; axis < max_rank; ++axis) tangled.axes.emplace_back(20, (random() >> 14) + 1);
  EXPECT_EQ(self_overlap(tangled.footprint()), Overlap::undecided);
}

}  // namespace
}  // namespace tilemul::test
