// Views with no memory behind them.
#pragma once

#include "support.hpp"

namespace tilemul::test {

inline MutableView dense(int region, const Axes& shape, DType dtype = DType::float32) {
  return {address(region), dtype, shape, Device::cpu()};
}

inline MutableView strided(int region, const Axes& shape, const Axes& strides, std::int64_t offset = 0) {
  return {address(region, offset * 4), DType::float32, shape, strides, Device::cpu()};
}

// Its rows start at multiples of 16 bytes.
inline MutableView padded(int region, const Axes& shape, DType dtype = DType::uint8) {
  Axes stored = shape;
  stored[shape.size() - 1] = (shape[shape.size() - 1] + 15) / 16 * 16;
  return {address(region), dtype, shape, contiguous_strides(stored), Device::cpu()};
}

// A valid call, of which a test changes one part.
struct Call {
  explicit Call(const Axes& a_shape = {2, 3}, const Axes& b_shape = {3, 4}, DType dtype = DType::float32)
      : a(dense(0, a_shape, dtype)),
        b(dense(1, b_shape, dtype)),
        out(dense(2, result_shape(a_shape, b_shape), dtype)) {}

  Description operator()(const Options& options = {}) const { return describe(a, b, out, options); }

  MutableView a;
  MutableView b;
  MutableView out;
};

}  // namespace tilemul::test
