// One operand's scales for one tile, on their way from global memory to the pipeline.
//
// Scales may have any type and strides, so a loader can take them through its registers. But its loads queue
// behind the producer's, and the consumers' reads of shared memory behind them. So wherever a tile's scales
// are contiguous and need no conversion, a TMA bulk copy takes them instead.
#pragma once

#include "cuda/common/device/eight_bit_decoder.cuh"
#include "cuda/common/device/epilogue.cuh"
#include "cuda/ptx/tma.cuh"
#include "cuda/sm90/device/pipeline.cuh"

namespace tilemul::device::sm90 {

// For the stage that `pipeline` is at.
template <StagedScales scales, const Constants& kernel>
__forceinline__ uint32 address_of_scale(const Pipeline<kernel>& pipeline, uint32 slot, uint32 entry,
                                        bool of_zero = false) {
  constexpr ScaleBuffers places = kernel.scale_buffers;
  const uint32 place = pipeline.stage() * places.phases + (places.phases > 1 ? pipeline.phase() : 0);
  return ptx::shared_base() + places.offset_bytes + place * places.place_bytes + scales.offset_bytes +
         (((of_zero ? scales.slots : 0) + slot) * scales.entries + entry) * 4;
}

template <const Constants& kernel, bool is_right>
class ScaleCopy {
 public:
  // Whatever a loader computes holds up the consumer on its warp scheduler, so each line's address is worked
  // out once. What lies beyond an edge gets the last scale, so that nothing outside the array is read.
  __forceinline__ ScaleCopy(const Params& params, const Work& work, Position origin)
      : source_(is_right ? params.right_scales : params.left_scales) {
    const int32 start = is_right ? origin.column : origin.row;
    const int32 end = is_right ? origin.end_column : origin.end_row;
#pragma unroll
    for (int i = 0; i < lane_vectors; ++i) {
      const int32 place = least(first_entry(i), scales.entries - vector) * scales.run / turns;
      const bool up = halves > 1 && place >= extent;
      int32 line = least(start + place - (up ? extent : 0), end - vector / turns);
      if constexpr (is_right == kernel.swapped) line = source_row<kernel.epilogue>(params.epilogue, line);
      first_scales_[i] = ptx::opaque(first_scale_of<T>(source_.scales, origin, line, up));
      if constexpr (has_zeros)
        first_zeros_[i] = ptx::opaque(first_scale_of<uint8>(params.zeros, origin, line, up));
    }
    if constexpr (scales.may_be_bulk) bulk_bytes_ = bulk_bytes(least(end - start, int32{extent}));
    if constexpr (scales.skips_blocks) {
      first_block_ = source_.block_depth.quotient(static_cast<uint32>(work.first_k));
      // TMA would also bring a slot that lies past the group's end, whose scales may hold anything.
      if (work.depth <= static_cast<int32>(work.steps) * kernel.scheduling.tile_k - scales.slot_depth)
        bulk_bytes_ = 0;
    }
  }

  // What store() asks TMA to copy.
  __forceinline__ uint32 arriving_bytes() const { return bulk_bytes_ * scales.slots * halves; }

  __forceinline__ void fetch(const Params& params, uint32 step) {
    if (bulk_bytes_ > 0) return;
#pragma unroll
    for (int slot = 0; slot < scales.slots; ++slot) {
      const uint32 block = block_of(step, slot);
#pragma unroll
      for (int group = 0; group < groups; ++group) {
        const uint32 own_block = group == 0 ? block : least(block + group, source_.last_block);
        const int64 scale_bytes = ptx::opaque(own_block * (source_.scales.depth_stride * int64{sizeof(T)}));
#pragma unroll
        for (int i = 0; i < lane_vectors; ++i) {
          const auto* const scale = reinterpret_cast<const uint8*>(first_scales_[i]) + scale_bytes;
          scales_[slot][i][group] = ptx::load_global(reinterpret_cast<const Scales*>(scale));
          if constexpr (has_zeros)
            zeros_[slot][i] = ptx::load_global(
                reinterpret_cast<const Zeros*>(first_zeros_[i] + block * params.zeros.depth_stride));
        }
      }
    }
  }

  // `depth` is what was left of K as the step began. Past a group's end, its scales may hold anything.
  __forceinline__ void store(const Pipeline<kernel>& pipeline, uint32 step, int32 depth) const {
    if (bulk_bytes_ > 0) return copy_in_bulk(pipeline, step);
#pragma unroll
    for (int i = 0; i < lane_vectors; ++i) {
      const uint32 entry = first_entry(i) / turns;
      if (scales.entries % warp_threads != 0 && entry >= scales.entries) break;
#pragma unroll
      for (int slot = 0; slot < scales.slots; ++slot) {
        const bool unused = kernel.scheduling.ragged == Ragged::depth && slot * scales.slot_depth >= depth;
#pragma unroll
        for (int half = 0; half < turns; ++half) {
          Vector<uint32, vector / turns> scale_words;
          Vector<uint32, vector / turns> offsets;
#pragma unroll
          for (int j = 0; j < vector / turns; ++j) {
            const auto [scale, offset] = words_at(slot, i, j * turns + half);
            scale_words.values[j] = unused ? 0 : scale;
            offsets.values[j] = offset;
          }
          ptx::store_shared(address_of_scale<scales>(pipeline, slot, half * extent + entry), scale_words);
          if constexpr (decoding.scale_words() > 1)
            ptx::store_shared(address_of_scale<scales>(pipeline, slot, half * extent + entry, true), offsets);
        }
      }
    }
  }

 protected:
  // Of the lane's entry `i`, which is entry 32 * i + lane, and how many elements further a slot's scale lies.
  __forceinline__ const auto* first_scale(int i) const { return first_scales_[i]; }
  __forceinline__ int64 offset_of(uint32 step, int slot) const {
    return ptx::opaque(block_of(step, slot) * source_.scales.depth_stride);
  }

 private:
  static constexpr StagedScales scales = is_right ? kernel.right_scales : kernel.left_scales;
  static constexpr Decoding decoding = is_right ? Decoding{} : kernel.decoding;
  static constexpr bool has_zeros = decoding.has_zeros;
  static constexpr int groups = decoding.merged_groups();
  static constexpr int extent = is_right ? kernel.tiling().tile_n : kernel.tiling().tile_m;
  static constexpr int halves = scales.entries * scales.run / extent;
  static constexpr int vector = greatest(scales.vector, 1);
  static constexpr int turns = scales.interleaved ? 2 : 1;
  static constexpr int lane_vectors = (scales.entries / vector + warp_threads - 1) / warp_threads;
  using T = BitsOf<scales.element>;
  using Scales = Bits<vector * sizeof(T)>;
  using Zeros = Bits<vector>;

  // Of the lane's vector `i`, in the order of memory.
  static __forceinline__ int32 first_entry(int i) {
    return (i * warp_threads + static_cast<int32>(lane_index())) * vector;
  }

  __forceinline__ ScaleWords words_at(int slot, int i, int element) const {
    T bits[groups];
#pragma unroll
    for (int group = 0; group < groups; ++group)
      bits[group] = static_cast<T>(scales_[slot][i][group] >> element * 8 * sizeof(T));
    return words_of(bits, has_zeros ? zeros_[slot][i] >> element * 8 & 0xff : 0);
  }

  static __forceinline__ ScaleWords words_of(const T (&bits)[groups], uint32 zero) {
    if constexpr (scales.slots > 0 && decoding.is_to_eight_bits()) {
      return EightBitDecoder<decoding>::words_of(bits, zero);
    } else if constexpr (decoding.code != no_dtype && !decoding.is_to_eight_bits()) {
      return {Decoder<decoding>::stored_scale_word(bits[0]), Decoder<decoding>::zero_word(zero)};
    } else {
      return {ptx::bits_of(widen<scales.element, float>(bits[0])), 0};
    }
  }

  __forceinline__ uint32 block_of(uint32 step, int slot) const {
    const uint32 k = step * kernel.scheduling.tile_k + slot * scales.slot_depth;
    return least(first_block_ + source_.block_depth.quotient(k), source_.last_block);
  }

  // Only the first lane's is the start of that half.
  __forceinline__ const T* first_of(int half) const { return first_scales_[half * extent / warp_threads]; }

  // Of one slot of one half, if those lines' scales are contiguous, in whole units. Otherwise 0.
  __forceinline__ uint32 bulk_bytes(int32 lines) const {
    const ScaleTensor& tensor = source_.scales;
    const uint32 bytes = greatest(lines, 0) * sizeof(T);
    const uint64 offsets = reinterpret_cast<uint64>(first_of(0)) |
                           reinterpret_cast<uint64>(first_of(halves - 1)) | tensor.depth_stride * sizeof(T) |
                           bytes;
    const bool side_by_side =
        tensor.line_stride == 1 && tensor.line_step == 1 && tensor.block_lines.value() == 1;
    return ptx::shuffle(side_by_side && offsets % unit_bytes == 0 ? bytes : 0, 0);
  }

  __forceinline__ void copy_in_bulk(const Pipeline<kernel>& pipeline, uint32 step) const {
    if (lane_index() != 0) return;
#pragma unroll
    for (int slot = 0; slot < scales.slots; ++slot) {
#pragma unroll
      for (int half = 0; half < halves; ++half) {
        ptx::load_bytes(address_of_scale<scales>(pipeline, slot, half * extent),
                        first_of(half) + block_of(step, slot) * source_.scales.depth_stride, bulk_bytes_,
                        pipeline.full());
      }
    }
  }

  const DepthScales& source_;
  uint32 bulk_bytes_ = 0;
  uint32 first_block_ = 0;
  const T* first_scales_[greatest(lane_vectors, 1)];
  const uint8* first_zeros_[greatest(lane_vectors, 1)];
  Scales scales_[greatest(scales.slots, 1)][greatest(lane_vectors, 1)][groups];
  Zeros zeros_[greatest(scales.slots, 1)][greatest(lane_vectors, 1)];
};

}  // namespace tilemul::device::sm90
