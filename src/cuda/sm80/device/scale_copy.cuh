// Brings scales that change along K, and their zero points, into the stages. They may have any type and
// strides, so they pass through registers, where they spend one step.
#pragma once

#include "cuda/common/device/decoder.cuh"
#include "cuda/common/device/epilogue.cuh"
#include "cuda/sm80/device/stage.cuh"

namespace tilemul::device::sm80 {

template <const Constants& kernel, bool is_right>
class ScaleCopy {
  static constexpr SmemScales scales = is_right ? kernel.right_scales : kernel.left_scales;
  static constexpr SmemOperand operand = is_right ? kernel.right : kernel.left;
  static constexpr bool has_zeros = !is_right && kernel.decoding.has_zeros;

 public:
  static constexpr bool is_present = scales.slots > 0;

  // Those that the tensor cores apply stay as they are stored, with each slice's side by side.
  static constexpr bool is_for_mma = is_present && kernel.scales_in_mma();
  static constexpr int slice_slots = is_for_mma ? kernel.slice_depth() / scales.slot_depth : 1;
  static constexpr uint32 one = 0x7f;  // As float8_e8m0fnu.

  // For a row or column of the tile, in slice `index` of the warp's part of the step.
  static __forceinline__ uint32 slice_address(uint32 stage, uint32 line, int index) {
    constexpr int warp_slices = kernel.warp_depth() / kernel.slice_depth();
    return address_in_slice(stage, line, ThreadCoord<kernel>::k_slice() * warp_slices + index);
  }

  // The bits of a float or, for a decoded operand, the decoder's words: the scale, and then the zero point.
  using Entry = Vector<uint32, has_zeros ? 2 : 1>;

  // For a row or column of the tile, at `k` within the warp's part of the step.
  static __forceinline__ uint32 address(uint32 stage, uint32 line, int k) {
    constexpr int warp_slots = scales.slots / kernel.k_slices;
    const uint32 part = ThreadCoord<kernel>::k_slice();
    const uint32 slot =
        warp_slots > 0 ? part * warp_slots + k / scales.slot_depth : part * scales.slots / kernel.k_slices;
    return address_of_slot(stage, line, slot);
  }

  // What lies beyond an edge gets the last scale, so that nothing outside the array is read.
  __forceinline__ ScaleCopy(const Params& params, const Work& work, Position origin)
      : source_(is_right ? params.right_scales : params.left_scales),
        zero_stride_(params.zeros.depth_stride),
        depth_(work.depth) {
    if constexpr (is_present) {
      const bool up = own_line() >= operand.extent;
      int32 line =
          least((is_right ? origin.column : origin.row) + static_cast<int32>(own_line() % operand.extent),
                (is_right ? origin.end_column : origin.end_row) - 1);
      if constexpr (is_right == kernel.swapped) line = source_row<kernel.epilogue>(params.epilogue, line);
      first_scale_ = first_scale_of<T>(source_.scales, origin, line, up);
      if constexpr (scales.skips_blocks) {
        first_scale_ +=
            source_.block_depth.quotient(static_cast<uint32>(work.first_k)) * source_.scales.depth_stride;
      }
      if constexpr (has_zeros) first_zero_ = first_scale_of<uint8>(params.zeros, origin, line, up);
    }
  }

  __forceinline__ void fetch(uint32 step) {
    if constexpr (is_present) {
#pragma unroll
      for (int i = 0; i < entries; ++i) {
        uint32 k = step * kernel.scheduling.tile_k + own_slot(i) * scales.slot_depth;
        if constexpr (is_ragged) k = least(k, static_cast<uint32>(greatest(depth_ - 1, 0)));
        const uint32 block = least(source_.block_depth.quotient(k), source_.last_block);
        scales_[i] = ptx::load_global(first_scale_ + block * source_.scales.depth_stride);
        if constexpr (has_zeros) zeros_[i] = ptx::load_global(first_zero_ + block * zero_stride_);
      }
    }
  }

  __forceinline__ void store(uint32 stage) const {
    if constexpr (is_for_mma) {
#pragma unroll
      for (int i = 0; i < entries; ++i)
        store_for_mma(stage, own_slot(i), is_ragged && depth_ == 0 ? one : scales_[i]);
    } else if constexpr (is_present) {
      using Codes = Decoder<kernel.decoding>;
#pragma unroll
      for (int i = 0; i < entries; ++i) {
        const float scale = is_ragged && depth_ == 0 ? 1 : widen<scales.element, float>(scales_[i]);
        Entry entry{{ptx::bits_of(scale)}};
        if constexpr (kernel.method == Method::decoded) entry.values[0] = Codes::scale_word(scale);
        if constexpr (has_zeros) entry.values[1] = Codes::zero_word(zeros_[i]);
        ptx::store_shared(address_of_slot(stage, own_line(), own_slot(i)), entry);
      }
    }
  }

 private:
  using T = BitsOf<scales.element>;
  // A group's later scales may be anything, and even zeros cannot be multiplied by that.
  static constexpr bool is_ragged = kernel.scheduling.ragged == Ragged::depth;
  static constexpr int lines = operand.extent * operand.halves;
  static constexpr int slots_at_once = greatest(least(kernel.threads() / lines, int{scales.slots}), 1);
  static constexpr int entries = greatest(scales.slots / slots_at_once, 1);

  // Where there are more threads than entries, several write the same one.
  static __forceinline__ uint32 own_line() { return ptx::thread_index() % lines; }
  static __forceinline__ uint32 own_slot(int i) {
    return ptx::thread_index() / lines % slots_at_once + i * slots_at_once;
  }

  static __forceinline__ uint32 address_of_slot(uint32 stage, uint32 line, uint32 slot) {
    return stage + scales.offset_bytes + (slot * lines + line) * uint32{sizeof(Entry)};
  }

  static __forceinline__ uint32 address_in_slice(uint32 stage, uint32 line, uint32 slice) {
    return stage + scales.offset_bytes + (slice * lines + line) * slice_slots;
  }

  static __forceinline__ void store_for_mma(uint32 stage, uint32 slot, uint32 bits) {
    uint32 slice = slot / slice_slots;
    uint32 place = slot % slice_slots;
    if constexpr (scales.element == DType::float8_e4m3fn) {
      // A slice of NVFP4 has the first blocks of two units that lie 4 apart, and then their second blocks.
      const uint32 unit = slot / 2;
      slice = unit / 8 * 4 + unit % 4;
      place = unit / 4 % 2 + slot % 2 * 2;
      // The format has no negative scale, and the tensor cores would drop the sign. NaN is at least noticed.
      bits = bits > 0x80 ? 0x7f : bits & 0x7f;
    }
    ptx::store_shared(address_in_slice(stage, own_line(), slice) + place, static_cast<uint8>(bits));
  }

  const DepthScales& source_;
  int64 zero_stride_;
  int32 depth_;
  const T* first_scale_ = nullptr;
  const uint8* first_zero_ = nullptr;
  T scales_[entries] = {};
  uint8 zeros_[entries] = {};
};

}  // namespace tilemul::device::sm80
