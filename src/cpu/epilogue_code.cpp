// Each instruction becomes a pass, and the stores come last: an argument may be the very array of a result,
// so all of a chunk is read before any of it is written.
#include "cpu/epilogue_code.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "epilogue/presets.hpp"
#include "formats/host_device/numbers.hpp"

namespace tilemul::cpu {
namespace {

using Kind = Pass::Kind;

constexpr int sum_values = 2;

int operand_count(const Pass& pass) {
  if (pass.kind == Kind::take) return 0;
  if (pass.kind == Kind::store && pass.is_interleaved) return 2;
  if (pass.kind != Kind::operation || pass.operation == Operation::accumulator) return 1;
  return row_of(pass.operation).operands;
}

class Translation {
 public:
  Translation(const Recipe& recipe, EpilogueCode& code)
      : recipe_(recipe), layouts_(epilogue_of(recipe.problem)), program_(*layouts_.program), code_(code) {
    for (const auto* arrays : {&layouts_.inputs, &layouts_.outputs}) {
      for (const EpilogueArray& array : *arrays) code.arrays.push_back({array.slot, array.layout});
    }
    for (const EpilogueProgram::Instruction& instruction : program_.instructions)
      values_.push_back(translate(instruction));
    for (const EpilogueProgram::Result& result : program_.results) translate(result);
    code.passes.insert(code.passes.end(), stores_.begin(), stores_.end());
  }

  [[nodiscard]] const EpilogueProgram& program() const { return program_; }

 private:
  [[nodiscard]] Access access_to(std::size_t array, int half, bool is_swapped) const {
    const Layout layout = code_.arrays[array].layout.value_or(Layout{.dtype = DType::float64});
    const std::int64_t size = size_bytes(layout.dtype);
    Access access{static_cast<int>(array), layout.dtype, half * layout.up_offset * size,
                  layout.row_stride * size, layout.column_stride * size};
    if (is_swapped) std::swap(access.row_stride, access.column_stride);
    return access;
  }

  [[nodiscard]] bool is_interleaved(std::size_t array) const {
    const std::optional<Layout>& layout = code_.arrays[array].layout;
    return code_.real == DType::float32 && !recipe_.swapped && layout && cpu::is_interleaved(*layout);
  }

  [[nodiscard]] bool varies(int value, bool Pass::*axis) const {
    return value < sum_values || code_.passes[value - sum_values].*axis;
  }

  int add(Pass pass) {
    const std::span operands(pass.operands, operand_count(pass));
    for (const int operand : operands) {
      pass.varies_along |= varies(operand, &Pass::varies_along);
      pass.varies_down |= varies(operand, &Pass::varies_down);
    }
    for (std::size_t i = 0; pass.varies_along && i < operands.size(); ++i)
      pass.uniform |= varies(operands[i], &Pass::varies_along) ? 0 : 1U << i;
    pass.value = sum_values + static_cast<int>(code_.passes.size());
    code_.passes.push_back(pass);
    return pass.value;
  }

  int translate(const EpilogueProgram::Instruction& instruction) {
    Pass pass{};
    pass.operation = instruction.operation;
    pass.constant = instruction.constant;
    pass.must_fuse = recipe_.problem.epilogue.has_value();
    for (int i = 0; i < row_of(pass.operation).operands; ++i)
      pass.operands[i] = values_[instruction.operands.at(i)];
    if (pass.operation == Operation::accumulator) {
      if (recipe_.scaling == Scaling::spans || !is_integer(recipe_.kernels.sum_dtype))
        return instruction.half;
      pass.operands[0] = instruction.half;
    } else if (pass.operation == Operation::input) {
      describe_input(instruction, pass);
    } else if (pass.operation == Operation::row || pass.operation == Operation::column) {
      pass.varies_down = (pass.operation == Operation::row) != recipe_.swapped;
      pass.varies_along = !pass.varies_down;
    } else if (pass.operation == Operation::column_count) {
      pass.operation = Operation::constant;
      pass.constant = static_cast<double>(recipe_.swapped ? recipe_.problem.m : recipe_.problem.n);
    }
    return add(pass);
  }

  void describe_input(const EpilogueProgram::Instruction& instruction, Pass& pass) const {
    const EpilogueProgram::Input& input = program_.inputs[instruction.input];
    const bool is_table = input.kind == EpilogueProgram::Input::Kind::table;
    pass.access = access_to(instruction.input, instruction.half, recipe_.swapped && !is_table);
    pass.varies_along = is_table || pass.access.column_stride != 0;
    pass.varies_down = is_table || pass.access.row_stride != 0;
    pass.may_point_to_array = true;
    pass.is_interleaved = !is_table && is_interleaved(instruction.input);
    if (!is_table) return;
    pass.kind = Kind::take;
    pass.index = access_to(input.index, 0, false);
    pass.table_columns = layouts_.inputs[instruction.input].table_columns;
    pass.is_swapped = recipe_.swapped;
  }

  static Pass pass_over(Kind kind, int value) {
    Pass pass{};
    pass.kind = kind;
    pass.operands[0] = value;
    pass.varies_along = true;
    pass.varies_down = kind != Kind::spread;
    return pass;
  }

  void translate(const EpilogueProgram::Result& result) {
    const ResultForm& form = result.form;
    const std::size_t array = layouts_.inputs.size() + result.output;
    for (int half = 0; half < (result.pairing ? 2 : 1); ++half) {
      int value = values_[result.values.at(half)];
      if (!varies(value, &Pass::varies_along)) value = add(pass_over(Kind::spread, value));
      if (value >= sum_values) code_.passes[value - sum_values].may_point_to_array = false;
      if (form.kind == ResultForm::Kind::quantized) {
        Pass scaling = pass_over(Kind::quantize, value);
        scaling.form = form;
        scaling.quantizes_to_integers = form.dtype == DType::int8;
        scaling.access = access_to(array + 1, 0, false);
        code_.stored.push_back({scaling.access, form.block.columns, formats::one_bits(form.scale_dtype)});
        value = add(scaling);
      }
      Pass pass = pass_over(form.is_reduction() ? Kind::reduce : Kind::store, value);
      pass.access = access_to(array, half, recipe_.swapped);
      if (form.is_reduction()) {
        describe_reduction(result, half, pass);
      } else {
        code_.stored.push_back({pass.access});
        pass.is_interleaved = is_interleaved(array);
      }
      if (pass.is_interleaved && half == 1) {
        stores_.back().operands[1] = value;
      } else {
        stores_.push_back(pass);
      }
    }
  }

  void describe_reduction(const EpilogueProgram::Result& result, int half, Pass& pass) {
    const bool of_rows = result.form.axis == -1;
    const auto& grouping = recipe_.problem.grouping;
    pass.form = result.form;
    pass.reduces_along = of_rows != recipe_.swapped;
    pass.part = of_rows ? half : 0;
    pass.parts_per_segment = of_rows && result.pairing ? 2 : 1;
    if (pass.part == 0) {
      code_.reductions.push_back({pass.access, pass.form.kind, pass.reduces_along, pass.parts_per_segment,
                                  grouping && (grouping->form == Grouping::Form::ragged_n) != of_rows});
    }
    pass.reduction = static_cast<int>(code_.reductions.size()) - 1;
  }

  const Recipe& recipe_;
  EpilogueLayouts layouts_;
  const EpilogueProgram& program_;
  EpilogueCode& code_;
  std::vector<int> values_;  // Of each instruction.
  std::vector<Pass> stores_;
};

// Leaves each buffer's number in buffer_offset, and returns how many there are. A pass may write over an
// operand that it is the last to read, if the two lie alike.
std::int64_t assign_buffers(EpilogueCode& code) {
  std::array<const Pass*, EpilogueCode::max_values> last_reader{};
  for (const Pass& pass : code.passes) {
    for (const int operand : std::span(pass.operands, operand_count(pass))) last_reader.at(operand) = &pass;
  }
  std::vector<const Pass*> holders;
  for (Pass& pass : code.passes) {
    if (pass.kind == Kind::store || pass.kind == Kind::reduce) continue;
    const auto is_free = [&](const Pass* holder) {
      const Pass* const reader = last_reader.at(holder->value);
      if (reader->varies_down != holder->varies_down) return false;  // Every chunk of rows reads it.
      return reader < &pass || (reader == &pass && holder->varies_along == pass.varies_along);
    };
    pass.buffer_offset = std::ranges::find_if(holders, is_free) - holders.begin();
    holders.resize(std::max<std::size_t>(holders.size(), pass.buffer_offset + 1));
    holders[pass.buffer_offset] = &pass;
  }
  return std::ssize(holders);
}

// Together the buffers take about half of the first-level cache.
void size_chunks(EpilogueCode& code, std::int64_t buffers) {
  constexpr std::int64_t cached_bytes = 16 << 10;
  constexpr std::int64_t most_columns = 4 * segment_columns;
  // Room for a vector to overrun, which also keeps the buffers out of each other's cache sets.
  constexpr std::int64_t spacing_bytes = 5 * cache_line_bytes;
  if (buffers == 0) {
    code.chunk_columns = std::int64_t{1} << 30;
    code.chunk_bytes = std::numeric_limits<std::int64_t>::max();
    return;
  }
  const std::int64_t segment_bytes = segment_columns * code.real_bytes;
  code.chunk_bytes = round_up(cached_bytes / std::max<std::int64_t>(buffers, 2), segment_bytes);
  code.chunk_columns = std::min(code.chunk_bytes / code.real_bytes, most_columns);
  code.buffers_bytes = buffers * (code.chunk_bytes + spacing_bytes);
  for (Pass& pass : code.passes) pass.buffer_offset *= code.chunk_bytes + spacing_bytes;
}

}  // namespace

// An integer epilogue is exact in float64. Its terms are whole numbers, and c and bias add less than 2^48, so
// a value can pass 2^53, where rounding starts, only on its way to being clamped.
EpilogueCode make_epilogue_code(const Recipe& recipe) {
  const Problem& problem = recipe.problem;
  const bool is_exact = !problem.epilogue && is_integer(problem.out.dtype);
  EpilogueCode code{};
  code.real = is_exact || recipe.dtype == DType::float64 ? DType::float64 : DType::float32;
  code.real_bytes = size_bytes(code.real);
  const Translation translation(recipe, code);
  const auto rest = std::stable_partition(code.passes.begin(), code.passes.end(),
                                          [](const Pass& pass) { return !pass.varies_down; });
  code.shared_passes = static_cast<std::size_t>(rest - code.passes.begin());
  size_chunks(code, assign_buffers(code));
  for (Pass& pass : code.passes) pass.run = recipe.kernels.epilogue.function_for(pass, code.real);

  const auto store = std::ranges::find(code.passes, Kind::store, &Pass::kind);
  if (store != code.passes.end()) code.first_matrix = store->access;
  const EpilogueProgram& program = translation.program();
  code.copies_sums = program.instructions.size() == 1 && program.uses(Operation::accumulator) &&
                     code.stored.size() == 1 && code.reductions.empty() && recipe.halves == 1 &&
                     recipe.stores_rows && problem.out.dtype == recipe.kernels.sum_dtype;
  return code;
}

}  // namespace tilemul::cpu
