// The first stage's program has the same results in the same order, but one array for each staged one.
#include "runtime/staged_request.hpp"

#include "core/arrays.hpp"
#include "core/epilogue_program.hpp"
#include "core/pairing.hpp"
#include "core/problem.hpp"
#include "core/text.hpp"
#include "formats/jobs.hpp"
#include "runtime/conversion_steps.hpp"

namespace tilemul::runtime {
namespace {

using Result = EpilogueProgram::Result;

// A result's values as float32, row by row. Each row starts on 16 bytes, so that TMA can store it.
struct Staging {
  Staging(const Problem& problem, const Result& result) {
    const std::int64_t columns = problem.n * (result.pairing ? 2 : 1);
    std::int64_t span = round_up(columns, max_alignment_bytes / size_bytes(DType::float32));
    const auto add_axis = [&span](std::int64_t extent) {
      return extent > 1 ? std::exchange(span, span * extent) : 0;
    };
    layout.column_stride = columns > 1 ? 1 : 0;
    layout.row_stride = add_axis(problem.m);
    for (int axis = has_batch_axes(problem, result.form) ? problem.batch_axes : 0; axis-- > 0;)
      layout.batch_strides[axis] = add_axis(problem.batch_shape[axis]);
    if (result.pairing) pair_columns(layout, problem.n, *result.pairing);
    bytes = static_cast<std::size_t>(span) * sizeof(float);
  }

  Layout layout{.dtype = DType::float32, .alignment_bytes = max_alignment_bytes};
  std::size_t bytes;
};

}  // namespace

StagedRequest::StagedRequest(Backend& backend, Request request)
    : backend_(backend), multiply_(std::move(request)) {
  Problem& problem = multiply_.problem;
  if (!problem.epilogue || has_empty_result(problem)) return;
  const EpilogueLayouts& wanted = *problem.epilogue;
  EpilogueProgram program = *wanted.program;
  std::vector<EpilogueArray> outputs;
  const auto add = [&outputs](const std::optional<Layout>& layout) {
    outputs.push_back({output_slot(outputs.size()), layout});
  };
  for (std::size_t index = 0; index < program.results.size(); ++index) {
    Result& result = program.results[index];
    const std::size_t given = std::exchange(result.output, outputs.size());
    const bool is_quantized = result.form.kind == ResultForm::Kind::quantized;
    if (is_quantized && !backend.quantizes_in_kernel(multiply_, index)) {
      result.form = {.dtype = DType::float32};
      add(Staging(problem, result).layout);
      continue;
    }
    add(wanted.outputs[given].layout);
    if (is_quantized) add(wanted.outputs[given + 1].layout);
  }
  if (outputs.size() == wanted.outputs.size()) return;
  wanted_ = wanted;
  problem.out = *outputs[0].layout;
  problem.epilogue->outputs = std::move(outputs);
  problem.epilogue->program = std::make_shared<const EpilogueProgram>(std::move(program));
}

bool StagedRequest::is_staged(std::size_t result) const {
  return wanted_->program->results[result].form != multiply_.problem.epilogue->program->results[result].form;
}

Steps StagedRequest::complete(Steps multiply) const {
  if (!wanted_) return multiply;
  const Problem& problem = multiply_.problem;
  Steps steps;
  std::vector<Binding> bindings;
  std::vector<formats::Job> jobs;
  for (std::size_t index = 0; index < wanted_->program->results.size(); ++index) {
    const Result& result = wanted_->program->results[index];
    const auto bind = [&bindings](Place place) { bindings.push_back({output_slot(bindings.size()), place}); };
    if (!is_staged(index)) {
      bind(output_slot(result.output));
      if (result.form.kind == ResultForm::Kind::quantized) bind(output_slot(result.output + 1));
      continue;
    }
    const Staging staging(problem, result);
    const Buffer values = steps.add_buffer(staging.bytes);
    bind(values);
    const auto whole = [&](const Layout& layout) { return unpaired(layout, problem.n, result.pairing); };
    const EpilogueArray& data = wanted_->outputs[result.output];
    const EpilogueArray& scale = wanted_->outputs[result.output + 1];
    jobs.push_back(formats::quantize_job(problem.device, stored_shape(problem, result), result.form,
                                         {whole(staging.layout), values}, {whole(*data.layout), data.slot},
                                         {*scale.layout, scale.slot}));
  }
  steps.strip_format = multiply.strip_format;
  add_nested(steps, std::move(multiply), std::move(bindings));
  for (const formats::Job& job : jobs) add_quantization(backend_, steps, job);
  return steps;
}

std::string StagedRequest::text() const {
  std::string lines;
  for (std::size_t index = 0; wanted_ && index < wanted_->program->results.size(); ++index) {
    if (!is_staged(index)) continue;
    lines += concat('\n', output_name(wanted_->program->results[index].output),
                    " is stored as float32 in the workspace, and quantised by a second step");
  }
  return lines;
}

}  // namespace tilemul::runtime
