// Linear layers of any small shape, cut from one set of arrays, whose results are known in closed form. That
// keeps a call cheap enough to make a hundred thousand.
#pragma once

#include <gtest/gtest.h>

#include "conformance/harness/device_array.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul::test {

struct Shape {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
};

enum class Manner : std::uint8_t {
  plain,
  unaligned,  // A GPU repacks x, and so takes scratch.
  listed,     // Its rows are two entries of matmul_many().
};

class Layers {
 public:
  static constexpr Shape largest{128, 96, 320};

  // Sets with different salts have different results.
  Layers(Device device, int salt);

  void multiply(Shape shape, Manner manner, Stream stream = {}, double alpha = 1) const;

  // Waits for the stream, and judges the last result.
  [[nodiscard]] testing::AssertionResult holds(Shape shape, Stream stream = {}, double alpha = 1) const;

 private:
  int salt_;
  conformance::DeviceArray x_;
  conformance::DeviceArray w_;
  conformance::DeviceArray out_;
};

}  // namespace tilemul::test
