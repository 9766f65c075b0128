// quantize() runs on the CPU here. tests/formats holds it to its definition, and every device to its bits.
#include "conformance/harness/quantized.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "reference/encoding.hpp"
#include "reference/expand.hpp"
#include "tilemul/convert.hpp"

namespace tilemul::conformance {
namespace {

using reference::Admissible;
using reference::Bounded;
using reference::HostArray;

struct Quantized {
  std::vector<double> data;
  std::vector<double> scales;
};

// Only `highest` is NaN where a value has no bound.
Admissible between(double lowest, double highest) {
  return {lowest, std::isnan(highest) ? std::numeric_limits<double>::infinity() : highest,
          std::isnan(highest)};
}

}  // namespace

QuantizedBounds quantized_bounds(const ResultForm& form, const Axes& shape,
                                 const std::vector<Bounded>& values, const HostArray& stored) {
  const DType dtype = form.dtype.value();
  const auto quantized = [&](double (*pick)(Bounded)) {
    std::vector<double> picked(values.size());
    std::ranges::transform(values, picked.begin(), pick);
    HostArray data(dtype, shape);
    HostArray scales(form.scale_dtype, stored.shape);
    quantize(HostArray(DType::float32, shape, picked).view(), {form.block, form.power_of_two},
             data.mutable_view(), scales.mutable_view());
    return Quantized{reference::values_of(data.view()), reference::values_of(scales.view())};
  };
  const Quantized least = quantized(
      [](Bounded x) { return x.error == 0 ? x.value : std::max(std::abs(x.value) - x.error, 0x1p-149); });
  const Quantized most = quantized([](Bounded x) { return std::abs(x.value) + x.error; });

  QuantizedBounds bounds;
  // A block of zeros has the scale 1, which is not the limit of the scales of ever smaller blocks.
  const Quantized flushed = quantized([](Bounded x) { return std::abs(x.value) <= x.error ? 0 : x.value; });
  for (const double scale : reference::values_of(stored.view())) {
    const std::size_t i = bounds.scales.size();
    bounds.scales.push_back(scale == 1 && flushed.scales[i] == 1 ? between(1, 1)
                                                                 : between(least.scales[i], most.scales[i]));
  }
  if (std::ranges::all_of(values, [](Bounded x) { return x.error == 0; })) {
    for (const double element : least.data) bounds.data.push_back(between(element, element));
    return bounds;
  }
  const HostArray ones(DType::int8, shape, std::vector<double>(values.size(), 1));
  const std::vector<double> divisors =
      reference::expand(Scaled{ones.view(), stored.view(), form.block}).values;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto element = [&](double value) {
      return reference::round_to(
          dtype,
          reference::round_to(DType::float32, reference::round_to(DType::float32, value) / divisors[i]));
    };
    bounds.data.push_back(
        between(element(values[i].value - values[i].error), element(values[i].value + values[i].error)));
  }
  return bounds;
}

}  // namespace tilemul::conformance
