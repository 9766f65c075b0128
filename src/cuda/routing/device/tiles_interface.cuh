// What the host tells the kernels of routing/tiles.hpp.
#pragma once

#include "cuda/common/device/interface.cuh"
#include "routing/tiles.hpp"

namespace tilemul::device::moe {

struct TileConstants {
  DType source = DType::float32;
  bool gathers = false;
  bool is_padded = false;
  bool scales_lines = false;
  bool transposed_has_one_scale = false;
  bool stores_straight = false;
  bool stores_transposed = false;
  bool is_aligned = false;  // Every run of eight elements is whole, contiguous and aligned.
};

struct TileParams {
  routing::Params job;
  Sweep sweep;
  Divisor down;  // The tiles of a matrix.
  Divisor across;
};

// A thread holds a square patch of a tile.
inline constexpr int patch_side = 8;
inline constexpr int side_patches = routing::tile_side / patch_side;
inline constexpr int tile_threads = side_patches * side_patches;

// Shared memory has the transposed tile, the scales, and then each patch's maxima. A line of those has the
// columns' and then the rows'. Its padding spreads a half-warp's stores over the banks.
inline constexpr uint32 tile_scales_offset = routing::tile_side * routing::tile_side;
inline constexpr uint32 tile_maxima_offset = tile_scales_offset + 4 * tile_threads;
inline constexpr uint32 tile_maxima_pitch = 4 * tile_threads + unit_bytes;

constexpr uint32 tile_shared_bytes(const TileConstants& constants) {
  return tile_maxima_offset + (constants.scales_lines ? side_patches * tile_maxima_pitch : 0);
}

}  // namespace tilemul::device::moe
