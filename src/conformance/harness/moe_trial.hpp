// One mixture of experts on one target: its arrays, and its results against the float64 loops.
#pragma once

#include <deque>

#include "conformance/harness/moe_reference.hpp"
#include "conformance/harness/trial.hpp"
#include "tilemul/moe.hpp"

namespace tilemul::conformance {

// Which gradients a case asks for, as bits, in the order of MoeGradients.
enum Wanted : std::uint8_t {
  of_x = 1,
  of_gate_up = 2,
  of_down = 4,
  of_weights = 8,
  of_gate_up_bias = 16,
  of_down_bias = 32,
  of_all = 63
};

enum class Ids : std::uint8_t {
  uneven,  // With repeats, an empty expert, and a tenth of them -1.
  last_expert,
  skipped,
};

struct MoeCase {
  std::string name;
  std::int64_t tokens = 37;
  std::int64_t top_k = 3;
  std::int64_t experts = 5;
  std::int64_t columns = 72;
  std::int64_t width = 40;
  Ids ids = Ids::uneven;
  DType dtype = DType::bfloat16;
  DType id_dtype = DType::int32;
  DType other_dtype = DType::float32;  // Of the routing weights, the biases, and the gradient of x.
  reference::Format format{};
  bool is_transposed = false;    // How dense or scaled weights are stored.
  reference::Storage storage{};  // Of every other array.
  Activation activation = Activation::swiglu;
  GateLayout gate_layout = GateLayout::halves;
  bool has_biases = false;
  bool quantize_input = false;
  Reduction reduction = Reduction::deterministic;
  int wanted = 0;  // With any, the forward pass keeps its pre-activation.
  int max_sms = 0;
};

class MoeTrial {
 public:
  MoeTrial(Target target, const MoeCase& spec);

  // Runs both passes, and throws a Violation unless every result is right. Returns the largest error, as a
  // share of its tolerance.
  [[nodiscard]] double check() const;

  // The forward pass for a range of the tokens, with these ids if they are given.
  void run(const MutableView& out, std::int64_t first, const std::optional<View>& ids = {},
           const std::optional<MutableView>& pre_activation = {}, Stream stream = {}) const;

  [[nodiscard]] DeviceArray make_out(std::int64_t tokens) const;
  [[nodiscard]] const MoeReference& reference() const { return reference_; }
  [[nodiscard]] const View& ids() const { return ids_.value(); }
  [[nodiscard]] const View& weights() const { return weights_.value(); }

  // Elements past the expected ones may hold anything.
  double judge(const char* subject, const DeviceArray& array, const MoeReference::Result& expected) const;

 private:
  View place(const reference::Array& array);
  View draw(DType dtype, const Axes& shape, std::vector<double>& values);
  Operand make_weights(std::int64_t rows, std::int64_t columns, MoeReference::Weights& weights,
                       std::optional<View>& bias);
  [[nodiscard]] std::vector<config::Change> settings() const;
  [[nodiscard]] double check_backward(const DeviceArray& pre_activation) const;

  Target target_;
  MoeCase spec_;
  std::deque<DeviceArray> arrays_;
  MoeReference reference_;
  MoeOptions options_;
  std::vector<double> out_gradient_values_;
  std::optional<View> x_, ids_, weights_, out_gradient_;
  std::optional<Operand> gate_up_, down_;
};

}  // namespace tilemul::conformance
