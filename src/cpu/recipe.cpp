#include "cpu/recipe.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "core/dtype_set.hpp"
#include "core/group_axes.hpp"
#include "core/storage.hpp"

namespace tilemul::cpu {
namespace {

void transpose(Layout& layout) { std::swap(layout.row_stride, layout.column_stride); }

void transpose(std::optional<Layout>& layout) {
  if (layout) transpose(*layout);
}

void transpose(Problem& problem) {
  std::swap(problem.m, problem.n);
  std::swap(problem.a, problem.b);
  std::swap(problem.a_encoding, problem.b_encoding);
  transpose(problem.a);
  transpose(problem.b);
  for (Encoding* encoding : {&problem.a_encoding, &problem.b_encoding}) {
    encoding->block = encoding->block.transposed();
    for (auto* part : {&encoding->scale, &encoding->zeros, &encoding->row_scale, &encoding->positions}) {
      transpose(*part);
    }
  }
}

bool stores_rows(const Problem& problem, bool swapped) {
  const Layout* layout = &problem.out;
  if (const auto& epilogue = problem.epilogue) {
    const auto& results = epilogue->program->results;
    const auto matrix = std::ranges::find(results, 0, [](const auto& result) { return result.form.axis; });
    if (matrix == results.end()) return true;
    layout = &*epilogue->outputs[matrix->output].layout;
    if (!swapped && is_interleaved(*layout)) return true;
  }
  return (swapped ? layout->row_stride : layout->column_stride) == 1;
}

std::int64_t scale_depth_of(const Problem& problem, Side side) {
  const Encoding& encoding = side == Side::a ? problem.a_encoding : problem.b_encoding;
  if (!encoding.scale) return endless_block;
  return block_extent(side == Side::a ? encoding.block.columns : encoding.block.rows);
}

std::int64_t scale_depth_of(const Problem& problem) {
  const std::int64_t of_a = scale_depth_of(problem, Side::a);
  const std::int64_t of_b = scale_depth_of(problem, Side::b);
  return std::max(of_a, of_b) == endless_block ? std::min(of_a, of_b) : std::gcd(of_a, of_b);
}

// All but `staged`, which depends on the type.
Reading reading_of(const Recipe& recipe, Side side) {
  const Problem& problem = recipe.problem;
  const bool is_a = side == Side::a;
  const Encoding& encoding = is_a ? problem.a_encoding : problem.b_encoding;
  const Encoding& other = is_a ? problem.b_encoding : problem.a_encoding;
  const std::int64_t line_stride = std::abs(is_a ? problem.a.row_stride : problem.b.column_stride);
  const std::int64_t depth_stride = std::abs(is_a ? problem.a.column_stride : problem.b.row_stride);
  Reading reading{};
  reading.gathered = gathers_a(problem) && is_a != recipe.swapped;
  reading.reordered = (other.has_order && other.along_k) || (gathers_b(problem) && is_a == recipe.swapped);
  const bool across = line_stride != 0 && (line_stride < depth_stride || depth_stride == 0);
  // Where `rows` picks its steps, they can be copied whole, unless the other operand makes it change its
  // type.
  const bool copies_steps = gathers_b(problem) && other.is_dense() && problem.a.dtype == problem.b.dtype;
  reading.along_depth = encoding.storage == Storage::plain
                            ? reading.gathered || (reading.reordered && !copies_steps) || !across
                            : encoding.along_k;
  return reading;
}

bool is_w4a8(const Recipe& recipe) {
  const Problem& problem = recipe.problem;
  const Encoding& b = problem.b_encoding;
  // An order would mix the blocks of A.
  const bool keeps_runs = recipe.scale_depth % decoding_step == 0 &&
                          !(recipe.a.reordered && scale_depth_of(problem, Side::a) < problem.k);
  return (recipe.path == Path::packed || recipe.path == Path::dots) && problem.a.dtype == DType::int8 &&
         b.storage == Storage::packed && has_w4a8_kernels(b.format) && b.along_k && !recipe.b.gathered &&
         keeps_runs;
}

void complete_for_w4a8(Recipe& recipe, const InstructionSet& isa) {
  recipe.dtype = DType::int8;
  recipe.scaling = Scaling::w4a8;
  recipe.w4a8 = isa.w4a8_kernels();
  KernelSet& kernels = recipe.kernels = isa.kernels(DType::int8);
  kernels.sizes = recipe.w4a8.sizes;
  kernels.sum_dtype = DType::float32;
  kernels.word_depth = kernels.word_bytes;
  kernels.word_multiple = recipe.w4a8.row_multiple;
  kernels.dots.columns = w4a8_dot_columns;
  kernels.dots.products_per_cycle = recipe.w4a8.dot_products_per_cycle;
  recipe.a.along_depth = true;
  recipe.a.staged = recipe.a.gathered || recipe.a.reordered || recipe.problem.a.column_stride != 1;
}

std::int64_t fewest_rows(const Problem& problem) {
  return problem.grouping ? 1 : std::max<std::int64_t>(problem.m, 1);
}

// Where the processor multiplies bfloat16 as it is, it decodes to that so quickly that only the fewest rows
// gain from float32 in registers. NVFP4 has too many scales to gain at all.
bool dots_take_bfloat16(const Problem& problem, const InstructionSet& isa) {
  const Encoding& b = problem.b_encoding;
  const bool is_nvfp4 = b.storage == Storage::packed && b.format == PackedFormat::nvfp4;
  return problem.a.dtype == DType::bfloat16 && (is_nvfp4 || fewest_rows(problem) > 2) &&
         isa.kernels(DType::bfloat16).word_depth > 1;
}

bool decodes_in_registers(const Recipe& recipe) {
  const Problem& problem = recipe.problem;
  if (recipe.path != Path::dots || recipe.dtype != DType::float32 || !recipe.b.along_depth ||
      recipe.b.gathered)
    return false;
  if (problem.b_encoding.storage == Storage::sparse) {
    const std::int64_t most_rows = problem.b.dtype == DType::float32 ? recipe.kernels.most_sparse_rows_32
                                                                     : recipe.kernels.most_sparse_rows_16;
    return size_bytes(problem.b.dtype) > 1 && fewest_rows(problem) <= most_rows;
  }
  if (problem.b_encoding.storage == Storage::packed) return true;
  if (problem.a_encoding.storage == Storage::packed) return false;
  return size_bytes(problem.b.dtype) == 1 && problem.b.row_stride == 1 && problem.a.dtype != DType::int8 &&
         recipe.scale_depth % decoding_step == 0;
}

DType working_dtype(const Recipe& recipe, const InstructionSet& isa) {
  const Problem& problem = recipe.problem;
  const DType a = problem.a.dtype;
  const DType b = problem.b.dtype;
  const bool scales_spare_elements = recipe.scale_depth % decoding_step == 0;
  if (a == DType::int8 && b == DType::int8) return scales_spare_elements ? DType::int8 : DType::float32;
  if (problem.a_encoding.is_dense() && problem.b_encoding.is_dense() && !is_float8(a)) return a;
  if (recipe.path == Path::dots && dots_take_bfloat16(problem, isa)) return DType::bfloat16;
  // Narrowing again repays only where the processor multiplies bfloat16 as it is, which holds every FP8.
  const bool fits =
      a == DType::bfloat16 || b == DType::bfloat16 || (is_float8(a) && is_float8(b) && scales_spare_elements);
  return fits && (recipe.path == Path::packed || recipe.path == Path::columns) &&
                 isa.kernels(DType::bfloat16).word_depth > 1
             ? DType::bfloat16
             : DType::float32;
}

Scaling scaling_of(const Recipe& recipe) {
  const Problem& problem = recipe.problem;
  if (decodes_in_registers(recipe)) return Scaling::groups;
  const bool both_bytes = eight_bits.contains(problem.a.dtype) && eight_bits.contains(problem.b.dtype);
  const bool scaled = problem.a_encoding.scale || problem.b_encoding.scale;
  return both_bytes && scaled && recipe.scale_depth % decoding_step == 0 ? Scaling::spans : Scaling::elements;
}

bool needs_staging(const Recipe& recipe, const Reading& reading, const Layout& layout,
                   const Encoding& encoding) {
  return reading.gathered || reading.reordered || layout.dtype != recipe.dtype ||
         encoding.storage != Storage::plain;
}

}  // namespace

Recipe make_recipe(const Problem& problem, const InstructionSet& isa, Method method) {
  Recipe recipe{};
  recipe.problem = problem;
  if (method.swapped) transpose(recipe.problem);
  recipe.path = method.path;
  recipe.swapped = method.swapped;
  recipe.halves = problem.is_paired() ? 2 : 1;
  recipe.stores_rows = stores_rows(problem, method.swapped);
  recipe.scale_depth = scale_depth_of(recipe.problem);
  recipe.a = reading_of(recipe, Side::a);
  recipe.b = reading_of(recipe, Side::b);
  if (is_w4a8(recipe)) {
    complete_for_w4a8(recipe, isa);
    return recipe;
  }
  recipe.dtype = working_dtype(recipe, isa);
  recipe.kernels = isa.kernels(recipe.dtype);
  recipe.scaling = scaling_of(recipe);
  recipe.a.scaled = recipe.b.scaled = recipe.scaling == Scaling::elements;
  if (recipe.scaling == Scaling::groups && recipe.problem.b_encoding.storage == Storage::packed) {
    recipe.a.scaled = true;  // Its blocks need not line up with the groups.
    recipe.scale_depth = scale_depth_of(recipe.problem, Side::b);
  }
  recipe.a.staged = needs_staging(recipe, recipe.a, recipe.problem.a, recipe.problem.a_encoding);
  recipe.b.staged = recipe.scaling != Scaling::groups &&
                    needs_staging(recipe, recipe.b, recipe.problem.b, recipe.problem.b_encoding);
  return recipe;
}

}  // namespace tilemul::cpu
