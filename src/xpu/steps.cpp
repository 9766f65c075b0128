// Only reductions need a workspace, for their partial results.
#include "xpu/steps.hpp"

#include <algorithm>
#include <climits>
#include <memory>

#include "core/group_axes.hpp"
#include "epilogue/presets.hpp"
#include "xpu/engine.hpp"
#include "xpu/epilogue.hpp"

namespace tilemul::xpu {
namespace {

std::vector<Argument> arguments_of(const Problem& problem, const device::Shape& shape) {
  std::vector<Argument> arguments;
  const auto add = [&](int slot) {
    const bool is_read = has(shape, static_cast<int>(arguments.size()));
    arguments.push_back(is_read ? Argument{slot} : Argument{});
  };
  for (int slot = 0; slot < device::array_offsets; ++slot) add(slot);
  add(slot_offsets);
  add(slot_rows);
  const EpilogueLayouts layouts = epilogue_of(problem);
  for (const auto& [given, neutral] : kernel_inputs(problem, layouts))
    arguments.push_back(given ? Argument{given->slot} : Argument{{}, neutral});
  for (const EpilogueArray& output : layouts.outputs) add(output.slot);
  return arguments;
}

// As device/reductions.cl numbers them. Returns how many there are.
std::int64_t lay_out_partials(const Problem& problem, int tile_rows, device::Shape& shape) {
  std::int64_t partials = 0;
  for (device::Output& output : shape.outputs) {
    if (output.reduced_values == 0) continue;
    const bool of_rows = output.axis == -1;
    const std::int64_t lines = of_rows ? problem.m : problem.n;
    const std::int64_t segment = std::min<int>(device::segment_length, of_rows ? INT_MAX : tile_rows);
    const bool has_lines_for_each = has_batch_axes(problem, {.axis = output.axis});
    output.parts = divide_up(of_rows ? problem.n : problem.m, segment);
    output.result_lines = lines * (has_lines_for_each ? shape.batches : 1);
    output.first_partial = partials;
    partials +=
        lines * (batched_arrays(problem).out ? shape.batches * output.parts
                                             : output.parts + (has_lines_for_each ? shape.batches + 1 : 0));
  }
  return partials;
}

}  // namespace

Steps multiply_steps(const Context& context, const Problem& problem, device::Shape shape, int tile_rows,
                     Launch plain, std::optional<Launch> engine) {
  constexpr std::int64_t fold_items = 32;
  Steps steps;
  std::vector<Argument> arguments = arguments_of(problem, shape);
  const std::int64_t partials = lay_out_partials(problem, tile_rows, shape);
  const std::size_t partial_bytes = 2 * (sums_of(shape) == Sums::float64 ? sizeof(double) : sizeof(float));
  if (partials > 0) {
    shape.arrays[arguments.size()].element_bytes = static_cast<int>(partial_bytes);
    arguments.push_back({steps.add_buffer(static_cast<std::size_t>(partials) * partial_bytes)});
  }
  const std::int64_t lines = std::ranges::max(shape.outputs, {}, &device::Output::result_lines).result_lines;
  const bool has_indices = problem.grouping || problem.a_encoding.has_order || problem.b_encoding.has_order;
  steps.add([launcher = std::make_shared<const Launcher>(context, shape, std::move(arguments)), plain, engine,
             lines, has_indices](const Frame& frame) {
    const Launch& launch = engine && suits_block_loads(frame.slots) ? *engine : plain;
    launcher->run(launch, "multiply", frame);
    if (lines > 0)
      launcher->run({launch.program, at_most_enough(divide_up(lines, fold_items)), fold_items}, "fold",
                    frame);
    if (has_indices) launcher->run(plain, "check_indices", frame);
  });
  return steps;
}

Step quantizing_step(const Context& context, const formats::Job& job, Handle program) {
  const device::Shape shape = quantizing_shape(job);
  const auto& [dense, data, scale] = job.places;
  std::vector<Argument> arguments{{dense}, {data}, {scale}};
  if (job.constants.pass == formats::Pass::fill) arguments = {{}, {}, {dense}};
  const Launch launch{program, at_most_enough(shape.batches * shape.blocks.down * shape.blocks.across),
                      quantizing_work_items};
  return [launcher = std::make_shared<const Launcher>(context, shape, std::move(arguments)),
          launch](const Frame& frame) { launcher->run(launch, "quantize", frame); };
}

}  // namespace tilemul::xpu
