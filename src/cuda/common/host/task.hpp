// A request as the kernels see it: how each array is reached, and how much of the problem one launch covers.
// None of it depends on the choice of tile.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/backend.hpp"
#include "cuda/common/host/arrays.hpp"
#include "cuda/common/host/epilogue_code.hpp"
#include "cuda/driver/hardware.hpp"

namespace tilemul::cuda {

// What is done to an input before the multiply.
enum class Preparation : std::uint8_t {
  none,
  repack,  // Its elements are copied, K-major and aligned.
  expand,  // The same, but they are first worked out from its format.
};

// `a` or `b`.
struct Input {
  Array array;                // As stored. A gated b's strides walk the gates, whatever its format.
  std::size_t axis = m_axis;  // The one that it shares with the result.
  int halves = 1;             // 2 for the gates and the ups of `b`.
  Preparation preparation = Preparation::none;
  std::array<bool, 2> differs_by_batch{};  // Outer and inner: whether its copy does.
  bool gathers_rows = false;               // Those of b lie along a ragged K.
  bool skips_blocks = false;               // Its scales are compact.
  bool gathers_depth = false;              // It is repacked in the order of the other input's columns.

  // The rest describes what the multiply loads, after any preparation.
  DType element{};
  std::int64_t depth = 0;  // Elements along K: bytes of K-major codes, or kept values.
  bool mn_major = false;
  device::Decoding decoding{};
  std::optional<Array> positions{};         // If it is sparse.
  std::optional<ScaleArray> depth_scale{};  // Applied in the mainloop.
  std::optional<ScaleArray> zeros{};
  std::optional<ScaleArray> row_scale{};   // Of MN-major codes. Otherwise it is the line_scale.
  std::optional<ScaleArray> line_scale{};  // Applied in the epilogue.

  [[nodiscard]] bool is_prepared() const { return preparation != Preparation::none; }
  [[nodiscard]] bool is_decoded() const { return decoding.code != no_dtype; }
  // Only the tensor cores' left operand can be decoded or sparse.
  [[nodiscard]] bool must_be_left() const { return is_decoded() || positions.has_value(); }

  bool operator==(const Input&) const = default;
};

// One of the epilogue's inputs or outputs.
struct EpilogueOperand {
  int slot = 0;
  Array array;
  std::int64_t table_rows = 0;
  std::int64_t table_columns = 0;

  // The rest is for one of the result's shape.
  bool m_major = false;
  // Its lines are aligned, and if it is written whole units, so that TMA or a vector instruction takes them.
  bool is_aligned = false;
  bool is_interleaved = false;  // It is aligned, with both halves in one line of twice the length.

  [[nodiscard]] bool is_matrix() const { return array.strides[m_axis] != 0 && array.strides[n_axis] != 0; }

  bool operator==(const EpilogueOperand&) const = default;
};

// Only the keywords compute in integers.
[[nodiscard]] inline bool has_integer_result(const Problem& problem) {
  return !problem.epilogue && is_integer(problem.out.dtype);
}

struct Task {
  Hardware hardware;
  int sms = 0;              // That we may use.
  bool is_in_list = false;  // It shares a launch with other problems.
  bool may_split = false;
  int least_splits = 1;  // More than 1 where an int32 sum over the whole of K could overflow.
  // How much of K the tensor cores sum before the result is added in float32. 0 means all of it.
  int promotion_depth = 0;
  bool is_true_float32 = false;  // It may not be rounded to tf32, so the tensor cores are of no use.

  ResultAxes extents{};
  ResultAxes panel{};  // The extents of one launch. Usually the whole problem.
  std::int64_t k = 0;
  std::optional<Grouping::Form> grouping{};  // The groups are the inner batches.
  bool has_padded_groups = false;
  GateLayout gate_layout = GateLayout::halves;

  Input a;
  Input b;
  // An array's access pattern is `strided` here, or `per_row` if it is the same all along a row.
  device::EpilogueConfig epilogue{};
  EpilogueCode code;
  std::vector<EpilogueOperand> arrays;  // In the kernels' order: the inputs, and then the outputs.
  bool has_invariant_spans = false;     // A row's reduction must have the same bits in every kernel.

  [[nodiscard]] std::span<const device::EpilogueInput> inputs() const {
    return {epilogue.inputs, static_cast<std::size_t>(epilogue.input_count)};
  }
  [[nodiscard]] std::span<const device::EpilogueOutput> results() const {
    return {epilogue.results, static_cast<std::size_t>(epilogue.result_count)};
  }

  // Of the operands that the tensor cores multiply.
  [[nodiscard]] DType input_element() const { return a.is_decoded() ? b.element : a.element; }
  [[nodiscard]] int input_bits() const { return bits_in(input_element()); }
  [[nodiscard]] int bytes_of_k(int elements) const { return elements * input_bits() / 8; }
  [[nodiscard]] int k_of_bytes(int bytes) const { return bytes * 8 / input_bits(); }
  [[nodiscard]] bool limits_sms() const { return sms < hardware.sm_count; }

  [[nodiscard]] bool has_ragged_k() const { return grouping == Grouping::Form::ragged_k; }
  [[nodiscard]] bool has_strips() const { return grouping && !has_ragged_k(); }
  // Where there are strips.
  [[nodiscard]] std::size_t ragged_axis() const {
    return grouping == Grouping::Form::ragged_n ? n_axis : m_axis;
  }
  [[nodiscard]] bool is_ragged(std::size_t axis) const { return has_strips() && axis == ragged_axis(); }

  bool operator==(const Task&) const = default;
};

// Why no kernel can serve the request on this hardware, if that is so.
[[nodiscard]] std::optional<std::string> refusal_of(const Request& request, const Hardware& hardware);

// A type of code that a family's mainloop decodes.
struct DecodeRule {
  DType code;
  CodeLayout layout;

  bool operator==(const DecodeRule&) const = default;
};

// What a family's mainloop takes as it is stored. Every other operand is first repacked or expanded.
struct LoweringRules {
  // Whether it can load the array, with lines that run along `inner`.
  bool (*can_load)(const Array& array, Axis inner, Axis outer);
  int mn_major_bits;                    // The size of element that it also takes MN-major.
  std::span<const DecodeRule> decodes;  // To meet a 16-bit operand.
  bool decodes_to_eight_bits = false;   // Whether it also has common/device/eight_bit_decoder.cuh.
  bool decodes_mn_major = false;        // And common/device/mn_major_decoder.cuh.
  bool multiplies_float4 = false;       // Whether its tensor cores take two Packed operands as they are.
  bool has_sparse_float8;
  // The K of one instruction, within which no scale may change.
  int decoded_mma_k;
  int eight_bit_mma_k;
  int sparse_mma_k;
  // How many bytes of K the tensor cores may sum in FP8's short accumulator.
  int promotion_bytes;
};

// For a request that refusal_of() accepts.
[[nodiscard]] Task make_task(const Request& request, const Hardware& hardware, const LoweringRules& rules);

}  // namespace tilemul::cuda
