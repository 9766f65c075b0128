// Each permission that a back end has adds a term.
#include "reference/tolerance.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "reference/host_array.hpp"

namespace tilemul::reference {
namespace {

constexpr double short_roundoff = 0x1p-13;  // Fourteen bits, truncated.
constexpr std::int64_t promotion_interval = 128;

struct Traits {
  DType dtype;  // uint8 for Packed.
  bool has_scale = false;
  std::int64_t block_along_k = whole_axis;
  bool is_nf4 = false;

  [[nodiscard]] bool is_packed() const { return dtype == DType::uint8; }
};

Traits traits_of(const Operand& operand, Side side) {
  const auto along_k = [&](Block block) { return side == Side::a ? block.columns : block.rows; };
  if (const auto* scaled = std::get_if<Scaled>(&operand))
    return {scaled->data.dtype, true, along_k(scaled->block)};
  if (const auto* sparse = std::get_if<Sparse>(&operand)) {
    return {sparse->values.dtype, sparse->scale.has_value(),
            along_k(sparse->is_transposed ? sparse->block.transposed() : sparse->block)};
  }
  if (const auto* dense = std::get_if<View>(&operand)) return {dense->dtype};
  return {DType::uint8, true, whole_axis, std::get<Packed>(operand).format == PackedFormat::nf4};
}

double roundoff_of(DType dtype) {
  // float64's is doubled, because there the oracle rounds as often as a back end does.
  if (dtype == DType::float64) return 0x1p-52;
  return dtype == DType::bfloat16 ? 0x1p-8 : dtype == DType::float16 ? 0x1p-11 : 0x1p-24;
}

double rounded_twice(double roundoff) { return 2 * roundoff + roundoff * roundoff; }

}  // namespace

Tolerance::Tolerance(const Call& call, Inputs inputs, DeviceKind device) : inputs_(inputs) {
  const Traits a = traits_of(call.a, Side::a);
  const Traits b = traits_of(call.b, Side::b);
  const Options& options = call.options;
  const bool on_gpu = device != DeviceKind::cpu;
  const bool has_scale = a.has_scale || b.has_scale;
  if (a.is_packed() || size_bytes(a.dtype) < size_bytes(b.dtype)) weight_ = Side::a;
  const DType widest = weight_ == Side::a ? b.dtype : a.dtype;

  sums_are_exact_ = inputs == Inputs::exact || (is_integer(widest) && !has_scale);
  roundoff_ = roundoff_of(widest == DType::float64 ? widest : DType::float32);
  if (options.reduction == Reduction::reduced_precision && size_bytes(widest) == 2) in_partials_ = 0x1p-8;
  if (has_scale) in_products_ += 4 * roundoff_;
  if (on_gpu && widest == DType::float32 && options.tf32 == true) in_products_ += rounded_twice(0x1p-11);
  // NF4's values are themselves rounded.
  if (device == DeviceKind::cuda && (a.is_nf4 || b.is_nf4))
    in_products_ += roundoff_of(size_bytes(widest) > 1 ? widest : DType::bfloat16);
  if (size_bytes(widest) > 1) {
    if (has_scale) in_products_ += rounded_twice(roundoff_of(widest));
    if (has_scale && widest == DType::float16) least_weight_ = 0x1p-14;
    return;
  }
  if (a.is_packed() && b.is_packed()) return;  // FP4 times its block's scale is exact in bfloat16.
  if (a.is_packed() || b.is_packed()) {
    // The weight's scale, the weight, and the other element with its scale.
    const bool is_cuda = device == DeviceKind::cuda;
    const double each = roundoff_of(is_cuda ? DType::bfloat16 : DType::float32);
    in_products_ += rounded_twice(each) * (1 + each) + each;
    if (is_cuda && is_float8(widest)) short_run_ = promotion_interval;
    return;
  }
  const auto is_fine = [](const Traits& side) {
    return side.block_along_k != whole_axis && side.block_along_k % 32 != 0;
  };
  if (is_fine(a) || is_fine(b)) in_products_ += rounded_twice(roundoff_of(DType::bfloat16));
  if (on_gpu && is_float8(widest)) {
    const auto is_steady = [k = columns_in(call.a.shape())](const Traits& side) {
      return side.block_along_k == whole_axis || side.block_along_k >= k;
    };
    const bool is_fast = options.fast_accum == true && is_steady(a) && is_steady(b);
    short_run_ = is_fast ? std::numeric_limits<std::int64_t>::max() : promotion_interval;
  }
}

double Tolerance::growth(std::int64_t terms) const {
  const auto count = static_cast<double>(terms);
  return 8 + (inputs_ == Inputs::zero_mean ? std::min(count, 2 * std::sqrt(count)) : count);
}

double Tolerance::share(std::int64_t terms) const {
  if (sums_are_exact_) return in_partials_;
  const double in_short_runs = short_run_ == 0 ? 0 : growth(std::min(terms, short_run_)) * short_roundoff;
  return growth(terms) * roundoff_ + in_short_runs + in_products_ + in_partials_;
}

}  // namespace tilemul::reference
