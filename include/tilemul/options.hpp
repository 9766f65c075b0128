// The options of a multiply, whose value is  activation(alpha * a @ b + beta * c + bias) * out_scale,
// computed in fp32 or wider and rounded once, unless an epilogue program takes the place of that formula.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tilemul/epilogue.hpp"
#include "tilemul/view.hpp"

namespace tilemul {

// How sums over K may be formed. docs/reference/numerics.md states what each promises.
enum class Reduction : std::uint8_t { reduced_precision, deterministic, batch_invariant };

// The mode that PyTorch's pair of switches means. (true, false) is an error.
[[nodiscard]] Reduction reduction_from(bool allow_reduced_precision, bool allow_splitk = true);

[[nodiscard]] std::string_view name(Activation activation);
[[nodiscard]] std::string_view name(GateLayout layout);
[[nodiscard]] std::string_view name(Reduction reduction);

// The inverses of name(). An unknown name is an error that offers the nearest one.
[[nodiscard]] Activation parse_activation(std::string_view text);
[[nodiscard]] GateLayout parse_gate_layout(std::string_view text);
[[nodiscard]] Reduction parse_reduction(std::string_view text);

struct Options {
  std::optional<View> bias{};    // Broadcasts against a @ b, as does c.
  std::optional<View> c{};       // May be `out` itself.
  Scalar alpha = 1.0;            // Like out_scale, a number or a floating-point array of one element.
  std::optional<double> beta{};  // 1 where c is given. With 0, c is never read.
  Activation activation = Activation::none;
  GateLayout gate_layout = GateLayout::halves;
  Scalar out_scale = 1.0;
  std::optional<Reduction> reduction{};  // Unset: the `reduction` settings decide.
  std::optional<bool> tf32{};            // Permits rounding float32 inputs to tf32. Unset: the setting.
  // Permits FP8 sums to stay in the tensor cores' short accumulator for all of K. Unset: the setting.
  std::optional<bool> fast_accum{};
  std::string kernel{};                    // Forces a kernel, by the name that explain() prints.
  std::optional<EpilogueCall> epilogue{};  // Excludes everything from `bias` to `out_scale`.
  std::vector<MutableView> results{};  // The arrays that the epilogue stores after `out`, which is its first.
};

// The part of Options that steers the choice of kernel, not the value.
struct PlanOptions {
  std::optional<Reduction> reduction{};
  std::optional<bool> tf32{};
  std::optional<bool> fast_accum{};
  std::string kernel{};

  bool operator==(const PlanOptions&) const = default;
};

}  // namespace tilemul
