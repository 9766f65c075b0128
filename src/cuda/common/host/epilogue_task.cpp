// From a problem's EpilogueLayouts to the kernels' constants. The keywords come this way too.
#include "cuda/common/host/epilogue_task.hpp"

#include <algorithm>
#include <cstdlib>

#include "epilogue/presets.hpp"

namespace tilemul::cuda {
namespace {

using device::AccessPattern;
using device::Along;

static_assert(device::max_epilogue_inputs == Epilogue::max_arguments);
static_assert(device::max_epilogue_results == Epilogue::max_results);

constexpr std::int64_t longest_table = std::int64_t{1} << 29;

// For an array of the result's shape.
void find_lines(const LoweringRules& rules, const Task& task, bool is_paired, bool is_written,
                EpilogueOperand& operand) {
  Array array = operand.array;
  const Axis m{task.extents[m_axis], array.strides[m_axis]};
  Axis n{task.extents[n_axis], array.strides[n_axis]};
  operand.m_major = m.extent > 1 && (n.extent == 1 || std::abs(m.stride) < std::abs(n.stride));
  const bool interleaves = is_paired && !operand.m_major && n.stride == 2 && array.up_offset == 1;
  if (interleaves) {
    n = {2 * n.extent, 1};
    array.up_offset = 0;
  }
  const Axis inner = operand.m_major ? m : n;
  // A TMA store writes whole 16-byte units, even past the end of a line.
  const bool has_whole_units = inner.extent * device::size_of(array.element) % device::unit_bytes == 0;
  operand.is_aligned = rules.can_load(array, inner, operand.m_major ? n : m) &&
                       !task.is_ragged(operand.m_major ? m_axis : n_axis) && (has_whole_units || !is_written);
  operand.is_interleaved = interleaves && operand.is_aligned;
}

EpilogueOperand operand_of(const Problem& problem, const EpilogueArray& given) {
  return {.slot = given.slot,
          .array = given.layout ? array_of(problem, *given.layout) : Array{},
          .table_rows = given.table_rows,
          .table_columns = given.table_columns};
}

device::InputKind kind_of(EpilogueProgram::Input::Kind kind) {
  using Kind = EpilogueProgram::Input::Kind;
  return kind == Kind::table   ? device::InputKind::table
         : kind == Kind::index ? device::InputKind::index
                               : device::InputKind::values;
}

device::ResultKind kind_of(ResultForm::Kind kind) {
  switch (kind) {
    case ResultForm::Kind::sum:
      return device::ResultKind::sum;
    case ResultForm::Kind::max:
      return device::ResultKind::max;
    case ResultForm::Kind::logsumexp:
      return device::ResultKind::logsumexp;
    case ResultForm::Kind::quantized:
      return device::ResultKind::quantized;
    case ResultForm::Kind::matrix:
      break;
  }
  return device::ResultKind::matrix;
}

void add_inputs(const Problem& problem, const EpilogueLayouts& layouts, const LoweringRules& rules,
                Task& task) {
  device::EpilogueConfig& config = task.epilogue;
  for (const EpilogueArray& given : layouts.inputs) {
    const EpilogueProgram::Input& wanted = layouts.program->inputs[task.arrays.size()];
    EpilogueOperand& operand = task.arrays.emplace_back(operand_of(problem, given));
    device::EpilogueInput& input = config.inputs[config.input_count++];
    input = {.access = AccessPattern::number, .element = config.number};
    if (!given.layout) continue;
    const bool is_row_constant = wanted.kind == EpilogueProgram::Input::Kind::values &&
                                 operand.array.strides[n_axis] == 0 && problem.n > 1;
    input = {.access = is_row_constant ? AccessPattern::per_row : AccessPattern::strided,
             .element = operand.array.element,
             .kind = kind_of(wanted.kind),
             .paired = operand.array.up_offset != 0,
             .index = static_cast<device::uint8>(wanted.index)};
    if (input.kind == device::InputKind::values && operand.is_matrix() && device::size_of(input.element) <= 4)
      find_lines(rules, task, input.paired, false, operand);
  }
}

void add_results(const Problem& problem, const EpilogueLayouts& layouts, const LoweringRules& rules,
                 Task& task) {
  device::EpilogueConfig& config = task.epilogue;
  for (const EpilogueArray& given : layouts.outputs) task.arrays.push_back(operand_of(problem, given));
  for (const EpilogueProgram::Result& wanted : layouts.program->results) {
    const ResultForm& form = wanted.form;
    const std::size_t place = layouts.inputs.size() + wanted.output;
    device::EpilogueOutput& result = config.results[config.result_count++];
    result = {.kind = kind_of(form.kind),
              .element = task.arrays[place].array.element,
              .paired = wanted.pairing.has_value(),
              .reduced = form.axis == -1   ? Along::n
                         : form.axis == -2 ? Along::m
                                           : Along::none,
              .array = static_cast<device::uint8>(place)};
    if (!result.is_reduction()) find_lines(rules, task, result.paired, true, task.arrays[place]);
    if (!result.is_quantized()) continue;
    const auto extent = [](std::int64_t block) {
      return static_cast<int>(block == whole_axis ? INT32_MAX : std::min<std::int64_t>(block, INT32_MAX));
    };
    result.scale = form.scale_dtype;
    result.power_of_two = form.power_of_two;
    result.block_m = extent(form.block.rows);
    result.block_n = extent(form.block.columns);
  }
}

}  // namespace

void lower_epilogue(const Request& request, const LoweringRules& rules, Task& task) {
  const Problem& problem = request.problem;
  const EpilogueLayouts layouts = epilogue_of(problem);
  const auto scale = [](const Input& input) {
    if (!input.line_scale) return device::EpilogueInput{};
    return device::EpilogueInput{.access = AccessPattern::strided,
                                 .element = input.line_scale->array.element,
                                 .paired = input.halves > 1 && input.line_scale->block_lines != whole_axis};
  };
  const bool exact =
      task.a.element == DType::int8 && task.b.element == DType::int8 && task.promotion_depth == 0;
  const DType real = problem.a.dtype == DType::float64 ? DType::float64 : DType::float32;
  task.epilogue = {.sum = exact ? DType::int32 : real,
                   .number = has_integer_result(problem) ? DType::int64 : real,
                   .paired = problem.is_paired(),
                   .gathers = task.a.gathers_rows && task.k > 0,
                   .a_scale = scale(task.a),
                   .b_scale = scale(task.b)};
  task.code = code_of(*layouts.program);
  add_inputs(problem, layouts, rules, task);
  add_results(problem, layouts, rules, task);
  task.epilogue.array_count = static_cast<int>(task.arrays.size());
  task.has_invariant_spans =
      request.reduction == Reduction::batch_invariant && task.epilogue.reduces(Along::n);
}

std::optional<std::string> refusal_of_epilogue(const Problem& problem) {
  const auto is_too_long = [](const EpilogueArray& input) {
    return std::max(input.table_rows, input.table_columns) > longest_table;
  };
  if (!problem.epilogue || std::ranges::none_of(problem.epilogue->inputs, is_too_long)) return std::nullopt;
  return "on a GPU, a table of take() has at most 2^29 rows and 2^29 columns; multiply in parts";
}

std::string_view check_epilogue_tiles(const Task& task, const KernelConfig& config) {
  const int tile_columns = (config.swapped ? config.tile_m : config.tile_n) / task.b.halves;
  if (task.has_invariant_spans && tile_columns % invariant_span != 0)
    return "under reduction=\"batch_invariant\", a row's reduction needs tiles with a multiple of 64 columns";
  if (task.epilogue.quantizes() && (config.splits_k() || task.k == 0))
    return "the finishing kernel does not quantise";
  return {};
}

int result_bytes(const Task& task) {
  int bytes = 0;
  for (const device::EpilogueOutput& result : task.results()) {
    if (!result.is_reduction()) bytes += result.halves() * device::size_of(result.element);
  }
  return bytes;
}

int matrix_input_bytes(const Task& task) {
  int bytes = 0;
  for (std::size_t index = 0; index < task.inputs().size(); ++index) {
    const device::EpilogueInput& input = task.inputs()[index];
    if (input.kind == device::InputKind::values && task.arrays[index].is_matrix())
      bytes += input.halves() * device::size_of(input.element);
  }
  return bytes;
}

// Each axis takes a launch, in which a thread waits for memory some tens of times.
double split_reduction_seconds(const Task& task, const KernelConfig& config) {
  constexpr double axis_seconds = 15e-6;
  if (!config.splits_k()) return 0;
  return axis_seconds *
         ((task.epilogue.reduces(Along::m) ? 1 : 0) + (task.epilogue.reduces(Along::n) ? 1 : 0));
}

}  // namespace tilemul::cuda
