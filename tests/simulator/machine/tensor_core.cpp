// The first lane to reach a wgmma queues it, and the others check that theirs is the same.
#include "machine/tensor_core.hpp"

#include <algorithm>
#include <utility>

namespace tilemul::simulator {
namespace {

// NaN as a float, and far from any test's sum as an integer.
constexpr std::uint32_t poison_word = 0x7fdead00;

}  // namespace

void TensorCore::Accumulator::take(int lane, void* lane_registers) {
  registers[lane] = static_cast<std::uint32_t*>(lane_registers);
  for (std::size_t i = 0; i < sums.size() / 2; ++i)
    sum_of(sums, lane, i) = std::exchange(registers[lane][i], poison_word);
}

void TensorCore::Accumulator::give_back() {
  for (int lane = 0; lane < device::warp_threads; ++lane) {
    for (std::size_t i = 0; i < sums.size() / 2; ++i) {
      if (registers[lane][i] != poison_word)
        fault("an accumulator was written while its wgmma was in flight");
      registers[lane][i] = sum_of(sums, lane, i);
    }
  }
}

void TensorCore::Operation::check_left_registers() const {
  for (int lane = 0; lane < device::warp_threads; ++lane) {
    for (std::size_t i = 0; i < registers.left.size(); ++i) {
      if (left_registers[lane][i] != registers.left[i][lane])
        fault("a left operand's register was written while its wgmma was in flight");
    }
  }
}

void TensorCore::enqueue(int lane, const Mma& mma, const void* sums, SharedMemory& shared) {
  check_form(mma);
  const auto chained = std::ranges::find_if(
      queue_, [&](const Operation& earlier) { return earlier.accumulator->registers[lane] == sums; });
  if (chained != queue_.end() && chained->mma.shape.columns != mma.shape.columns) {
    fault("wgmmas of different shapes are in flight on one accumulator");
  }
  auto accumulator = chained != queue_.end() ? chained->accumulator : std::make_shared<Accumulator>();
  accumulator->sums.resize(mma.shape.columns);
  ++accumulator->operations;
  queue_.push_back({mma, std::move(accumulator), committed_[lane], shared.now()});
  for (const std::uint64_t word : {mma.left, mma.right, uint64{mma.accumulate}}) {
    history_ = (history_ ^ word) * 0x100000001b3 + 1;
  }
}

void TensorCore::issue(int lane, const Mma& mma, const LaneOperands& operands, SharedMemory& shared) {
  void* const sums = operands.sums;
  const std::size_t position = issued_[lane]++ - completed_;
  if (position == queue_.size()) enqueue(lane, mma, sums, shared);
  Operation& operation = queue_[position];
  if (operation.accumulator->registers[lane] == nullptr) operation.accumulator->take(lane, sums);
  if (operation.mma != mma || operation.group != committed_[lane] ||
      operation.accumulator->registers[lane] != sums) {
    fault("the lanes of a warp disagree about a wgmma");
  }
  ++operation.lanes;
  operation.registers.positions[lane] = operands.positions;
  if (!mma.left_in_registers) return;
  operation.left_registers[lane] = operands.left;
  for (std::size_t i = 0; i < operation.registers.left.size(); ++i)
    operation.registers.left[i][lane] = operands.left[i];
}

void TensorCore::wait(int lane, int pending, int quarter, const SharedMemory& shared) {
  auto next = queue_.begin();
  for (; next != queue_.end() && next->group + pending < committed_[lane]; ++next) {
    if (next->lanes != device::warp_threads) fault("only ", next->lanes, " lanes of a warp issued a wgmma");
    if (next->mma.left_in_registers) next->check_left_registers();
    multiply(next->mma, next->registers, quarter, shared, next->issued, next->accumulator->sums);
    if (--next->accumulator->operations == 0) next->accumulator->give_back();
    ++completed_;
  }
  queue_.erase(queue_.begin(), next);
}

}  // namespace tilemul::simulator
