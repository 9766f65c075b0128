// One mma.sync. Every lane brings its registers, the warp meets, and every lane takes its accumulators away.
#pragma once

#include <memory>

#include "machine/multiply.hpp"
#include "machine/scaled_multiply.hpp"

namespace tilemul::simulator {

class WarpMultiply {
 public:
  void bring(int lane, const WarpMma& form, const LaneOperands& operands, const std::uint32_t* right);
  void take(int lane, const WarpMma& form, void* sums);

  // Each product is added to its sum by a fused multiply-add, in the order of K.
  void bring(int lane, const double (&left)[2], double right);
  void take(int lane, double (&sums)[4]) const;

  // It is large, and few kernels need it.
  [[nodiscard]] ScaledMultiply& scaled() {
    if (!scaled_) scaled_ = std::make_unique<ScaledMultiply>();
    return *scaled_;
  }

 private:
  std::unique_ptr<ScaledMultiply> scaled_;
  MmaRegisters registers_{};
  std::array<LaneWords, 4> right_{};
  std::array<SumColumn, 8> sums_{};
  bool multiplied_ = false;
  std::array<std::array<double, 3>, device::warp_threads> doubles_{};  // Both left ones, then the right one.
};

}  // namespace tilemul::simulator
