// Rounds 4-bit weights to float8_e4m3fn, with one scale for each row.
//
// That scale comes from the row's stored scales, so the codes are read once. It makes the largest of those a
// power of two, so no weight is rounded in a row that has one scale, nor in MXFP4 until it underflows.
#pragma once

#include "cuda/common/device/decoder.cuh"
#include "cuda/common/device/sweep.cuh"
#include "cuda/convert/device/requantize_interface.cuh"

namespace tilemul::device::convert {

template <Requantizing format>
class RowRequantizer {
 public:
  __forceinline__ RowRequantizer(const RequantizeParams& params, Position row) : params_(params), row_(row) {}

  __forceinline__ void run(uint32 lane) const {
    const float scale = choose_scale(lane);
    if (lane == 0) {
      const float factor =
          format.has_row_scale ? ptx::load_global(address_of<float>(params_.row_scales, row_)) : 1.0F;
      ptx::store_global(address_of<float>(params_.out_scales, row_), scale * factor);
    }
    // All of a batch's loads are issued before its first store, which the compiler would not move them past.
    const uint32 units = params_.row_units;
    for (uint32 first = lane; first < units; first += batch_units * warp_threads) {
      Loaded batch[batch_units];
#pragma unroll
      for (int i = 0; i < batch_units; ++i) batch[i] = load(least(first + i * warp_threads, units - 1));
#pragma unroll
      for (int i = 0; i < batch_units; ++i) {
        if (const uint32 unit = first + i * warp_threads; unit < units) store(batch[i], unit, scale);
      }
    }
  }

 private:
  using Unit = Vector<uint32, 4>;
  using Codes = Decoder<Decoding{.code = format.code,
                                 .layout = CodeLayout::interleaved,
                                 .scaled = true,
                                 .has_zeros = format.has_zeros,
                                 .scale = DType::float16,
                                 .result = DType::float16}>;
  static constexpr int batch_units = 4;

  struct Loaded {
    Unit codes;
    float scale;
    uint32 zero;
  };

  template <class T>
  __forceinline__ T of_group(const Strided& array, uint32 group) const {
    return ptx::load_global(address_of<T>(array, row_) + group * array.column_stride);
  }
  __forceinline__ float scale_of(uint32 group) const {
    return widen<format.scale, float>(of_group<BitsOf<format.scale>>(params_.scales, group));
  }
  __forceinline__ uint32 zero_of(uint32 group) const {
    return format.has_zeros ? of_group<uint8>(params_.zeros, group) : 8;
  }

  // No weight is more than 256 times this. It is NaN if any scale is.
  __forceinline__ float choose_scale(uint32 lane) const {
    float scale = 0x1p-126F;
#pragma unroll 4
    for (uint32 group = lane; group < params_.row_groups; group += warp_threads) {
      const uint32 largest_code = format.code == DType::normal_float4   ? 1
                                  : format.code == DType::float4_e2m1fn ? 8
                                  : zero_of(group) <= 16                ? 16
                                                                        : 256;
      scale = ptx::maximum(scale, ptx::absolute(scale_of(group)) * (largest_code * 0x1p-8F));
    }
#pragma unroll
    for (int bit = 1; bit < warp_threads; bit *= 2)
      scale = ptx::maximum(scale, ptx::float_from_bits(ptx::shuffle(ptx::bits_of(scale), lane ^ bit)));
    return scale;
  }

  // For a unit of the result. Two neighbouring lanes read the same codes, so that a warp's store is
  // contiguous.
  __forceinline__ Loaded load(uint32 unit) const {
    const uint32 group = params_.group_size.quotient(unit * unit_bytes);
    const auto* const codes = reinterpret_cast<const Unit*>(address_of<uint8>(params_.codes, row_));
    return {ptx::load_global(codes + unit / 2), scale_of(group), zero_of(group)};
  }

  // A field of the four words is eight neighbouring columns.
  __forceinline__ void store(const Loaded& loaded, uint32 unit, float row_scale) const {
    const uint32 scale = Codes::scale_word(ptx::quotient(loaded.scale, row_scale));
    const auto two_bytes = [&](int pair) -> uint32 {
      const uint32 word = loaded.codes.values[pair % 4] >> unit % 2 * 8;
      return ptx::narrow_float16_pair(Codes::pair(word, pair / 4, scale, Codes::zero_word(loaded.zero)));
    };
    Unit bytes;
#pragma unroll
    for (int i = 0; i < 4; ++i) bytes.values[i] = two_bytes(2 * i) | two_bytes(2 * i + 1) << 16;
    ptx::store_global(reinterpret_cast<Unit*>(address_of<uint8>(params_.out, row_)) + unit, bytes);
  }

  const RequantizeParams& params_;
  Position row_;
};

template <Requantizing format>
__forceinline__ void requantize(const RequantizeParams& params) {
  for_each_item(params.sweep, [&](uint64 item) {
    const uint32 lane = take(item, warp_threads);
    Position row{};
    row.row = static_cast<int32>(take(item, params.rows));
    row.inner_batch = static_cast<int32>(item);
    RowRequantizer<format>(params, row).run(lane);
  });
}

}  // namespace tilemul::device::convert
