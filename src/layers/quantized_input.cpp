// The scales lie as scale_array() has them, which is how a GPU multiplies fastest.
#include "layers/quantized_input.hpp"

#include "core/storage.hpp"
#include "core/text.hpp"
#include "tilemul/convert.hpp"

namespace tilemul::layers {
namespace {

bool is_on_cpu(const Operand& weights) { return weights.device().kind == DeviceKind::cpu; }

bool suits_gpu(const Operand& weights) {
  const auto* packed = std::get_if<Packed>(&weights);
  return packed != nullptr && bits_in(traits_of(packed->format).code) == 4 &&
         weights.device().kind == DeviceKind::cuda;
}

// Rounding costs a launch and a pass over the input, and what it saves grows with the product. The numbers
// are fitted to times on an H200.
bool repays_rounding(std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t least_rows = 128;  // With fewer, the weights' decoding limits the multiply.
  constexpr std::int64_t columns_for_pass = 1536;
  constexpr std::int64_t results_for_launch = 3 << 20;
  return rows >= least_rows && columns - columns_for_pass >= divide_up(results_for_launch, rows);
}

}  // namespace

DType input_dtype(const char* subject, const Operand& weights) {
  const auto* packed = std::get_if<Packed>(&weights);
  if (packed != nullptr && has_w4a8_kernels(packed->format) && is_on_cpu(weights)) return DType::int8;
  if (suits_gpu(weights)) return DType::float8_e4m3fn;
  const View* stored = std::get_if<View>(&weights);
  if (const auto* scaled = std::get_if<Scaled>(&weights)) stored = &scaled->data;
  if (const auto* sparse = std::get_if<Sparse>(&weights)) stored = &sparse->values;
  if (stored != nullptr && is_float8(stored->dtype)) return DType::float8_e4m3fn;
  if (stored != nullptr && stored->dtype == DType::int8) return DType::int8;
  fail(ErrorCode::invalid_type, "quantize_input is set, but ", subject,
       stored != nullptr ? concat(" has dtype ", name(stored->dtype)) : " is Packed",
       "; quantise the weights to a Scaled of FP8 or int8, or leave quantize_input out. On the CPU int4 and "
       "mxfp4 go with it too, and on an NVIDIA GPU every format of 4 bits");
}

bool may_round_on_gpu(const Builder& builder, const Operand& weights, Reduction reduction) {
  if (!suits_gpu(weights)) return false;
  const auto& packed = std::get<Packed>(weights);
  return !packed.order && !packed.is_transposed &&
         builder.backend().multiplies_fp8_by_int4(builder.device()) &&
         reduction != Reduction::batch_invariant;
}

bool rounding_pays(const Builder& builder, const Operand& weights, std::int64_t rows, Reduction reduction) {
  const auto* packed = std::get_if<Packed>(&weights);
  if (packed == nullptr) return true;
  if (is_on_cpu(weights)) return has_w4a8_kernels(packed->format) && !packed->order && !packed->is_transposed;
  // MXFP4 takes too long to decode for a GPU to gain, and experts' inputs have scales that change along K.
  return may_round_on_gpu(builder, weights, reduction) && packed->format == PackedFormat::int4 &&
         weights.shape().size() == 2 &&
         (packed->group_size == whole_axis || packed->group_size >= QuantizedInput::run.columns) &&
         repays_rounding(rows, weights.shape()[0]);
}

// Scales that change along K on both sides would cost a GPU all that it gains.
Block input_block(const Operand& weights) {
  return suits_gpu(weights) ? Block{1, whole_axis} : QuantizedInput::run;
}

MutableView scale_buffer(Builder& builder, const Axes& shape, Block block) {
  const ArraySpec spec = scale_array(shape, {.block = block});
  return spec.at(builder.buffer(DType::uint8, {static_cast<std::int64_t>(spec.bytes)}).data,
                 builder.device());
}

QuantizedInput::QuantizedInput(Builder& builder, const char* subject, const Operand& weights,
                               std::int64_t rows, std::int64_t columns)
    : block(input_block(weights)),
      data(builder.buffer(input_dtype(subject, weights), {rows, columns})),
      scale(scale_buffer(builder, {rows, columns}, block)) {}

QuantizedInput QuantizedInput::first_rows(std::int64_t rows) const {
  QuantizedInput part = *this;
  part.data.shape[0] = part.scale.shape[0] = rows;
  return part;
}

}  // namespace tilemul::layers
