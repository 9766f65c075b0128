// What an epilogue takes of a consumer's registers and time. The registers were found by compiling: the tests
// fail if the keywords' kernels or the example programs' spill. A program that spills all the same is only
// slower.
#include <algorithm>

#include "cuda/sm90/host/epilogue.hpp"

namespace tilemul::cuda::sm90 {
namespace {

using namespace device::sm90;  // NOLINT(google-build-using-namespace): this file reads its structs.
using device::AccessPattern;
using device::EpilogueInput;
using device::EpilogueOutput;
using device::ResultKind;

// Whether the threads load it from global memory in the epilogue.
bool is_loaded_late(const Constants& kernel, int index) {
  const AccessPattern access = kernel.epilogue.inputs[index].access;
  return (access == AccessPattern::pairs || access == AccessPattern::strided) &&
         kernel.source.inputs[index].boxes == 0;
}

bool reduces_across_warps(const Constants& kernel, const EpilogueOutput& result) {
  return result.is_reduction() && (result.reduced == device::Along::m) != kernel.swapped;
}

// A subtile's worth of loads is in flight at once.
int load_registers(const Constants& kernel) {
  int count = 0;
  for (int index = 0; index < kernel.epilogue.input_count; ++index) {
    const EpilogueInput& input = kernel.epilogue.inputs[index];
    if (kernel.source.has_ring && input.paired && kernel.source.inputs[index].boxes > 0) count += 8;
    if (!is_loaded_late(kernel, index)) continue;
    const int loads = input.access == AccessPattern::pairs ? 1 : 2;
    count += input.kind == device::InputKind::table ? input.halves() * kernel.store.columns * loads / 3 : 64;
  }
  return std::min(count, 128);
}

// Beyond one box of a matrix.
int result_registers(const Task& task, const Constants& kernel) {
  const int columns = std::min(kernel.store.columns, kernel.tiling().tile_n);
  const int tile_values = kernel.result_blocks() * kernel.tiling().tile_n / 2;
  int boxes = 0;
  int count = std::max(task.code.quantized_values - kernel.epilogue.halves(), 0) * tile_values;
  int quantizers = 0;
  int partials = 0;
  for (const EpilogueOutput& result : task.results()) {
    if (result.kind == ResultKind::matrix) {
      boxes += result.halves() * std::max(device::size_of(result.element), 2) * columns / 8;
    } else if (result.is_quantized()) {
      count += ++quantizers > task.code.quantized_values ? tile_values / 2 : 8;
    } else {
      partials += device::partial_numbers(result.kind) * result.stored_halves();
    }
  }
  const bool is_one_box = kernel.epilogue.result_count == 1 && !kernel.epilogue.results[0].paired;
  return count + 8 * std::max(partials - 1, 0) + (is_one_box ? 0 : std::max(boxes - 24, 0));
}

// Lines of over 128 bytes are not swizzled, so their banks conflict.
double conflicts_of(const BoxLayout& layout) {
  return std::max(layout.full.line_bytes, layout.tail.line_bytes) > slab_depth_bytes ? 1.0 : 0.0;
}

// Whether some tiles' lines start within a unit of so many bytes, which memory then moves twice.
bool straddles(const Constants& kernel, const BoxLayout& layout, int bytes) {
  const BoxShape& shape = layout.full.columns > 0 ? layout.full : layout.tail;
  return !layout.transposed && shape.line_bytes / shape.columns * kernel.tiling().tile_n % bytes != 0;
}

double input_effort(const Task& task, const Constants& kernel) {
  double effort = 0;
  for (int index = 0; index < kernel.epilogue.input_count; ++index) {
    const EpilogueInput& input = kernel.epilogue.inputs[index];
    const BoxLayout& layout = kernel.source.inputs[index];
    if (is_loaded_late(kernel, index)) {
      // Ping-pong hides the wait for a table's rows. A lone consumer has fewer of a matrix's loads in flight.
      const double of_table = kernel.pingpong ? 1.0 : 4.0;
      const double of_matrix = kernel.tile_consumers() == 1 ? 4.0 : 2.5;
      const double latency = input.kind == device::InputKind::table ? of_table : of_matrix;
      effort += latency * input.halves() * (input.access == AccessPattern::pairs ? 1 : 2);
    } else if (layout.boxes > 0) {
      const bool is_wasteful = layout.full.line_bytes <= 64 && straddles(kernel, layout, 64);
      effort +=
          conflicts_of(layout) + input.halves() * ((kernel.pingpong ? 0.5 : 0.9) + (is_wasteful ? 1 : 0));
    } else if (task.arrays[static_cast<std::size_t>(index)].array.strides[n_axis] != 0) {
      effort += 0.1;
    }
  }
  // With one buffer, each subtile waits for memory. So many activations fit into that time.
  constexpr double waited_activations = 14000;
  if (kernel.source.has_ring && kernel.source.stage_subtiles == 1)
    effort += waited_activations / (kernel.store.rows * kernel.store.columns);
  return effort;
}

double result_effort(const Constants& kernel) {
  // The ratio of a plain store's cost to an activation's.
  constexpr double per_matrix = 0.6;
  double effort = 0;
  int matrices = 0;
  for (int index = 0; index < kernel.epilogue.result_count; ++index) {
    const EpilogueOutput& result = kernel.epilogue.results[index];
    if (result.is_reduction()) {
      const double merges = reduces_across_warps(kernel, result) ? 1.2 : 0.4;
      effort += merges * result.halves() * (result.kind == ResultKind::logsumexp ? 3.5 : 1);
      continue;
    }
    const BoxLayout& layout = kernel.store.results[index];
    matrices += result.halves();
    effort += result.halves() *
              (conflicts_of(layout) + (layout.by_tma ? 0.0 : 1.5) + (straddles(kernel, layout, 32) ? 1 : 0));
    if (result.is_quantized()) effort += (kernel.swapped ? result.block_m : result.block_n) == 1 ? 2.5 : 1.2;
  }
  return effort + per_matrix * std::max(matrices - 1, 0);
}

}  // namespace

int prefetch_registers(const Constants& kernel) {
  // The other figures leave room for so many scalars.
  int free_scalars = 2;
  int count = 0;
  for (int vector = 0; vector < first_input_vector + kernel.epilogue.input_count; ++vector) {
    const EpilogueInput input = vector_of(kernel.epilogue, vector);
    if (!input.is_vector()) continue;
    if (input.access == AccessPattern::uniform && vector >= first_input_vector && free_scalars-- > 0)
      continue;
    const int halves = std::max(input.halves() / kernel.epilogue.halves(), 1);
    const int words = device::size_of(input.element) > 4 ? 2 : 1;
    count += halves * words * (input.access == AccessPattern::per_row ? 2 * kernel.row_blocks : 2);
  }
  return count;
}

int epilogue_registers(const Task& task, const Constants& kernel) {
  const EpilogueOutput& first = kernel.epilogue.results[0];
  const int loads = load_registers(kernel);
  const bool has_sources = kernel.source.subtile_bytes > 0;
  const bool bare = kernel.epilogue.result_count == 1 && first.kind == ResultKind::matrix && !first.paired &&
                    task.code.operations == (has_sources ? 1 : 0) && task.code.activations == 0 &&
                    loads == 0 && prefetch_registers(kernel) == 0 && !kernel.is_list;
  if (bare && has_sources) return 40;
  if (bare)
    return device::size_of(first.element) != 2                ? 48
           : kernel.scheduling.ragged == device::Ragged::none ? 32
                                                              : 40;
  // ptxas overlaps several elements' long chains of operations.
  const int chains =
      std::min(2 * std::max(task.code.live_values - 8, 0), 64) + (task.code.activations > 2 ? 16 : 0);
  // An integer epilogue works in pairs of registers.
  return 48 + loads + (kernel.epilogue.number == DType::int64 ? 48 : 0) + result_registers(task, kernel) +
         std::max(prefetch_registers(kernel) - 8, 0) + chains;
}

double epilogue_effort(const Task& task, const Constants& kernel) {
  const double effort = task.code.activations + input_effort(task, kernel) + result_effort(kernel);
  // The epilogue is unrolled, and past so much for one thread it overflows the instruction cache.
  constexpr double cached_effort = 1000;
  const int thread_values = kernel.result_blocks() * kernel.tiling().tile_n / 2;
  return effort * thread_values > cached_effort ? 1.6 * effort : effort;
}

}  // namespace tilemul::cuda::sm90
