// A mixture of experts as plain loops in float64. With one expert, it is a feed-forward layer.
#pragma once

#include <vector>

#include "conformance/harness/noisy.hpp"
#include "tilemul/options.hpp"

namespace tilemul::conformance {

// Arrays are dense and row-major.
struct MoeReference {
  using Values = std::vector<double>;
  using Result = std::vector<Noisy>;

  struct Weights {
    Values values;
    Values bias;                         // Zeros if there is none.
    double roundoff = 0;                 // Of decoding them, or of tf32.
    std::optional<DType> input_dtype{};  // Set under quantize_input.
  };

  // The results are yet to be rounded. The pre-activation has no rows for skipped ids.
  struct Forward {
    Result out;
    Result pre_activation;
  };
  struct Backward {
    Result x, gate_up, down, weights, gate_up_bias, down_bias;
  };

  [[nodiscard]] Forward forward() const;
  [[nodiscard]] Backward backward(const Values& out_gradient, const Values& pre_activation) const;

  std::size_t top_k;
  std::size_t columns;
  std::size_t width;
  DType dtype;
  Activation activation;
  GateLayout gate_layout;
  Values x;
  Values ids;
  Values weights;
  Weights gate_up;
  Weights down;
  bool is_in_fp8 = false;  // The backward pass rounds its inputs too. The weights are rounded already.
};

}  // namespace tilemul::conformance
