// The numbers are fitted to times on an H200.
#include "layers/requantized_weights.hpp"

#include "core/arithmetic.hpp"
#include "layers/quantized_input.hpp"

namespace tilemul::layers {
namespace {

// A pass over the weights is repaid by rows, one over the input by columns, and their launches by both.
// Experts share one pass over the input.
bool repays_passes(const Axes& shape, std::int64_t rows) {
  constexpr std::int64_t rows_for_pass = 512;
  constexpr std::int64_t columns_for_pass = 1024;
  constexpr std::int64_t results_for_launches = 1 << 21;
  if (rows < 2 * rows_for_pass) return false;
  return shape.size() > 2 ||
         shape[0] - columns_for_pass >= divide_up(results_for_launches, rows - rows_for_pass);
}

}  // namespace

bool requantizing_pays(const Builder& builder, std::initializer_list<Operand> weights, std::int64_t rows,
                       Reduction reduction) {
  constexpr double most_bytes = 1 << 30;
  double bytes = 0;
  for (const Operand& each : weights) {
    const Axes shape = each.shape();
    if (!may_round_on_gpu(builder, each, reduction) || shape.size() > 3 || !repays_passes(shape, rows))
      return false;
    double elements = 1;
    for (const std::int64_t extent : shape) elements *= static_cast<double>(extent);
    if (elements == 0) return false;
    bytes += elements;
  }
  return bytes <= most_bytes;
}

Scaled requantized(Builder& builder, const Operand& weights) {
  const auto& packed = std::get<Packed>(weights);
  const Block block{1, whole_axis};
  const Axes shape = weights.shape();
  const Scaled result{builder.buffer(DType::float8_e4m3fn, shape), scale_buffer(builder, shape, block),
                      block};
  const auto data_of = [](const std::optional<View>& view) { return view ? view->data : nullptr; };
  builder.add(builder.backend().requantize(packed, result, builder.settings()),
              {packed.codes.data, packed.scale.data, data_of(packed.zeros), data_of(packed.row_scale),
               result.data.data, result.scale.data});
  return result;
}

}  // namespace tilemul::layers
