// Columns are handed out from the end, so that a kernel which takes its address to be 0 is noticed.
#include "machine/tensor_memory.hpp"

#include <algorithm>
#include <bit>

#include "machine/fault.hpp"

namespace tilemul::simulator {
namespace {

using Use = TensorMemory::Use;

// NaN, as a float and as any of four scales.
constexpr std::uint32_t poison_word = 0xffffffff;

constexpr std::array names{"a multiply's sums", "a load", "a multiply's scales", "a copy"};

// Whether PTX lets `later` be issued while `earlier` is in flight.
bool may_follow(Use earlier, Use later) {
  return (earlier == later && later != Use::copied) || (earlier == Use::copied && later == Use::scales);
}

}  // namespace

TensorMemory::Region TensorMemory::region_at(std::uint32_t address, std::uint32_t column_count) {
  if (address >> 16 != 0) fault("a multiply or a copy starts at lane ", address >> 16, " of tensor memory");
  return {0, lanes, address, column_count};
}

std::uint32_t TensorMemory::allocate(std::uint32_t column_count, int blocks) {
  if (blocks_ != 0) fault("it allocates tensor memory after giving up the right to");
  if (!std::has_single_bit(column_count) || column_count < 32 || column_count > columns)
    fault("tensor memory does not come in ", column_count, " columns");
  blocks_ = blocks;
  SumColumn poison;
  poison.fill(poison_word);
  words_.assign(std::size_t{lanes} / warp_rows * columns, poison);
  in_flight_.assign(words_.size(), {});
  return first_column_ = columns - column_count;
}

void TensorMemory::free(std::uint32_t address, std::uint32_t column_count) {
  if (!is_allocated() || address != first_column_ || column_count != columns - first_column_)
    fault("it frees tensor memory that it has not allocated");
  if (std::ranges::any_of(in_flight_, [](const Counts& counts) { return counts != Counts{}; }))
    fault("it frees tensor memory that is in use");
  words_.clear();
}

void TensorMemory::check_blocks(int blocks) const {
  if (!is_allocated()) fault("tensor memory is not allocated");
  if (blocks != blocks_) fault("a kernel's tcgen05 instructions differ in their cta_group");
}

void TensorMemory::begin(const Region& region, Use use) {
  const auto index = static_cast<std::size_t>(use);
  if (!is_allocated() || region.first_column < first_column_ ||
      region.first_column + region.column_count > columns) {
    fault("the tensor memory of ", names.at(index), " is not allocated, at column ", region.first_column);
  }
  for (std::uint32_t lane = region.first_lane; lane < region.first_lane + region.lane_count;
       lane += warp_rows) {
    for (std::uint32_t column = region.first_column; column < region.first_column + region.column_count;
         ++column) {
      Counts& counts = in_flight_[lane / warp_rows * columns + column];
      for (std::size_t other = 0; other < counts.size(); ++other) {
        if (counts[other] != 0 && !may_follow(static_cast<Use>(other), use)) {
          fault("race in tensor memory, at lane ", lane, " and column ", column, ": ", names.at(index),
                " and ", names.at(other));
        }
      }
      ++counts[index];
    }
  }
}

void TensorMemory::finish(const Region& region, Use use) {
  for (std::uint32_t lane = region.first_lane; lane < region.first_lane + region.lane_count;
       lane += warp_rows) {
    for (std::uint32_t column = region.first_column; column < region.first_column + region.column_count;
         ++column)
      --in_flight_[lane / warp_rows * columns + column][static_cast<std::size_t>(use)];
  }
}

}  // namespace tilemul::simulator
