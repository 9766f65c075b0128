// Quantising restricts the tiles. With few rows that can leave most SMs idle, and cost more than a launch.
#include "cuda/common/host/quantizing.hpp"

#include "core/epilogue_program.hpp"
#include "core/group_axes.hpp"

namespace tilemul::cuda {

bool gains_by_quantizing_in_kernel(const Request& request, const Hardware& gpu, const FindBest& find_best) {
  const std::optional<Candidate> in_kernel = find_best(request);
  if (!in_kernel) return false;

  // Near enough to the first of two steps to be priced. The scales stay among its arrays, unused.
  Request staged = request;
  EpilogueLayouts& layouts = staged.problem.epilogue.value();
  EpilogueProgram program = *layouts.program;
  const Problem& problem = request.problem;
  const double elements = static_cast<double>(problem.m) * static_cast<double>(problem.n) *
                          static_cast<double>(batched_arrays(problem).out ? problem.batch_count() : 1);
  constexpr double launch_seconds = 2.5e-6;
  double second_step_seconds = 0;
  for (EpilogueProgram::Result& result : program.results) {
    if (result.form.kind != ResultForm::Kind::quantized) continue;
    result.form = {};
    layouts.outputs[result.output].layout.value().dtype = DType::float32;
    second_step_seconds += launch_seconds + elements * (sizeof(float) + 1) / gpu.memory_bytes_per_second;
  }
  layouts.program = std::make_shared<const EpilogueProgram>(std::move(program));
  const std::optional<Candidate> first_step = find_best(staged);
  return !first_step || in_kernel->estimated_seconds <= first_step->estimated_seconds + second_step_seconds;
}

}  // namespace tilemul::cuda
