// A reduction of nothing is written by a multiply with K = 0 whose program is a constant. Every back end has
// that, for float64 too, and it clears what no group covers.
#include "runtime/empty_product.hpp"

#include <limits>

#include "core/pairing.hpp"
#include "core/problem.hpp"
#include "core/storage.hpp"
#include "formats/jobs.hpp"
#include "runtime/conversion_steps.hpp"
#include "runtime/selection.hpp"

namespace tilemul::runtime {
namespace {

using Result = EpilogueProgram::Result;

Problem filling(const Problem& empty, const Result& result) {
  using enum Grouping::Form;
  const bool of_rows = result.form.axis == -1;
  const Layout& layout = *empty.epilogue->outputs[result.output].layout;
  Problem problem;
  problem.device = empty.device;
  problem.m = of_rows ? empty.m : 1;
  problem.n = of_rows ? 1 : empty.n * (result.pairing ? 2 : 1);
  problem.batch_axes = empty.batch_axes;
  problem.batch_shape = empty.batch_shape;
  problem.a = problem.b = {.dtype = layout.dtype == DType::float64 ? DType::float64 : DType::bfloat16,
                           .alignment_bytes = max_alignment_bytes};
  problem.out = of_rows ? layout : unpaired(layout, empty.n, result.pairing);
  // Only groups that divide the remaining axis can leave a gap in it.
  if (const auto& groups = empty.grouping;
      groups && groups->form != ragged_k && (groups->form == ragged_n) != of_rows) {
    problem.grouping.emplace().form = groups->form;
    problem.grouping->offsets = groups->offsets;
  }
  const bool is_sum = result.form.kind == ResultForm::Kind::sum;
  const Expression value = is_sum ? 0 : -std::numeric_limits<double>::infinity();
  problem.epilogue = {.program = Epilogue({value}, {}).program(), .outputs = {{slot_out, problem.out}}};
  return problem;
}

}  // namespace

Steps empty_product_steps(Backend& backend, const Request& request) {
  const Problem& problem = request.problem;
  Steps steps;
  if (!problem.epilogue) return steps;
  for (const Result& result : problem.epilogue->program->results) {
    const ResultForm& form = result.form;
    if (form.kind == ResultForm::Kind::quantized) {
      const EpilogueArray& scale = problem.epilogue->outputs[result.output + 1];
      const Axes shape = stored_shape(problem, result);
      add_job(backend, steps,
              formats::fill_job(problem.device, blocks_of(shape, form.block), {*scale.layout, scale.slot},
                                formats::one_bits(form.scale_dtype)));
    }
    if (!form.is_reduction()) continue;
    Request fill = request;
    fill.problem = filling(problem, result);
    if (has_empty_result(fill.problem)) continue;
    add_nested(steps, backend.build(fill, choose_kernel(backend, fill)),
               {{slot_a, {}}, {slot_b, {}}, {slot_out, output_slot(result.output)}});
  }
  return steps;
}

}  // namespace tilemul::runtime
