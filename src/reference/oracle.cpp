// Every operand is first expanded to dense doubles. Sums of int8 products stay below 2^53, so they are exact.
#include "reference/oracle.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "reference/encoding.hpp"
#include "reference/host_array.hpp"

namespace tilemul::reference {
namespace {

// float64's is doubled, because there the oracle rounds as often as a back end does.
double roundoff_of(DType input) { return input == DType::float64 ? 0x1p-52 : 0x1p-24; }

// The error allowed in a sum, as a share of the sum of its terms' magnitudes.
double sum_tolerance(const Call& call, std::int64_t k, Inputs inputs) {
  const DType dtype = call.a.dtype;
  if (is_integer(dtype)) return 0;
  const bool half_partials = call.options.reduction == Reduction::reduced_precision && size_bytes(dtype) == 2;
  const double partials = half_partials ? 0x1p-8 : 0;
  if (inputs == Inputs::exact) return partials;
  const auto terms = static_cast<double>(k);
  const double growth = inputs == Inputs::zero_mean ? std::min(terms, 2 * std::sqrt(terms)) : terms;
  // Two factors, each rounded to nearest at 11 bits.
  const double tf32 = dtype == DType::float32 && call.options.tf32 == true ? 0x1p-10 + 0x1p-22 : 0;
  return (growth + 8) * roundoff_of(dtype) + tf32 + partials;
}

double number_in(const Scalar& scalar) {
  const View* array = std::get_if<View>(&scalar);
  return array != nullptr ? values_of(*array).at(0) : std::get<double>(scalar);
}

Axes joined(Axes leading, std::initializer_list<std::int64_t> trailing) {
  for (const std::int64_t value : trailing) leading.push_back(value);
  return leading;
}

// a @ b, before any epilogue.
struct Product {
  Axes shape;
  std::size_t columns = 0;
  std::vector<double> sums;
  std::vector<double> errors;
};

// A vector on the left is one row, and on the right one column.
View as_row(const View& v) { return {v.data, v.dtype, {1, v.shape[0]}, {0, v.strides[0]}, v.device}; }

Axes batch_shape(const Axes& a, const Axes& b) {
  Axes batch;
  for (int from_end = std::max(a.size(), b.size()); from_end > 2; --from_end) {
    const std::int64_t of_a = from_end <= a.size() ? a[a.size() - from_end] : 1;
    const std::int64_t of_b = from_end <= b.size() ? b[b.size() - from_end] : 1;
    batch.push_back(of_a == 1 ? of_b : of_a);
  }
  return batch;
}

// Adds a row of a, times b, to a row of sums. Four terms at a time, to spare loads and stores.
void accumulate_row(const double* a, const double* b, std::int64_t k, std::int64_t n, double* sums) {
  for (; k >= 4; k -= 4, a += 4, b += 4 * n) {
    const std::array left{a[0], a[1], a[2], a[3]};
    for (std::int64_t j = 0; j < n; ++j) {
      sums[j] += left[0] * b[j] + left[1] * b[n + j] + left[2] * b[2 * n + j] + left[3] * b[3 * n + j];
    }
  }
  for (; k > 0; --k, ++a, b += n) {
    for (std::int64_t j = 0; j < n; ++j) sums[j] += *a * b[j];
  }
}

Product multiply(const Call& call, Inputs inputs) {
  const bool a_is_vector = call.a.shape.size() == 1;
  const bool b_is_vector = call.b.shape.size() == 1;
  const View a = a_is_vector ? as_row(call.a) : call.a;
  const View b = b_is_vector ? as_row(call.b).transposed() : call.b;
  const Axes batch = batch_shape(a.shape, b.shape);
  const std::int64_t m = a.shape[a.shape.size() - 2];
  const std::int64_t k = a.shape[a.shape.size() - 1];
  const std::int64_t n = b.shape[b.shape.size() - 1];
  std::vector<double> left = values_of(broadcast(a, joined(batch, {m, k})));
  std::vector<double> right = values_of(broadcast(b, joined(batch, {k, n})));

  Product product{batch, static_cast<std::size_t>(n), {}, {}};
  if (!a_is_vector) product.shape.push_back(m);
  if (!b_is_vector) product.shape.push_back(n);
  const auto left_times_right = [&] {
    std::vector<double> sums(static_cast<std::size_t>(element_count(product.shape)));
    for (std::int64_t row = 0; row < element_count(batch) * m; ++row) {
      accumulate_row(left.data() + row * k, right.data() + row / m * k * n, k, n, sums.data() + row * n);
    }
    return sums;
  };
  product.sums = left_times_right();
  const double tolerance = sum_tolerance(call, k, inputs);
  for (double& value : left) value = tolerance * std::abs(value);
  for (double& value : right) value = std::abs(value);
  product.errors = tolerance == 0 ? std::vector<double>(product.sums.size()) : left_times_right();
  return product;
}

std::vector<double> addend_values(const std::optional<View>& addend, const Product& product) {
  return addend ? values_of(broadcast(*addend, product.shape)) : std::vector<double>(product.sums.size());
}

// The terms reach 2^61, which a double would round. Past 2^53 the result clamps, whatever its low bits.
Bounded integer_result(const FloatEpilogue& scalars, double sum, double c, double bias, DType out_dtype) {
  const auto whole = [](double value) { return static_cast<std::int64_t>(value); };
  std::int64_t value = whole(scalars.alpha) * whole(sum) + whole(scalars.beta) * whole(c) + whole(bias);
  if (scalars.activation == Activation::relu) value = std::max<std::int64_t>(value, 0);
  return {round_to(out_dtype, static_cast<double>(value) * scalars.out_scale), 0};
}

}  // namespace

std::vector<Bounded> evaluate(const Call& call, DType out_dtype, Inputs inputs) {
  const Options& options = call.options;
  const FloatEpilogue epilogue{.roundoff = roundoff_of(call.a.dtype),
                               .alpha = number_in(options.alpha),
                               .beta = options.c ? options.beta.value_or(1) : 0,
                               .out_scale = number_in(options.out_scale),
                               .activation = options.activation};
  const Product product = multiply(call, inputs);
  const std::vector<double> c = addend_values(epilogue.beta != 0 ? options.c : std::nullopt, product);
  const std::vector<double> bias = addend_values(options.bias, product);
  const auto combined = [&](std::size_t at) {
    return epilogue.combine({product.sums[at], product.errors[at]}, c[at], bias[at]);
  };

  const bool gated = is_gated(options.activation);
  std::vector<Bounded> result(product.sums.size() / (gated ? 2 : 1));
  for (std::size_t at = 0; at < result.size(); ++at) {
    if (is_integer(out_dtype)) {
      result[at] = integer_result(epilogue, product.sums[at], c[at], bias[at], out_dtype);
    } else if (!gated) {
      result[at] = epilogue.finish(combined(at), {});
    } else if (options.gate_layout == GateLayout::interleaved) {
      result[at] = epilogue.finish(combined(2 * at), combined(2 * at + 1));
    } else {
      const std::size_t half = product.columns / 2;
      const std::size_t gate = at / half * product.columns + at % half;
      result[at] = epilogue.finish(combined(gate), combined(gate + half));
    }
  }
  return result;
}

Admissible admissible(const Bounded& expected, DType out_dtype) {
  if (std::isinf(expected.error)) return {-expected.error, expected.error, true};
  const double lowest = round_to(out_dtype, expected.value - expected.error);
  const double highest = expected.error == 0 ? lowest : round_to(out_dtype, expected.value + expected.error);
  return {lowest, highest, std::isnan(expected.value)};
}

}  // namespace tilemul::reference
