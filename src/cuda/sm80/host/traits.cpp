// Derives the sm80 kernel's constants, one resource at a time. Each step returns why it refuses, or nothing.
#include "cuda/sm80/host/traits.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/arithmetic.hpp"
#include "cuda/common/host/epilogue_task.hpp"
#include "cuda/common/host/partition.hpp"

namespace tilemul::cuda::sm80 {
namespace {

using namespace device::sm80;  // NOLINT(google-build-using-namespace): this file fills in its structs.
using Reason = std::string_view;

constexpr int most_warps = 8;  // With more, a thread could not have all 255 registers.

bool is_power_of_two(int value, int least, int most) {
  return std::has_single_bit(static_cast<unsigned>(value)) && value >= least && value <= most;
}

Reason check_tile(const Task& task, const KernelConfig& config) {
  const int least_columns = block_columns * (config.swapped ? 1 : task.b.halves);
  if (!is_power_of_two(config.tile_m, block_rows, 256) ||
      !(is_power_of_two(config.tile_n, least_columns, 256) || config.tile_n == 192)) {
    return "a tile has 16 to 256 rows and 8 to 256 columns, both powers of two but for 192 columns, and at "
           "least 8 gates";
  }
  if (config.tile_n == 192 && (config.swapped ? task.a : task.b).mn_major)
    return "192 columns need an operand that is contiguous along K";
  if (config.cluster_blocks() > 1) return "this family has no clusters";
  if (!is_power_of_two(config.k_slices, 1, most_warps)) return "1, 2, 4 or 8 warps join";
  if (!is_power_of_two(task.bytes_of_k(config.tile_k), least_depth_bytes(task, config), 1024)) {
    return "a stage's depth is a power of two of up to 1024 bytes, with at least 128 for each warp of a "
           "join; "
           "64 suffice for dense operands whose sums are not promoted";
  }
  return config.blocks_per_sm > 8 ? "at most 8 blocks share an SM" : Reason{};
}

Method method_of(const Task& task, const Input& left, Features features) {
  if (left.is_decoded()) return Method::decoded;
  if (left.positions) return Method::sparse;
  if (left.element == DType::float64) return Method::float64;
  if (task.is_true_float32) return Method::float32;
  if (features.scaled_mma && (is_float8(left.element) || left.element == DType::float4_e2m1fn))
    return Method::block_scaled;
  return is_float8(left.element) && !task.hardware.architecture().has_float8 ? Method::widened
                                                                             : Method::dense;
}

// An estimate from above, of the accumulators, two slices, and the rest.
int registers_of(const Task& task, const Constants& kernel) {
  const int rows = kernel.row_blocks();
  const int columns = kernel.column_blocks();
  const int accum =
      rows * columns * (device::size_of(kernel.epilogue.sum) + (kernel.promoted_depth > 0 ? 4 : 0));
  int slices = 2 * (4 * rows + 2 * columns);
  // Where mma.sync is not the tensor cores' own instruction, ptxas widens FP8 too, and sparse FP8 at great
  // cost.
  const bool widens =
      kernel.method == Method::widened ||
      (is_float8(kernel.right_input) && task.hardware.architecture().tensor_cores != TensorCores::mma_sync);
  if (widens) slices += (kernel.method == Method::sparse ? 36 : 4) * (rows + columns);
  if (kernel.method == Method::sparse || kernel.method == Method::decoded) slices += 4 * (rows + columns);
  if (kernel.scales_in_mma())
    slices +=
        (kernel.left_scales.slots > 0 ? 2 * rows : 0) + (kernel.right_scales.slots > 0 ? 2 * columns : 0);
  if (kernel.method == Method::float32) slices = 16 * (rows + columns) + (kernel.k_slices > 1 ? 4 : 0);
  const auto copies = [&](const SmemOperand& operand) {
    return operand.lines() * operand.line_bytes() / device::unit_bytes / kernel.threads();
  };
  const auto scales = [&](const SmemScales& operand, int lines) {
    return operand.slots == 0 ? 0 : 8 + 2 * operand.slots * lines / kernel.threads();
  };
  const int gathers =
      (kernel.left.gathered ? copies(kernel.left) : 0) + (kernel.right.gathered ? copies(kernel.right) : 0);
  const int loop = accum + slices + 2 * gathers + scales(kernel.left_scales, kernel.tile_m()) +
                   scales(kernel.right_scales, kernel.tile_n()) + 60;
  return std::max(loop, 128);
}

// Larger parts read less of shared memory, so the tile is cut only until the registers suffice and every warp
// scheduler has a warp. Warps side by side would decode the same weights, so those tiles are cut across the
// rows first.
Reason assign_warps(const Task& task, const KernelConfig& config, Constants& kernel) {
  for (kernel.row_warps = kernel.column_warps = 1; kernel.threads() <= most_warps * device::warp_threads;) {
    const int budget = std::min(65536 / (kernel.threads() * config.blocks_per_sm) / 8 * 8, 255);
    const bool indivisible = kernel.row_blocks() == 1 && kernel.column_blocks() == 1;
    const int scaled_lines = std::max(kernel.left_scales.slots > 0 ? kernel.tile_m() : 0,
                                      kernel.right_scales.slots > 0 ? kernel.tile_n() : 0);
    const int least_threads =
        std::max({indivisible ? 0 : device::warpgroup_threads, scaled_lines,
                  std::max(kernel.left.line_bytes(), kernel.right.line_bytes()) / device::unit_bytes});
    if (kernel.threads() >= least_threads && registers_of(task, kernel) <= budget) return {};
    if (indivisible) break;
    const int height = kernel.row_blocks() * block_rows * (kernel.method == Method::decoded ? 2 : 1);
    const bool across_rows = kernel.row_blocks() > 1 && height > kernel.column_blocks() * block_columns;
    (across_rows ? kernel.row_warps : kernel.column_warps) *= 2;
    if (kernel.column_blocks() == 3) break;  // They are fetched in pairs.
  }
  return "its sums do not fit in the registers";
}

// TMA follows no index, and along a ragged K it would read on into the next group.
bool suits_tma(const Task& task, const SmemOperand& operand) {
  constexpr int longest_box = 256;
  return !operand.gathered && !task.has_ragged_k() && operand.step_bytes >= device::unit_bytes &&
         (!operand.mn_major || operand.lines() <= longest_box);
}

void lay_out_stage(const Task& task, const Input& left, const Input& right, Features features,
                   Constants& kernel) {
  // TMA swizzles by the address, so each operand must start where its pattern does.
  const int alignment_bytes = device::widest_swizzle_bytes * (features.tma ? 8 : 1);
  const int depth = kernel.scheduling.tile_k;
  const auto add = [&](const Input& input, bool is_right, int element_bytes, int step_bytes) {
    kernel.stage_bytes = round_up(kernel.stage_bytes, alignment_bytes);
    const SmemOperand operand{
        .follows_columns = is_right,
        .mn_major = input.mn_major,
        .gathered = input.gathers_rows && !input.is_prepared(),
        .padded_groups = task.has_ragged_k() && input.is_prepared(),
        .extent = is_right ? kernel.scheduling.tiling.tile_n : kernel.scheduling.tiling.tile_m,
        .halves = input.halves,
        .element_bytes = element_bytes,
        .step_bytes = step_bytes,
        .offset_bytes = kernel.stage_bytes,
        .by_tma = false};
    kernel.stage_bytes += operand.lines() * operand.line_bytes();
    return operand;
  };
  const auto add_scales = [&](const Input& input, int lines) -> SmemScales {
    if (!input.depth_scale) return {};
    const std::int64_t block = input.depth_scale->block_depth;
    constexpr int mma_block = 32;  // The longest that the tensor cores take.
    const int longest = kernel.scales_in_mma() ? mma_block : depth;
    const int slot_depth =
        block == whole_axis ? longest : static_cast<int>(std::gcd<std::int64_t>(block, longest));
    const SmemScales operand{.slots = depth / slot_depth,
                             .slot_depth = slot_depth,
                             .element = input.depth_scale->array.element,
                             .skips_blocks = input.skips_blocks,
                             .offset_bytes = kernel.stage_bytes};
    kernel.stage_bytes += operand.slots * lines * (kernel.scales_in_mma() ? 1 : input.zeros ? 8 : 4);
    return operand;
  };

  const int bytes = std::max(task.bytes_of_k(1), 1);  // FP4 is loaded by the byte.
  const int step_bytes = task.bytes_of_k(depth);
  const int left_step_bytes =
      left.is_decoded() ? depth * left.decoding.bits() / 8 : step_bytes / (left.positions ? 2 : 1);
  kernel.left = add(left, false, std::max(device::size_of(left.element), 1), left_step_bytes);
  kernel.right = add(right, true, bytes, step_bytes);
  kernel.left.by_tma = features.tma && suits_tma(task, kernel.left);
  kernel.right.by_tma = features.tma && suits_tma(task, kernel.right);
  // Four bits for four elements, or for two of tf32.
  if (left.positions) kernel.positions = add(left, false, 1, depth / (bytes == 4 ? 4 : 8));
  kernel.left_scales = add_scales(left, kernel.tile_m());
  kernel.right_scales = add_scales(right, kernel.tile_n());
  kernel.stage_bytes = round_up(kernel.stage_bytes, alignment_bytes);
}

// Threads follow the first matrix's fast axis.
void plan_epilogue(const Task& task, Constants& kernel) {
  const auto matrix =
      std::ranges::find(task.results(), device::ResultKind::matrix, &device::EpilogueOutput::kind);
  kernel.out_m_major = matrix != task.results().end() && task.arrays[matrix->array].m_major;

  int values = 0;  // For each element.
  for (const device::EpilogueInput& input : task.inputs())
    values += input.access == device::AccessPattern::strided ? input.halves() : 0;
  for (const device::EpilogueOutput& result : task.results())
    values += result.is_reduction() ? 0 : result.halves();
  kernel.batch_chunks = values <= 5 ? 4 : values <= 10 ? 2 : 1;

  if (task.epilogue.reduces(device::Along::m))
    kernel.m_span = std::gcd(kernel.passes > 1 ? kernel.run_m() : kernel.result_m(), invariant_span);
  if (task.epilogue.reduces(device::Along::n))
    kernel.n_span = std::gcd(kernel.result_n() / task.b.halves, invariant_span);
}

Reason lay_out_shared_memory(const Task& task, const KernelConfig& config, KernelTraits& traits) {
  constexpr int most_stages = 8;
  constexpr int system_bytes = 1024;  // Of each block.
  Constants& kernel = traits.constants;
  const int barriers_bytes = kernel.has_tma() ? most_stages * barrier_bytes : 0;
  const int free_bytes = (task.hardware.shared_bytes_per_block + system_bytes) / config.blocks_per_sm -
                         system_bytes - barriers_bytes;
  const int possible = free_bytes / kernel.stage_bytes;
  // TMA refills a stage at once, and so has a whole step's time even with two.
  const bool has_only_tma = kernel.left.by_tma && kernel.right.by_tma;
  const int least_by_default = has_only_tma && config.blocks_per_sm == 1 ? 2 : 3;
  kernel.stages = config.stages > 0 ? config.stages : std::clamp(possible, least_by_default, most_stages);
  if (kernel.stages > possible) return "the stages do not fit in shared memory";
  if (kernel.stages < 2) return "this family needs at least 2 stages";
  if (kernel.has_tma() && kernel.stages > most_stages) return "TMA fills at most 8 stages";
  const int sum_bytes = kernel.k_slices * kernel.result_m() * kernel.sum_pitch_bytes();
  const bool is_divisible = (kernel.swapped ? kernel.column_blocks() : kernel.row_blocks()) % 2 == 0;
  // The sums should need no more room than the stages. But several blocks on an SM could not spare the
  // registers for the second half.
  kernel.passes =
      sum_bytes > kernel.stages * kernel.stage_bytes && is_divisible && config.blocks_per_sm == 1 ? 2 : 1;
  kernel.barriers_offset_bytes = std::max(kernel.stages * kernel.stage_bytes, sum_bytes / kernel.passes);
  traits.shared_bytes = kernel.barriers_offset_bytes + barriers_bytes;
  return kernel.barriers_offset_bytes > free_bytes ? "its sums do not fit in shared memory" : Reason{};
}

}  // namespace

// A step needs two slices, and a run of promoted sums must end within it. Threads that copy 64-byte lines
// cover 64 of them at once, which does not divide 96 gates. A slice of NVFP4 spans 128 bytes.
int least_depth_bytes(const Task& task, const KernelConfig& config) {
  const bool is_plain = !task.a.must_be_left() && !task.b.must_be_left() && task.promotion_depth == 0 &&
                        !task.is_true_float32 && task.input_element() != DType::float64 &&
                        task.input_bits() > 4;
  const bool has_96_gates = config.tile_n == 192 && !config.swapped && task.b.halves > 1;
  return is_plain && config.k_slices == 1 && !has_96_gates ? device::widest_swizzle_bytes / 2
                                                           : device::widest_swizzle_bytes * config.k_slices;
}

KernelTraits traits_of(const Task& task, const KernelConfig& config, Features features) {
  Reason reason = check_tile(task, config);
  if (reason.empty()) reason = check_scheduling(task, config);
  if (reason.empty() && task.epilogue.quantizes()) reason = "this family does not quantise in its epilogue";
  if (!reason.empty()) return {.refusal = reason};

  const Input& left = config.swapped ? task.b : task.a;
  const Input& right = config.swapped ? task.a : task.b;
  KernelTraits traits;
  Constants& kernel = traits.constants;
  kernel.left_input = left.is_decoded() ? right.element : left.element;
  kernel.right_input = right.element;
  kernel.method = method_of(task, left, features);
  kernel.decoding = left.decoding;
  kernel.scheduling = scheduling_of(task, config);
  kernel.swapped = config.swapped;
  kernel.k_slices = config.k_slices;
  // As float16, FP8 is summed in float32 anyway.
  const bool needless = kernel.method == Method::widened && !left.depth_scale && !right.depth_scale;
  // A run must end within a warp's part of a stage, and for the same bits it must not depend on the tile.
  const int longest_run = task.k_of_bytes(device::widest_swizzle_bytes);
  kernel.promoted_depth = needless ? 0 : std::min(task.promotion_depth, longest_run);
  lay_out_stage(task, left, right, features, kernel);
  kernel.epilogue = task.epilogue;

  reason = assign_warps(task, config, kernel);
  if (reason.empty()) reason = lay_out_shared_memory(task, config, traits);
  if (reason.empty()) reason = check_partials(task, config);
  if (!reason.empty()) return {.refusal = reason};
  plan_epilogue(task, kernel);
  return traits;
}

}  // namespace tilemul::cuda::sm80
