// Rounds the tiles of routing/tiles.hpp. A block takes a tile, and each thread keeps a patch of 8 x 8 in its
// registers while the maxima are found. A half-warp loads or stores one whole line of the tile at a time. So
// transposed codes pass through shared memory, in runs of 8 bytes.
#pragma once

#include "cuda/routing/device/patch.cuh"

namespace tilemul::device::moe {

template <TileConstants constants>
class Tile {
 public:
  // Where rows are gathered, tiles go down the columns, so that the part of the source in use stays in L2.
  __forceinline__ Tile(const TileParams& params, uint32 tile) : job_(params.job) {
    if constexpr (constants.gathers) {
      down_ = static_cast<int32>(params.down.remainder(tile));
      across_ = static_cast<int32>(params.down.quotient(tile));
    } else {
      const uint32 line = params.across.quotient(tile);
      across_ = static_cast<int32>(params.across.remainder(tile));
      down_ = static_cast<int32>(constants.is_padded ? line : params.down.remainder(line));
      matrix_ = static_cast<int32>(constants.is_padded ? 0 : params.down.quotient(line));
    }
    block_ = constants.is_padded
                 ? ptx::load_global(static_cast<const routing::RowBlock*>(job_.row_blocks.data) + down_)
                 : routing::row_block_at(down_ * side, job_.token_count, 0);
  }

  // All the block's threads must call it.
  __forceinline__ void quantize() {
    if (block_.rows == 0) return;
    patch_.load(job_, matrix_, block_, first_column());
    if constexpr (constants.scales_lines) choose_line_scales();
    if constexpr (constants.transposed_has_one_scale) patch_.forget_elements();
    if constexpr (!constants.scales_lines || constants.transposed_has_one_scale) choose_one_scale();
    if constexpr (constants.stores_straight) store_straight();
    if constexpr (constants.stores_transposed) stage_transposed();
    ptx::sync_block();
    if constexpr (constants.stores_transposed) store_transposed();
  }

 private:
  using Floats = formats::Floats;
  using Codes = Vector<uint32, 2>;
  static constexpr int side = routing::tile_side;
  static constexpr bool scales_rows = constants.scales_lines && constants.stores_straight;
  static constexpr bool scales_columns =
      constants.scales_lines && constants.stores_transposed && !constants.transposed_has_one_scale;

  __forceinline__ int32 first_column() const { return across_ * side + patch_column() * patch_side; }

  static __forceinline__ float largest_of(const Floats& values) {
    float largest = ptx::absolute(values[0]);
#pragma unroll
    for (int i = 1; i < patch_side; ++i) largest = ptx::maximum(largest, ptx::absolute(values[i]));
    return largest;
  }

  __forceinline__ void store_scale(const routing::Array& scales, int32 row, int32 column, float scale) const {
    Gpu::store(routing::matrix_at(scales, DType::float32, matrix_).at(DType::float32, row, column), scale);
  }

  // The warps' maxima take the place of the columns' scales.
  __forceinline__ void choose_one_scale() {
    static_assert(tile_threads / warp_threads == patch_side);
    float largest = largest_of(Floats::of([&](int i) { return largest_of(patch_.line_of(true, i)); }));
#pragma unroll
    for (uint32 distance = 1; distance < warp_threads; distance *= 2) {
      const uint32 other = ptx::shuffle(ptx::bits_of(largest), static_cast<int>(lane() ^ distance));
      largest = ptx::maximum(largest, ptx::float_from_bits(other));
    }
    if (lane() == 0) ptx::store_shared(ptx::shared_base() + tile_scales_offset + 4 * warp(), largest);
    ptx::sync_block();
    scale_ = routing::tile_scale<Gpu>(largest_of(load_floats(tile_scales_offset)));
    if (ptx::thread_index() != 0) return;
    if (!scales_rows && job_.scales.data != nullptr) store_scale(job_.scales, down_, across_, scale_);
    if (job_.transposed_scales.data != nullptr)
      store_scale(job_.transposed_scales, across_, down_ + block_.expert, scale_);
  }

  static __forceinline__ Floats load_floats(uint32 offset) {
    const auto low = ptx::load_shared<Vector<float, 4>>(ptx::shared_base() + offset);
    const auto high = ptx::load_shared<Vector<float, 4>>(ptx::shared_base() + offset + unit_bytes);
    return Floats::of([&](int i) { return (i < 4 ? low : high).values[i % 4]; });
  }

  // Of the patch's first row or column, among the tile's columns and then its rows.
  static __forceinline__ uint32 line_offset(bool is_row) {
    return 4 * static_cast<uint32>(is_row ? side + row_of(0) : patch_column() * patch_side);
  }

  __forceinline__ void share_maxima(bool of_rows) const {
    const uint32 address = ptx::shared_base() + tile_maxima_offset + line_offset(of_rows) +
                           (of_rows ? patch_column() : patch_row()) * tile_maxima_pitch;
#pragma unroll
    for (int first = 0; first < patch_side; first += 4) {
      Vector<float, 4> maxima;
#pragma unroll
      for (int i = 0; i < 4; ++i) maxima.values[i] = largest_of(patch_.line_of(of_rows, first + i));
      ptx::store_shared(address + 4 * first, maxima);
    }
  }

  // A thread finishes one column, or one row.
  __forceinline__ void choose_line_scales() {
    if constexpr (scales_rows) share_maxima(true);
    if constexpr (scales_rows && scales_columns) patch_.forget_elements();
    if constexpr (scales_columns) share_maxima(false);
    ptx::sync_block();
    const bool is_row = ptx::thread_index() >= side;
    if (is_row ? scales_rows : scales_columns) {
      const uint32 own = ptx::shared_base() + 4 * ptx::thread_index();
      float largest = 0;
#pragma unroll
      for (int patch = 0; patch < side_patches; ++patch)
        largest = ptx::maximum(largest,
                               ptx::load_shared<float>(own + tile_maxima_offset + patch * tile_maxima_pitch));
      const float scale = routing::tile_scale<Gpu>(largest);
      ptx::store_shared(own + tile_scales_offset, scale);
      const auto line = static_cast<int32>(ptx::thread_index() % side);
      if (is_row && line < block_.rows) store_scale(job_.scales, block_.first_row + line, across_, scale);
      if (!is_row && across_ * side + line < job_.columns)
        store_scale(job_.transposed_scales, across_ * side + line, down_ + block_.expert, scale);
    }
    ptx::sync_block();
  }

  // Calls store(line, codes) for each row or column of the patch.
  template <class Store>
  __forceinline__ void encode(bool by_rows, Store store) {
    patch_.forget_elements();
    const Floats scales = (by_rows ? scales_rows : scales_columns)
                              ? load_floats(tile_scales_offset + line_offset(by_rows))
                              : Floats::of([&](int) { return scale_; });
#pragma unroll
    for (int line = 0; line < patch_side; ++line) {
      const Gpu::Divisor divisor(scales[line]);
      const Floats values = patch_.line_of(by_rows, line);
      const formats::Run run =
          Gpu::narrow(routing::tile_element, Floats::of([&](int i) { return divisor.divide(values[i]); }));
      store(line, Codes{{run.words[0], run.words[1]}});
    }
  }

  // Up to `count` of them, which is at least 1.
  static __forceinline__ void store_codes(const routing::Array& out, int64 row, int32 column, int32 count,
                                          Codes codes) {
    if constexpr (constants.is_aligned) {
      Gpu::store(out.at(routing::tile_element, row, 0) + column, codes);
    } else {
#pragma unroll 1
      for (int i = 0; i < least(count, int32{patch_side}); ++i) {
        Gpu::store(out.at(routing::tile_element, row, column + i),
                   static_cast<uint8>((i < 4 ? codes.values[0] : codes.values[1]) >> i % 4 * 8));
      }
    }
  }

  __forceinline__ void store_straight() {
    const routing::Array out = routing::matrix_at(job_.quantized, routing::tile_element, matrix_);
    const int32 count = job_.columns - first_column();
    const int32 rows = count > 0 ? block_.rows - row_of(0) : 0;
    encode(true, [&](int i, Codes codes) {
      if (i < rows) store_codes(out, block_.first_row + row_of(0) + int64{i}, first_column(), count, codes);
    });
  }

  // The swizzle gives each lane of a half-warp its own banks, whether they differ in `patch` or in `run`.
  static __forceinline__ uint32 staged(int32 patch, int line, int32 run) {
    return ptx::shared_base() + (patch * patch_side + line) * side + (run ^ patch) * sizeof(Codes);
  }

  // The repeated rows become the padding's zeros.
  __forceinline__ void stage_transposed() {
    const int32 rows = greatest(block_.rows - row_of(0), 0);
    const uint64 kept = constants.is_padded && rows < patch_side ? (uint64{1} << 8 * rows) - 1 : ~uint64{0};
    encode(false, [&](int j, Codes codes) {
      codes.values[0] &= static_cast<uint32>(kept);
      codes.values[1] &= static_cast<uint32>(kept >> 32);
      ptx::store_shared(staged(patch_column(), j, patch_row()), codes);
    });
  }

  __forceinline__ void store_transposed() const {
    const routing::Array out = routing::matrix_at(job_.transposed, routing::tile_element, matrix_);
    const int32 first_line = across_ * side + row_of(0);
    const int32 count = (constants.is_padded ? side : block_.rows) - patch_column() * patch_side;
    if (first_line >= job_.columns || count <= 0) return;
#pragma unroll
    for (int i = 0; i < patch_side; ++i) {
      if (!constants.is_aligned && first_line + i >= job_.columns) break;
      store_codes(out, first_line + int64{i}, down_ * side + patch_column() * patch_side, count,
                  ptx::load_shared<Codes>(staged(patch_row(), i, patch_column())));
    }
  }

  const routing::Params& job_;
  int32 matrix_ = 0;
  int32 down_ = 0;
  int32 across_ = 0;
  routing::RowBlock block_{};
  float scale_ = 1;
  Patch<constants> patch_;
};

template <TileConstants constants>
__forceinline__ void quantize_tiles(const TileParams& params) {
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
#pragma unroll 1
  for (uint32 tile = ptx::block_index(); tile < params.sweep.items; tile += ptx::block_count())
    Tile<constants>(params, tile).quantize();
}

}  // namespace tilemul::device::moe
