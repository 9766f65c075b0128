#include "cpu/method.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/text.hpp"

namespace tilemul::cpu {
namespace {

// Rough figures, which need only put the methods in order.
constexpr double cycles_per_gathered_element = 2.5;
constexpr double cycles_per_new_stream = 120;
constexpr double cycles_per_padded_run = 12;
constexpr double cycles_per_result_row = 15;
constexpr double cycles_per_lane_sum = 9;
constexpr double cycles_per_instruction = 2;  // Of an epilogue program.
constexpr double cycles_per_tile = 200;
constexpr double packed_bytes_per_cycle = 6;
constexpr double streamed_bytes_per_cycle = 16;  // Only the part that does not hide behind the arithmetic.
constexpr double transposing_factor = 1.5;
constexpr double rows_factor = 1.15;
constexpr double dots_factor = 1.3;  // Where it makes several passes.
constexpr double cycles_per_staged_vector = 4;
constexpr double cycles_per_expanded_vector = 12;  // Of a sparse operand.
constexpr double cycles_per_scaled_vector = 3;
constexpr double products_per_decoded_code = 4;    // For every pass over the rows.
constexpr double products_per_pick = 1;            // For every row.
constexpr double products_per_widened_code = 0.6;  // In W4A8, for every four rows.
constexpr double cycles_per_packed_level_vector = 5;

// For one element, on its way to the packer or the direct kernel.
double staging_cycles(const Recipe& recipe, Side side) {
  const Problem& problem = recipe.problem;
  if (!(side == Side::a ? recipe.a : recipe.b).staged) return 0;
  const Layout& layout = side == Side::a ? problem.a : problem.b;
  const Storage storage = (side == Side::a ? problem.a_encoding : problem.b_encoding).storage;
  if (storage == Storage::plain && layout.row_stride != 1 && layout.column_stride != 1)
    return cycles_per_gathered_element;
  return (storage == Storage::sparse ? cycles_per_expanded_vector : cycles_per_staged_vector) /
         static_cast<double>(recipe.kernels.lanes);
}

// For one element. The packed form of A lies along K, and that of B across it.
double packing_cycles(const Recipe& recipe, Side side) {
  const double copying = size_bytes(recipe.dtype) / packed_bytes_per_cycle;
  const Reading& reading = side == Side::a ? recipe.a : recipe.b;
  if (recipe.scaling == Scaling::w4a8 && side == Side::b)
    return cycles_per_packed_level_vector /
           static_cast<double>(recipe.kernels.lanes * recipe.kernels.word_depth);
  if (reading.staged) {
    return staging_cycles(recipe, side) +
           (reading.along_depth == (side == Side::a) ? 1 : transposing_factor) * copying;
  }
  const Layout& layout = side == Side::a ? recipe.problem.a : recipe.problem.b;
  if (layout.column_stride == 1) return copying;
  return layout.row_stride == 1 ? transposing_factor * copying : cycles_per_gathered_element;
}

// What decoding one element of B in registers costs.
double decoding_products(const Recipe& recipe, std::int64_t rows) {
  if (recipe.scaling == Scaling::w4a8)
    return products_per_widened_code * static_cast<double>(divide_up(rows, 4));
  if (recipe.scaling != Scaling::groups) return 0;
  if (recipe.problem.b_encoding.storage == Storage::sparse)
    return products_per_pick * static_cast<double>(rows);
  return products_per_decoded_code * static_cast<double>(divide_up(rows, decoding_rows));
}

// Kernel time, and the reading of B, for one step along K.
double step_cycles(const Recipe& recipe, std::int64_t rows, std::int64_t columns) {
  const KernelSet& kernels = recipe.kernels;
  if (recipe.path == Path::packed) {
    const auto products = static_cast<double>(round_up(rows, kernels.word_multiple) *
                                              round_up(columns, kernels.sizes.micro_columns));
    return products / kernels.sizes.products_per_cycle +
           static_cast<double>(columns) * packing_cycles(recipe, Side::b);
  }
  const bool by_rows = recipe.path == Path::rows;
  const DirectKernel& direct = recipe.direct();
  if (recipe.path == Path::columns) rows = round_up(rows, kernels.lanes);
  const double products = (static_cast<double>(rows) + decoding_products(recipe, rows)) *
                          static_cast<double>(round_up(columns, direct.columns));
  const double reading =
      recipe.scaling == Scaling::w4a8
          ? 0
          : size_bytes(recipe.problem.b.dtype) / streamed_bytes_per_cycle + staging_cycles(recipe, Side::b);
  // A tile that takes only part of each row of B starts a new stream for every row.
  const double run_cycles = (columns < recipe.problem.n ? cycles_per_new_stream : 0) +
                            (columns % direct.columns != 0 ? cycles_per_padded_run : 0);
  return (by_rows                                           ? rows_factor
          : recipe.path == Path::dots && rows > direct_rows ? dots_factor
                                                            : 1) *
             products / direct.products_per_cycle +
         static_cast<double>(columns) * reading + (by_rows ? run_cycles : 0);
}

// For one vector. The keywords are too short to count.
double program_cycles(const Recipe& recipe) {
  const auto& epilogue = recipe.problem.epilogue;
  return epilogue ? cycles_per_instruction * static_cast<double>(epilogue->program->instructions.size()) : 0;
}

bool reads_b_as_it_must(const Recipe& recipe) {
  const Problem& problem = recipe.problem;
  if (recipe.reads_codes()) return true;
  if (!recipe.b.staged)
    return (recipe.path == Path::rows ? problem.b.column_stride : problem.b.row_stride) == 1;
  if (recipe.streams_columns()) return recipe.b.along_depth;
  return !recipe.b.along_depth && (recipe.halves == 1 || problem.gate_layout == GateLayout::halves);
}

// Only one of the two packed methods can be W4A8. Where that one is allowed, no other gives its bits.
bool strays_from_w4a8(const Request& request, const InstructionSet& isa, const Recipe& recipe) {
  if (recipe.scaling == Scaling::w4a8) return recipe.path != Path::packed;
  const bool swapped = request.problem.a_encoding.storage == Storage::packed;
  const Recipe packed = make_recipe(request.problem, isa, {Path::packed, swapped});
  return packed.scaling == Scaling::w4a8 && objection(request, isa, packed).empty();
}

}  // namespace

std::string kernel_name(std::string_view isa, Method method) {
  constexpr std::array paths{"_packed", "_rows", "_dots", "_columns"};
  return concat("cpu_", isa, paths[static_cast<std::size_t>(method.path)], method.swapped ? "_swapped" : "");
}

std::string_view objection(const Request& request, const InstructionSet& isa, const Recipe& recipe) {
  if (recipe.swapped && recipe.halves == 2) {
    return "a gated activation or a split pairs columns, so the operands cannot be swapped";
  }
  if (recipe.swapped && request.problem.epilogue) {
    for (const EpilogueProgram::Result& result : request.problem.epilogue->program->results) {
      if (result.form.kind == ResultForm::Kind::quantized)
        return "the epilogue quantises blocks of a row, so the operands cannot be swapped";
      if (result.form.axis == -1 && request.reduction == Reduction::batch_invariant)
        return "it reduces a row in another order than the packed kernel, which \"batch_invariant\" forbids";
    }
  }
  if (request.reduction == Reduction::batch_invariant && strays_from_w4a8(request, isa, recipe))
    return "it adds in another order than the packed kernel for int8 and 4 bits, which \"batch_invariant\" "
           "forbids";
  if (recipe.path == Path::packed) return {};
  if (recipe.direct().multiply == nullptr) return "this instruction set has no such kernel for these types";
  if (!reads_b_as_it_must(recipe)) {
    return "the operand that it reads in place is not contiguous along the axis that it needs";
  }
  if (request.reduction != Reduction::batch_invariant || is_integer(recipe.dtype)) return {};
  if (recipe.path == Path::rows && recipe.kernels.rows_match_packed &&
      recipe.dtype == make_recipe(request.problem, isa, {Path::packed, false}).dtype) {
    return {};
  }
  return "it adds in another order than the packed kernel, which \"batch_invariant\" forbids";
}

double tile_cycles(const Recipe& recipe, Extents tile) {
  const bool dots = recipe.path == Path::dots;
  const std::int64_t b_columns = recipe.halves * tile.columns;
  const std::int64_t line_depth = cache_line_bytes / size_bytes(recipe.dtype);
  const auto depth =
      static_cast<double>(recipe.streams_columns() ? round_up(tile.depth, line_depth) : tile.depth);
  const auto lanes = static_cast<double>(recipe.kernels.lanes);
  const bool spans = recipe.scaling == Scaling::spans;
  const double per_span = (dots ? cycles_per_lane_sum : 0) + (spans ? cycles_per_scaled_vector / lanes : 0);
  const double per_result =
      (recipe.stores_rows ? 1 / lanes : cycles_per_gathered_element) + program_cycles(recipe) / lanes +
      per_span * static_cast<double>(spans ? divide_up(tile.depth, recipe.scale_depth) : 1);
  return cycles_per_tile + depth * step_cycles(recipe, tile.rows, b_columns) +
         static_cast<double>(tile.rows) * (depth * packing_cycles(recipe, Side::a) + cycles_per_result_row +
                                           static_cast<double>(b_columns) * per_result);
}

double product_cycles(const Recipe& recipe, Extents product) {
  const bool packed = recipe.path == Path::packed;
  const std::int64_t extent = recipe.kernels.sizes.tile_extent;
  const std::int64_t down = divide_up(product.rows, packed ? extent : direct_tile_rows);
  const std::int64_t across = packed ? divide_up(product.columns, extent) : 1;
  return static_cast<double>(down * across) *
         tile_cycles(recipe,
                     {divide_up(product.rows, down), divide_up(product.columns, across), product.depth});
}

double total_cycles(const Recipe& recipe) {
  const Problem& problem = recipe.problem;
  Extents each{problem.m, problem.n, problem.k};
  std::int64_t count = std::max<std::int64_t>(problem.batch_count(), 1);
  if (problem.grouping && problem.grouping->form == Grouping::Form::ragged_k) {
    each.depth = divide_up(each.depth, count);
  } else if (problem.grouping && problem.grouping->form != Grouping::Form::masked) {
    std::int64_t& ragged =
        (problem.grouping->form == Grouping::Form::ragged_m) != recipe.swapped ? each.rows : each.columns;
    count = std::min(count, ragged);
    ragged = divide_up(ragged, count);
  }
  return static_cast<double>(count) * product_cycles(recipe, each);
}

}  // namespace tilemul::cpu
