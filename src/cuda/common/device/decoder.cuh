// Turns low-bit codes into the pairs of 16-bit weights that the tensor cores take from registers.
//
// A word holds one thread's share of a 16-byte unit: field f of its two halves is the thread's pair in the
// unit's columns 8f to 8f + 7. At a few rows of activations it is these instructions, not memory, that set
// the pace. So codes are converted by logic, two at a time:
//
// - The low byte of a bfloat16 counts multiples of 2^-133, so a masked code is already a number. The scale
//   makes up for all but 2^-10 of that, which keeps it finite, and sum_factor for the rest.
// - float16 has too little range for that. There a code goes into the low bits of 1024, which is then taken
//   away.
// - FP8 goes through float32, which keeps its NaN and the scale's precision.
// - NF4 has no rule, so its values are looked up a byte at a time, in tables that are held in registers.
//   A kernel with room for common/device/pair_table.cuh does that only to fill it.
//
// Where a scale's type has more range than float16, float16 weights are held at 2^8 times their value, which
// suits the sizes that models have. A weight that cannot be held is not finite, and neither is any
// accumulator of its row. common/device/recompute.cuh replaces those.
#pragma once

#include "core/nf4.hpp"
#include "cuda/common/device/element.cuh"
#include "cuda/common/device/pair_table.cuh"

namespace tilemul::device {

template <Decoding decoding>
class Decoder {
  static constexpr DType result = decoding.result;
  static constexpr bool is_float8 = tilemul::is_float8(decoding.code);
  static constexpr bool is_float4 = decoding.code == DType::float4_e2m1fn;
  static constexpr bool is_nf4 = decoding.code == DType::normal_float4;
  static constexpr bool is_tiny = result == DType::bfloat16 && !is_float8 && !is_nf4;
  static constexpr bool has_wide_scales =
      decoding.scaled && decoding.scale != DType::float16 && decoding.scale != DType::float8_e4m3fn;
  static constexpr bool is_raised = result == DType::float16 && has_wide_scales;

 public:
  static constexpr int fields = 16 / decoding.bits();

  // What the accumulators must be multiplied by.
  static constexpr float sum_factor = is_tiny ? 0x1p10F : is_raised ? 0x1p-8F : 1.0F;

  // Whether any scale is extreme. NVFP4's never is.
  static constexpr bool has_extreme_scales =
      decoding.scaled && decoding.scale != DType::float8_e4m3fn && (is_tiny || result == DType::float16);

  // True of every scale whose weights may not be finite as they are held, NaN apart.
  static __forceinline__ bool is_extreme(float scale, uint32 /*zero*/) {
    constexpr float largest_code = decoding.code == DType::float8_e5m2 ? 0x1p16F
                                   : is_float4 || is_nf4               ? 8.0F
                                                                       : 0x1p9F;
    constexpr float limit = is_tiny ? 0x1p127F / tiny_gain : 0x1p15F * sum_factor / largest_code;
    return is_too_small(scale) || magnitude(scale) >= limit;
  }

  // The forms in which pair() takes a scale and a zero point. Where there are none, it takes the defaults.
  static __forceinline__ uint32 scale_word(float scale = 1) {
    constexpr float gain = is_tiny ? tiny_gain : 1 / sum_factor;
    scale = is_too_small(scale) ? ptx::float_from_bits(0x7fffffff) : scale * gain;
    return is_float8 ? ptx::bits_of(scale) : narrow_pair<result>(scale, scale);
  }

  // The same for a scale as it is stored. MXFP4 has so many that they are worth converting by logic.
  static __forceinline__ uint32 stored_scale_word(BitsOf<decoding.scale> bits) {
    if constexpr (decoding.scale == DType::float8_e8m0fnu && is_tiny && is_float4) {
      constexpr uint32 gain = 116, least_normal = 12, nan = both(0x7fff);
      return bits - 2U < least_normal - 2 ? nan : least(bits * both(1U << 7) + both(gain << 7), nan);
    } else {
      return scale_word(widen<decoding.scale, float>(bits));
    }
  }

  static constexpr uint32 zero_word(uint32 zero = middle) {
    return both(is_tiny ? zero : float16_1024 + zero);
  }

  // The word for bytes that lie in the order of K, given the thread's two pairs of them.
  static __forceinline__ uint32 word_of(uint16 first, uint16 second) {
    return ptx::pick_bytes(first, second, 0x5140) ^ (decoding.code == DType::int8 ? 0x80808080U : 0U);
  }

  static __forceinline__ uint32 pair(uint32 word, int field, uint32 scale, uint32 zero) {
    if constexpr (is_float8) {
      return from_float8(word, field, ptx::float_from_bits(scale));
    } else if constexpr (is_float4) {
      return from_float4(word, field, scale);
    } else if constexpr (is_nf4) {
      return scaled(decoding.table_offset_bytes > 0 ? Table::look_up(word, field) : from_nf4(word, field),
                    scale);
    } else {
      // An upper nibble stays where it is, as sixteen times its value.
      const bool upper = decoding.bits() == 4 && field % 2 == 1;
      const uint32 bytes = word >> (field * decoding.bits() / 8 * 8);
      const uint32 mask = both(decoding.bits() == 8 ? 0xff : upper ? 0xf0 : 0x0f);
      return is_tiny ? from_tiny(bytes & mask, upper, scale, zero)
                     : from_offset(ptx::mask_and_set(bytes, mask, both(float16_1024)), upper, scale, zero);
    }
  }

  static __forceinline__ void fill_table(uint32 thread, uint32 threads) {
    Table::fill(thread, threads, [](uint32 word) { return from_nf4(word, 0); });
  }

 private:
  using Table = PairTable<decoding.table_offset_bytes>;
  static constexpr uint32 middle = 1U << (decoding.bits() - 1);
  static constexpr uint32 sign = 0x8000;
  static constexpr uint32 float16_1024 = 0x6400;
  static constexpr uint32 sixteenth = is_tiny ? 0x3d80 : 0x2c00;
  static constexpr float tiny_gain = is_float4 ? 0x1p116F : 0x1p123F;

  static __forceinline__ float magnitude(float x) {
    return ptx::float_from_bits(ptx::bits_of(x) & 0x7fffffff);
  }

  // Whether the weights would lose precision as subnormals. Checkpoints give blocks of zeros the scale 0,
  // float8_e8m0fnu's least or float32's least normal number, and those are left alone.
  static __forceinline__ bool is_too_small(float scale) {
    constexpr float least_weight = is_tiny                               ? (is_float4 ? 0x1p-125F : 0x1p-126F)
                                   : decoding.code == DType::float8_e5m2 ? 0x1p-21F
                                   : is_nf4                              ? 0x1p-10F
                                                                         : 0x1p-14F;
    return has_wide_scales && (is_tiny || is_raised) && magnitude(scale) > 0x1p-126F &&
           magnitude(scale) < least_weight * sum_factor;
  }

  static constexpr uint32 both(uint32 half) { return half * 0x10001U; }
  static __forceinline__ uint32 times(uint32 a, uint32 b) { return ptx::multiply_pairs<result>(a, b); }
  static __forceinline__ uint32 scaled(uint32 values, uint32 scale) {
    return decoding.scaled ? times(values, scale) : values;
  }

  // The compiler shares what depends only on the scale and the zero point.
  static __forceinline__ uint32 from_tiny(uint32 codes, bool upper, uint32 scale, uint32 zero) {
    constexpr uint32 sixteen = 0x4180;
    const uint32 step = upper ? times(scale, both(sixteenth)) : scale;
    // Only a power of two times the scale is exact. Any other rounding would survive the cancellation.
    if constexpr (!decoding.has_zeros)
      return ptx::multiply_add_pairs<result>(codes, step, times(scale, both(sign | middle)));
    return times(ptx::subtract_pairs<result>(codes, upper ? times(zero, both(sixteen)) : zero), step);
  }

  static __forceinline__ uint32 from_offset(uint32 codes, bool upper, uint32 scale, uint32 zero) {
    constexpr uint32 float16_960 = 0x6380;
    return scaled(upper ? ptx::multiply_add_pairs<result>(
                              codes, both(sixteenth), ptx::subtract_pairs<result>(both(float16_960), zero))
                        : ptx::subtract_pairs<result>(codes, zero),
                  scale);
  }

  // With its exponent in the result's lowest exponent bits, a code is its value over a power of two.
  static __forceinline__ uint32 from_float4(uint32 word, int field, uint32 scale) {
    if constexpr (is_tiny) {
      // One multiply makes both copies: the one for the magnitude, and the one for the sign.
      const bool upper = field % 2 == 1;
      const uint32 codes = (word >> (field / 2 * 8)) & both(upper ? 0xf0 : 0x0f);
      return times(codes * (upper ? 0x104U : 0x1040U) & both(sign | 7U << 6), scale);
    } else {
      constexpr uint32 float16_16384 = 0x7400;
      const uint32 magnitudes = field < 3 ? word << (9 - 4 * field) : word >> 3;
      const uint32 values =
          ptx::mask_and_set(magnitudes, both(7U << 9), word << (12 - 4 * field) & both(sign));
      return scaled(times(values, both(float16_16384)), scale);
    }
  }

  // One byte of each of four of NF4's values, rounded to the nearest. None is near a tie, or subnormal.
  static constexpr uint32 nf4_bytes(int first_code, int byte) {
    constexpr int mantissa_bits = result == DType::float16 ? 10 : 7;
    uint32 bytes = 0;
    for (int i = 0; i < 4; ++i) {
      const float value = nf4_values[first_code + i];
      if (value == 0) continue;
      float significand = value < 0 ? -value : value;
      uint32 exponent = formats::low_bits(14 - mantissa_bits);
      for (; significand < 1; significand *= 2) --exponent;
      const auto halves = static_cast<uint32>((significand - 1) * (2 << mantissa_bits));
      const uint32 bits = (value < 0 ? sign : 0) + (exponent << mantissa_bits) + (halves + 1) / 2;
      bytes |= (bits >> 8 * byte & 0xff) << 8 * i;
    }
    return bytes;
  }

  // One lookup has eight entries, so a code's top bit chooses between two.
  template <int byte>
  static __forceinline__ uint32 look_up_nf4(uint32 entries, uint32 choices) {
    constexpr uint32 table[] = {nf4_bytes(0, byte), nf4_bytes(4, byte), nf4_bytes(8, byte),
                                nf4_bytes(12, byte)};
    return ptx::pick_bytes(ptx::pick_bytes(table[0], table[1], entries),
                           ptx::pick_bytes(table[2], table[3], entries), choices);
  }

  // Two fields' codes are looked up together, and the compiler shares that between their calls.
  static __forceinline__ uint32 from_nf4(uint32 word, int field) {
    const uint32 codes = ptx::pick_bytes(word, 0, 0x3120);
    const int shift = field / 2 * 16;
    const uint32 entries = (codes & both(0x7777)) >> shift;
    const uint32 choices = ptx::mask_and_set(codes >> 1, both(0x4444), both(0x3210)) >> shift;
    return ptx::pick_bytes(look_up_nf4<0>(entries, choices), look_up_nf4<1>(entries, choices),
                           field % 2 == 0 ? 0x6240 : 0x7351);
  }

  static __forceinline__ uint32 from_float8(uint32 word, int field, float scale) {
    constexpr DType element = decoding.code == DType::float8_e5m2 ? DType::float8_e5m2 : DType::float8_e4m3fn;
    const uint32 values =
        ptx::widen_float8_pair<element>(static_cast<uint16>(ptx::pick_bytes(word, 0, 0x3120) >> 16 * field));
    if constexpr (result == DType::float16 && !decoding.scaled) return values;
    const float low = ptx::widen_float16(static_cast<uint16>(values));
    const float high = ptx::widen_float16(static_cast<uint16>(values >> 16));
    return decoding.scaled ? narrow_pair<result>(low * scale, high * scale) : narrow_pair<result>(low, high);
  }
};

}  // namespace tilemul::device
