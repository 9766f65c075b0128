// Chooses the constants and the grid of the passes of routing/tiles.hpp.
#include <algorithm>

#include "cuda/common/host/printing.hpp"
#include "cuda/common/host/program.hpp"
#include "cuda/routing/device/tiles_interface.cuh"
#include "cuda/routing/host/steps.hpp"

namespace tilemul::cuda {

TILEMUL_PRINT_MEMBERS(device::moe::TileConstants, source, gathers, is_padded, scales_lines,
                      transposed_has_one_scale, stores_straight, stores_transposed, is_aligned)

namespace {

namespace moe = device::moe;

// For an array with this many columns, or an absent one.
bool has_aligned_runs(const routing::Array& array, std::int64_t columns) {
  const int bytes = device::size_of(array.dtype);
  const std::int64_t offsets =
      reinterpret_cast<std::intptr_t>(array.data) | array.row_stride * bytes | array.matrix_stride * bytes;
  return array.data == nullptr || (array.column_stride == 1 && columns % moe::patch_side == 0 &&
                                   offsets % std::min(moe::patch_side * bytes, device::unit_bytes) == 0);
}

moe::TileConstants constants_of(const routing::Params& job) {
  const bool is_padded = job.row_blocks.data != nullptr;
  return {.source = job.tokens.dtype,
          .gathers = job.rows.data != nullptr,
          .is_padded = is_padded,
          .scales_lines = job.tiles.scales_lines,
          .transposed_has_one_scale = job.tiles.transposed_has_one_scale,
          .stores_straight = job.quantized.data != nullptr,
          .stores_transposed = job.transposed.data != nullptr,
          .is_aligned = has_aligned_runs(job.tokens, job.columns) &&
                        has_aligned_runs(job.quantized, job.columns) &&
                        has_aligned_runs(job.transposed, is_padded ? routing::tile_side : job.token_count)};
}

}  // namespace

Step tiles_step(const routing::Job& job, Driver& driver, KernelStore& store, const Hardware& gpu,
                const Settings& settings) {
  const routing::Tiles& tiles = job.params.tiles;
  const bool pads = job.pass == routing::Pass::pad_groups;
  const int across = std::max(routing::tiles_along(job.params.columns), 1);
  const std::int64_t items = pads ? round_up(job.params.experts, device::warp_threads)
                                  : std::int64_t{across} * tiles.row_blocks * tiles.matrices;
  const moe::TileParams planned{
      .job = job.params,
      .sweep = {.items = static_cast<device::uint64>(items), .block_threads = moe::tile_threads},
      .down = device::Divisor(static_cast<device::uint32>(tiles.row_blocks)),
      .across = device::Divisor(static_cast<device::uint32>(across))};
  const moe::TileConstants constants = pads ? moe::TileConstants{} : constants_of(job.params);

  // Under an SM limit there is one block for each SM, and none starts early on those that the caller has
  // kept.
  const bool is_limited = settings.max_sms > 0 && settings.max_sms < gpu.sm_count;
  const std::int64_t blocks = pads ? divide_up(items, moe::tile_threads) : items;
  LaunchShape shape{
      .blocks = static_cast<unsigned>(is_limited ? std::min<std::int64_t>(blocks, settings.max_sms) : blocks),
      .threads = moe::tile_threads};
  shape.shared_bytes = pads ? 0 : moe::tile_shared_bytes(constants);
  shape.dependent = !is_limited && gpu.architecture().has_dependent_launch;

  // A block waits for memory up to three times in a row, so several share an SM where their registers allow.
  const bool is_light = constants.is_aligned && device::size_of(constants.source) == 2;
  const bool stores_both = constants.stores_straight && constants.stores_transposed;
  const std::string_view function = pads ? "pad_groups" : "quantize_tiles";
  Program program = program_of({.name = concat("tilemul_moe_", function),
                                .header = concat("routing/device/", function, ".cuh"),
                                .constants = concat("moe::TileConstants constants", print(constants)),
                                .function = concat("moe::", function),
                                .params = "moe::TileParams",
                                .threads = moe::tile_threads,
                                .blocks_per_sm = !is_light     ? 1
                                                 : stores_both ? 2
                                                               : 3});
  program.target = gpu.architecture().target;
  const int device = job.device.index;
  KernelHandle const kernel = store.get(device, program, shape.shared_bytes, settings);
  return [&driver, device, kernel, planned, shape](const Frame& frame) {
    moe::TileParams params = planned;
    routing::bind(frame, params.job);
    driver.launch(device, kernel, shape, &params, sizeof params, frame.stream);
  };
}

}  // namespace tilemul::cuda
