// Prints a conversion kernel's constants and its entry point. Only numbers and fixed words go into them.
#include <array>

#include "core/text.hpp"
#include "cuda/convert/plan.hpp"
#include "cuda/plan/program.hpp"
#include "formats/matrix.hpp"

namespace tilemul::cuda {
namespace {

template <class Enum>
std::string enumerator(const char* type, Enum value) {
  return concat("tilemul::formats::", type, '{', static_cast<int>(value), '}');
}

template <class... Members>
std::string braces(const Members&... members) {
  return concat('{', join(std::array{concat(members)...}), '}');
}

std::string source_of(const formats::Constants& constants) {
  const auto& [step, batch_axes, dense, by_columns, matrix, power_of_two, row_blocks, column_blocks, offsets,
               rule, pruned, compressed, transposed, mask] = constants;
  return braces(enumerator("Step", step), batch_axes, formats::source_of(dense), by_columns,
                formats::source_of(matrix), power_of_two, enumerator("Blocks", row_blocks),
                enumerator("Blocks", column_blocks), formats::source_of(offsets), enumerator("Rule", rule),
                pruned, compressed, transposed, mask);
}

std::string source_of(const device::convert::TileAxis& axis) {
  return braces(axis.threads, axis.lanes, axis.span);
}

}  // namespace

Program conversion_program(const device::convert::Kernel& kernel, const Architecture& architecture) {
  constexpr auto steps = std::to_array<std::string_view>(
      {"expand", "fill", "measure_blocks", "choose_block_scales", "encode_blocks", "choose_row_scales",
       "choose_group_scales", "encode_units", "find_wide_code", "find_overfull_group", "keep_cells",
       "quantize_blocks"});
  const std::string entry = concat("tilemul_", steps.at(static_cast<std::size_t>(kernel.constants.step)));
  const std::string constants = braces(source_of(kernel.constants), source_of(kernel.rows),
                                       source_of(kernel.columns), kernel.cluster_blocks, kernel.run_step);
  Program program = program_of({.name = entry,
                                .header = "convert/kernel.cuh",
                                .constants = concat("convert::Kernel constants", constants),
                                .function = "convert::run_block",
                                .params = "convert::KernelParams",
                                .threads = kernel.block_threads(),
                                .blocks_per_sm = blocks_per_sm(kernel, architecture)});
  program.target = architecture.target;
  return program;
}

}  // namespace tilemul::cuda
