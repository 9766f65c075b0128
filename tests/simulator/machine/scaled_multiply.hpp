// One block-scaled mma.sync. Every lane brings its registers, the warp meets, and every lane takes its sums.
#pragma once

#include <array>

#include "twin/instructions.hpp"

namespace tilemul::simulator {

class ScaledMultiply {
 public:
  void bring(int lane, const ScaledMma& form, const ScaledOperands& operands);

  // Each block's products are added and scaled in float64, and their total is rounded once.
  void take(int lane, float (&sums)[4]) const;

 private:
  static constexpr int most_depth = 64;
  static constexpr int most_blocks = 4;

  struct Line {
    std::array<float, most_depth> values;
    std::array<double, most_blocks> scales;
  };

  std::array<Line, 16> rows_{};
  std::array<Line, 8> columns_{};
  int depth_ = 0;
  int block_depth_ = 0;
};

}  // namespace tilemul::simulator
