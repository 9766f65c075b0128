// Each format has one fast way. Whatever that way cannot take is expanded, a panel at a time, and is then
// dense.
#include "cuda/common/host/lowering.hpp"

#include <algorithm>
#include <numeric>

#include "core/group_axes.hpp"
#include "core/storage.hpp"

namespace tilemul::cuda {
namespace {

constexpr std::int64_t longest_int8_sum = (1 << 17) - 1;

// An operand as the problem gives it.
struct Source {
  const Problem& problem;
  const Layout& layout;
  const Encoding& encoding;
  std::size_t axis;

  [[nodiscard]] bool is_plain() const { return encoding.storage == Storage::plain; }
  [[nodiscard]] bool has_ragged_k() const {
    return problem.grouping && problem.grouping->form == Grouping::Form::ragged_k;
  }
  [[nodiscard]] DecodeRule codes() const {
    if (encoding.storage != Storage::packed) return {layout.dtype, CodeLayout::linear};
    const FormatTraits format = checked_traits_of(encoding.format);
    return {format.code, format.layout};
  }
  // Whether it is a weight that must be widened to meet the other operand.
  [[nodiscard]] bool is_narrower_than(const Source& other) const {
    return encoding.storage == Storage::packed || bits_in(codes().code) < bits_in(other.codes().code);
  }
  [[nodiscard]] std::int64_t block_depth() const {
    if (!encoding.scale) return whole_axis;
    return axis == m_axis ? encoding.block.columns : encoding.block.rows;
  }

  // Whether a scale holds for a whole instruction of this K.
  [[nodiscard]] bool scales_suit(int mma_depth) const {
    return block_depth() == whole_axis || block_depth() % mma_depth == 0;
  }

  // Along a ragged K, the groups' scales differ, but one copy holds all the groups.
  [[nodiscard]] bool differs_along(std::size_t batch_axis) const {
    const auto moves = [&](const std::optional<Layout>& part) {
      return part && array_of(problem, *part).strides[batch_axis] != 0;
    };
    return !has_ragged_k() && (moves(layout) || moves(encoding.scale) || moves(encoding.zeros) ||
                               moves(encoding.row_scale) || moves(encoding.positions));
  }

  // Strides of b over its gates, where the problem has left them over all its columns.
  [[nodiscard]] Array stored(const Layout& part) const {
    Array array = array_along(problem, part, axis);
    if (axis == n_axis && problem.is_paired() && !is_plain()) {
      array.up_offset = array.strides[n_axis] * problem.column_of_b(0, 1);
      array.strides[n_axis] *= problem.n > 1 ? problem.column_of_b(1, 0) : 0;
    }
    return array;
  }

  [[nodiscard]] ScaleArray scales(const Layout& part) const {
    return {.array = array_along(problem, part, axis),
            .axis = axis,
            .block_lines = axis == m_axis ? encoding.block.rows : encoding.block.columns,
            .block_depth = block_depth(),
            .depth_blocks = has_ragged_k() ? problem.grouping->scale_blocks.at(axis - m_axis)
                                           : block_count(problem.k, block_depth())};
  }
};

Input plain_input(const Task& task, const Source& source) {
  const bool is_b = source.axis == n_axis;
  return {
      .array = source.stored(source.layout),
      .axis = source.axis,
      .halves = is_b && source.problem.is_paired() ? 2 : 1,
      .differs_by_batch = {source.differs_along(outer_batch_axis), source.differs_along(inner_batch_axis)},
      .gathers_rows = is_b ? gathers_b(source.problem) : gathers_a(source.problem),
      .skips_blocks = source.has_ragged_k() && source.problem.grouping->skips_blocks.at(is_b ? 1 : 0),
      .element = source.layout.dtype,
      .depth = task.k};
}

bool is_k_major(const LoweringRules& rules, const Task& task, const Input& input, const Array& array,
                std::int64_t depth) {
  // Gathered rows can be any of the array's, however few the result has.
  const std::int64_t stride = array.strides[input.axis];
  const std::int64_t lines = input.gathers_rows ? (stride == 0 ? 1 : 2) : task.extents[input.axis];
  // The loaders multiply an index by the stride in 32 bits.
  if (input.gathers_rows && stride >= (std::int64_t{1} << 32) / device::size_of(array.element)) return false;
  return rules.can_load(array, {depth, array.k_stride}, {lines, stride});
}

// Whether the loaders can take the rows of b through an index. They copy whole units, of one half.
bool can_gather_along_k(const LoweringRules& rules, const Task& task, const Input& input) {
  const Array& array = input.array;
  const int bytes = device::size_of(array.element);
  const std::int64_t columns = task.extents[input.axis];
  return input.halves == 1 && columns * bytes % device::unit_bytes == 0 &&
         array.k_stride < (std::int64_t{1} << 32) / bytes &&
         rules.can_load(array, {columns, array.strides[input.axis]},
                        {array.k_stride == 0 ? 1 : 2, array.k_stride});
}

// A box must start on a whole unit along its lines, and a group starts anywhere. So lines never run along a
// ragged axis, unless its groups are padded.
void choose_major(const LoweringRules& rules, const Task& task, Input& input) {
  if (input.is_prepared()) return;
  // It is TMA that rounds to tf32. Rows that were gathered straight into a stage would be cut short instead.
  const bool needs_rounding = input.gathers_rows && input.element == DType::float32 && !task.is_true_float32;
  const bool gathers_k = input.gathers_rows && task.has_ragged_k();
  if ((!task.has_ragged_k() || task.has_padded_groups) && !gathers_k && !input.gathers_depth &&
      !needs_rounding && is_k_major(rules, task, input, input.array, task.k))
    return;
  input.mn_major =
      bits_in(input.element) == rules.mn_major_bits && !input.gathers_depth && !task.is_ragged(input.axis) &&
      (gathers_k ? can_gather_along_k(rules, task, input)
                 : rules.can_load(input.array, {task.extents[input.axis], input.array.strides[input.axis]},
                                  {task.k, input.array.k_stride}));
  if (!input.mn_major) input.preparation = Preparation::repack;
}

void keep_scale(const Source& source, Input& input) {
  if (!source.encoding.scale) return;
  const bool along_k = source.block_depth() != whole_axis || source.encoding.zeros;
  (along_k ? input.depth_scale : input.line_scale) = source.scales(*source.encoding.scale);
}

void expand(Input& input, DType element) {
  input.preparation = Preparation::expand;
  input.element = element;
}

std::int64_t depth_of_codes(const Task& task, const Source& source) {
  return source.is_plain() ? task.k : code_bytes(source.encoding.format, task.k);
}

bool has_decoder(const LoweringRules& rules, const Task& task, const Source& source, const Input& weight) {
  return std::ranges::count(rules.decodes, source.codes()) > 0 && !task.has_ragged_k() &&
         !task.is_ragged(weight.axis);
}

bool can_decode(const LoweringRules& rules, const Task& task, const Source& source, const Input& weight) {
  const std::int64_t depth = depth_of_codes(task, source);
  // TMA cannot cut a unit short, and a NaN among its spare codes would survive the zeros that they meet.
  const bool spare_nan = is_float8(source.codes().code) && depth != task.k;
  const bool loadable = source.is_plain() || (source.encoding.along_k && !spare_nan &&
                                              is_k_major(rules, task, weight, weight.array, depth));
  return loadable && has_decoder(rules, task, source, weight) && source.scales_suit(rules.decoded_mma_k);
}

// Its decoder holds each weight in the type of `dense`, which must therefore have the range of the scales.
bool can_decode_mn_major(const LoweringRules& rules, const Task& task, const Source& source,
                         const Input& weight, const Input& dense) {
  const Encoding& encoding = source.encoding;
  if (!rules.decodes_mn_major || source.is_plain() || encoding.along_k) return false;
  const bool has_range = dense.element == DType::bfloat16 ||
                         (dense.element == DType::float16 && encoding.scale.value().dtype == DType::float16);
  const Array& codes = weight.array;
  return has_range && !encoding.has_order && weight.halves == 1 && !weight.gathers_rows &&
         has_decoder(rules, task, source, weight) &&
         rules.can_load(codes,
                        {code_bytes(encoding.format, task.extents[weight.axis]), codes.strides[weight.axis]},
                        {task.k, codes.k_stride});
}

// A stored row is an element of K, so all of its scales change along K.
void choose_mn_major_codes(const Source& source, Input& weight) {
  const Encoding& encoding = source.encoding;
  weight.mn_major = true;
  weight.depth_scale = source.scales(encoding.scale.value());
  if (encoding.row_scale) {
    weight.row_scale = source.scales(*encoding.row_scale);
    weight.row_scale->block_lines = whole_axis;
  }
}

void keep_row_scale(const Source& source, Input& input) {
  if (!source.encoding.row_scale) return;
  input.line_scale = {.array = array_along(source.problem, *source.encoding.row_scale, source.axis),
                      .axis = source.axis,
                      .block_lines = 1};
}

void choose_k_major_codes(const Task& task, const Source& source, Input& weight) {
  keep_scale(source, weight);
  keep_row_scale(source, weight);
  weight.depth = depth_of_codes(task, source);
}

// The type that a code becomes, to meet `other`.
DType decoded_type(DType code, DType other) {
  if (!is_float8(other)) return other;
  return code == DType::float4_e2m1fn ? DType::float8_e5m2 : DType::float8_e4m3fn;
}

void choose_weight_only(const LoweringRules& rules, const Task& task, const Source& source, Input& weight,
                        Input& dense) {
  const Encoding& encoding = source.encoding;
  const auto [code, layout] = source.codes();
  dense.gathers_depth = encoding.has_order && encoding.along_k;
  const bool mn_major = can_decode_mn_major(rules, task, source, weight, dense);
  if (mn_major) {
    choose_mn_major_codes(source, weight);
  } else if (can_decode(rules, task, source, weight) && bits_in(dense.element) <= 16) {
    choose_k_major_codes(task, source, weight);
  } else {
    // tf32 has float16's precision, and the range that the weights of a wider scale may need.
    if (dense.element == DType::float16 && encoding.scale && encoding.scale->dtype != DType::float16)
      expand(dense, DType::float32);
    expand(weight, dense.element);
    return;
  }

  if (encoding.zeros) weight.zeros = source.scales(*encoding.zeros);
  weight.decoding = {.code = code,
                     .layout = layout,
                     .scaled = weight.depth_scale.has_value(),
                     .has_zeros = weight.zeros.has_value(),
                     .scale = weight.depth_scale ? weight.depth_scale->array.element : DType::float32,
                     .result = decoded_type(code, dense.element),
                     .mn_major = mn_major,
                     .has_row_scale = weight.row_scale.has_value()};
  if (source.is_plain()) choose_major(rules, task, weight);
}

// Whether the weights' format, and both operands' scales, let each run of 128 products be promoted whole.
bool suits_eight_bits(const LoweringRules& rules, const Source& weight, const Source& other) {
  const PackedFormat format = weight.encoding.format;
  const bool is_exact = format == PackedFormat::int4
                            ? weight.scales_suit(rules.promotion_bytes)
                            : format == PackedFormat::mxfp4 && is_float8(other.layout.dtype);
  // An order would scatter the other operand's blocks.
  return rules.decodes_to_eight_bits && is_exact &&
         (weight.encoding.has_order ? other.block_depth() == whole_axis
                                    : other.scales_suit(rules.promotion_bytes));
}

// Otherwise an 8-bit operand meets a Packed as bfloat16, which holds each of its elements exactly. Only a
// scale that changes along K has to be multiplied in.
void widen_eight_bits(const Source& source, Input& input) {
  expand(input, DType::bfloat16);
  if (source.block_depth() == whole_axis) keep_scale(source, input);
}

void choose_mixed(const LoweringRules& rules, const Task& task, const Source& weight_source, Input& weight,
                  const Source& other_source, Input& other) {
  if (bits_in(other.element) == 8) {
    if (suits_eight_bits(rules, weight_source, other_source) &&
        can_decode(rules, task, weight_source, weight)) {
      keep_scale(other_source, other);
    } else {
      widen_eight_bits(other_source, other);
    }
  }
  choose_weight_only(rules, task, weight_source, weight, other);
  choose_major(rules, task, other);
}

// The spare codes of a row's last unit may be anything, so the tensor cores take only whole units. Otherwise
// `a` is widened, which is exact without its row scales, and `b` is a weight like any other.
void choose_float4(const LoweringRules& rules, Task& task, const Source& a, const Source& b) {
  const std::int64_t depth = depth_of_codes(task, a);
  if (rules.multiplies_float4 && 2 * depth == task.k &&
      is_k_major(rules, task, task.a, task.a.array, depth) &&
      is_k_major(rules, task, task.b, task.b.array, depth)) {
    choose_k_major_codes(task, a, task.a);
    choose_k_major_codes(task, b, task.b);
    task.a.element = task.b.element = DType::float4_e2m1fn;
    return;
  }
  expand(task.a, DType::bfloat16);
  keep_row_scale(a, task.a);
  choose_weight_only(rules, task, b, task.b, task.a);
  keep_row_scale(b, task.b);
}

// Returns whether the sparse tensor cores can take it.
bool choose_sparse(const LoweringRules& rules, const Task& task, const Source& source, const Source& other,
                   Input& input) {
  const Array positions = source.stored(*source.encoding.positions);
  const std::int64_t depth = kept_columns(source.layout.dtype, task.k);
  if (task.is_true_float32 || (is_float8(source.layout.dtype) && !rules.has_sparse_float8)) return false;
  if (!source.encoding.along_k || !other.is_plain() || !other.scales_suit(rules.sparse_mma_k) ||
      !is_k_major(rules, task, input, input.array, depth) ||
      !is_k_major(rules, task, input, positions, position_bytes(source.layout.dtype, task.k))) {
    return false;
  }
  input.depth = depth;
  input.positions = positions;
  return true;
}

// Both operands have elements of one size, which the tensor cores multiply as they are.
void choose_alike(const LoweringRules& rules, Task& task, const Source& a, const Source& b) {
  const bool a_dense = a.is_plain() || choose_sparse(rules, task, a, b, task.a);
  const bool b_dense = b.is_plain() || choose_sparse(rules, task, b, a, task.b);
  // Narrowing back to FP8 would turn an infinity into a number.
  const bool widens = !a.scales_suit(rules.eight_bit_mma_k) || !b.scales_suit(rules.eight_bit_mma_k) ||
                      (is_float8(a.layout.dtype) && !(a_dense && b_dense));
  const auto finish = [&](const Source& source, bool loadable, Input& input) {
    if (widens || !loadable) expand(input, widens ? DType::bfloat16 : input.element);
    if (source.scales_suit(rules.eight_bit_mma_k)) keep_scale(source, input);
    if (!input.positions) choose_major(rules, task, input);
  };
  finish(a, a_dense, task.a);
  finish(b, b_dense, task.b);
}

int promotion_depth(const Request& request, const LoweringRules& rules, const Task& task) {
  if (task.a.is_decoded() || task.b.is_decoded()) return task.input_bits() == 8 ? rules.promotion_bytes : 0;
  if (task.input_bits() == 4) return 0;
  const bool scaled = task.a.line_scale || task.b.line_scale;
  bool promotes = is_float8(task.a.element)
                      ? !request.fast_accum
                      : scaled && task.a.element == DType::int8 && task.k > longest_int8_sum;
  std::int64_t depth =
      task.k_of_bytes(rules.promotion_bytes) * (task.a.positions || task.b.positions ? 2 : 1);
  for (const Input* input : {&task.a, &task.b}) {
    if (!input->depth_scale) continue;
    promotes = true;
    depth = std::gcd(depth, input->depth_scale->block_depth);
  }
  return promotes ? static_cast<int>(depth) : 0;
}

}  // namespace

void choose_inputs(const Request& request, const LoweringRules& rules, Task& task) {
  const Problem& problem = request.problem;
  const Source a{problem, problem.a, problem.a_encoding, m_axis};
  const Source b{problem, problem.b, problem.b_encoding, n_axis};
  task.a = plain_input(task, a);
  task.b = plain_input(task, b);
  if (task.k == 0) {
    task.a.element = task.b.element = has_integer_result(problem) ? DType::int8 : DType::bfloat16;
    return;
  }

  if (a.encoding.storage == Storage::packed && b.encoding.storage == Storage::packed) {
    choose_float4(rules, task, a, b);
  } else if (a.is_narrower_than(b)) {
    choose_mixed(rules, task, a, task.a, b, task.b);
  } else if (b.is_narrower_than(a)) {
    choose_mixed(rules, task, b, task.b, a, task.a);
  } else {
    choose_alike(rules, task, a, b);
  }
  task.promotion_depth = promotion_depth(request, rules, task);
}

}  // namespace tilemul::cuda
