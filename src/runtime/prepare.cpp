// Chooses a kernel for every number of rows, and then builds each choice.
#include "runtime/prepare.hpp"

#include <algorithm>
#include <set>

#include "core/checks.hpp"
#include "core/epilogue_program.hpp"
#include "core/group_axes.hpp"
#include "core/problem.hpp"
#include "runtime/backends.hpp"
#include "runtime/in_parallel.hpp"
#include "runtime/selection.hpp"
#include "runtime/staged_request.hpp"
#include "runtime/tuning/tuner.hpp"
#include "tilemul/plan.hpp"

namespace tilemul {
namespace runtime {
namespace {

// One call with one number of rows.
struct Size {
  const SampleCall* call;
  std::int64_t rows;
  std::string kernel{};

  [[nodiscard]] Backend& backend() const { return backend_for(call->problem.device.kind); }
  [[nodiscard]] StagedRequest request() const {
    return {backend(), make_request(first_rows(call->problem, rows), call->options, *call->settings)};
  }
};

// Whether M counts tokens. In a weight's gradient it does not, and a masked group has a fixed capacity.
bool has_varying_rows(const Problem& problem) {
  if (problem.grouping) return problem.grouping->form == Grouping::Form::ragged_m;
  return problem.a.row_stride != 1 || problem.k == 1;
}

std::vector<Size> sizes_of(std::span<const SampleCall> calls) {
  std::vector<Size> sizes;
  for (const SampleCall& call : calls) {
    // A model repeats its layers.
    if (std::ranges::find(calls.data(), &call, call) != &call) continue;
    const Problem& problem = call.problem;
    check_problem(problem);
    if (problem.device.kind == DeviceKind::cpu || has_empty_result(problem)) continue;
    const std::int64_t fewest = has_varying_rows(problem) ? 1 : problem.m;
    for (std::int64_t rows = problem.m; rows >= fewest; rows = fewer_rows(rows))
      sizes.push_back({&call, rows, call.options.kernel});
  }
  return sizes;
}

void choose(Size& size) {
  if (size.kernel.empty()) size.kernel = choose_or_tune(size.backend(), size.request().multiply(), {}).kernel;
}

void build(Size& size) {
  const StagedRequest staged = size.request();
  static_cast<void>(staged.complete(size.backend().build(staged.multiply(), size.kernel)));
}

void keep_first_rows(EpilogueLayouts& epilogue, std::int64_t rows) {
  for (EpilogueArray& input : epilogue.inputs) {
    if (rows == 1 && input.layout && input.table_rows == 0) input.layout->row_stride = 0;
  }
  for (const EpilogueProgram::Result& result : epilogue.program->results) {
    if (rows == 1) epilogue.outputs[result.output].layout->row_stride = 0;
    if (result.form.kind == ResultForm::Kind::quantized && rows <= result.form.block.rows)
      epilogue.outputs[result.output + 1].layout->row_stride = 0;
  }
}

}  // namespace

std::int64_t fewer_rows(std::int64_t rows) {
  // Beyond this, the choice changes too slowly to be worth asking for at every number.
  constexpr std::int64_t dense_rows = 8192;
  return rows - std::max<std::int64_t>(rows / dense_rows, 1);
}

Problem first_rows(Problem problem, std::int64_t rows) {
  problem.m = rows;
  Encoding& encoding = problem.a_encoding;
  const bool gathers = gathers_a(problem);
  if (encoding.scale && !gathers && rows <= encoding.block.rows) encoding.scale->row_stride = 0;
  if (problem.epilogue) keep_first_rows(*problem.epilogue, rows);
  if (rows > 1) return problem;

  problem.out.row_stride = 0;
  for (std::optional<Layout>* layout : {&problem.c, &problem.bias}) {
    if (*layout) (*layout)->row_stride = 0;
  }
  if (problem.grouping && problem.grouping->row_weights) problem.grouping->row_weights->row_stride = 0;
  if (gathers) {
    problem.grouping->rows->stride = 0;
  } else {
    problem.a.row_stride = 0;
  }
  return problem;
}

void prepare(std::span<const SampleCall> calls) {
  std::vector<Size> sizes = sizes_of(calls);
  // The tuner times kernels, which nothing else may disturb. All the choosing comes before any building.
  in_parallel(sizes, choose);

  // Neighbouring sizes mostly choose alike, and threads that took them in order would queue for one compile.
  std::set<std::pair<const SampleCall*, std::string>> seen;
  std::vector<Size> firsts;
  for (const Size& size : sizes) {
    if (seen.emplace(size.call, size.kernel).second) firsts.push_back(size);
  }
  in_parallel(firsts, build);
  // One name can stand for several binaries, as where an odd M changes how `out` is stored.
  in_parallel(sizes, build);
}

}  // namespace runtime

void prepare(std::span<const Description> calls) {
  std::vector<runtime::SampleCall> samples;
  for (const Description& call : calls)
    samples.push_back({call.problem, call.options, current_settings(call.problem.device.kind)});
  runtime::prepare(samples);
}

}  // namespace tilemul
