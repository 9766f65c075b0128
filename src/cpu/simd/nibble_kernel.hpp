// One row of A times 4-bit codes, in integers and without error, in half the instructions that floats take.
//
// A stretch of 128 activations becomes whole multiples of one power of two, under 2^23. A bfloat16 has 8
// significant bits, so each multiple is an int16 or 256 times one. The shuffle that widens a code to 16 bits
// supplies that 256, by putting it in the upper byte. A stretch that does not fit, because it spans more than
// 15 binades or has longer mantissas, is left to the floating-point kernel.
#pragma once

#include "cpu/simd/codes.hpp"
#include "cpu/simd/formats.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

inline Bits pick_bytes(Bits bytes, Bits picks) {
#if TILEMUL_VECTOR_BYTES == 64
  return bit_cast<Bits>(_mm512_shuffle_epi8(bit_cast<__m512i>(bytes), bit_cast<__m512i>(picks)));
#else
  return bit_cast<Bits>(_mm256_shuffle_epi8(bit_cast<__m256i>(bytes), bit_cast<__m256i>(picks)));
#endif
}

inline Bits add_pair_products(Bits sums, Bits a, Bits b) {
  return bit_cast<Bits>(
      Int16Arithmetic::accumulate(bit_cast<Integers>(sums), bit_cast<Integers>(a), bit_cast<Integers>(b)));
}

// A stretch of a row of A. Each 16 bytes of a vector meet one unit of codes. Sums wrap, but end in range.
struct WholeStretch {
  static constexpr int fields = 4;
  static constexpr int unit_columns = fields * unit_words;
  static constexpr int units = vector_bytes / unit_bytes;
  static constexpr int vectors = whole_stretch_depth / unit_columns / units;
  static constexpr std::uint32_t greatest_zero = 16;  // Beyond it a sum could overflow.

  Bits multipliers[vectors][fields];
  Bits picks[vectors][fields];
  float unit;
  bool fits;
  std::int64_t table_offsets[whole_stretch_depth / unit_columns];  // Of each unit's scales.
  // What cancels a zero point: the format's own, in each vector's sums, or any, in the whole stretch's.
  Bits vector_starts[vectors];
  Bits starts[greatest_zero + 1];

  [[nodiscard]] Floats value_of(Bits sums) const {
    return __builtin_convertvector(bit_cast<Integers>(sums), Floats) * unit;
  }

  void locate(std::int64_t depth, std::int64_t group_depth) {
    for (std::int64_t& offset : table_offsets) {
      offset = depth / group_depth * group_table_stride;
      depth += unit_columns;
    }
  }

  // A weight is code_value * (its code - zero).
  void set(const std::byte* floats, std::uint32_t zero, float code_value) {
    Bits powers{};
    for (int i = 0; i < whole_stretch_depth / lanes<float>; ++i) {
      const Bits each = load<Bits>(floats + i * sizeof(Bits)) & 0x7f800000U;
      powers = each > powers ? each : powers;
    }
    // The bounds keep `unit` and its inverse normal. What is beyond them does not fit.
    auto greatest = bit_cast<std::uint32_t>(0x1p-64F);
    unrolled<lanes<float>>([&](int lane) { greatest = powers[lane] > greatest ? powers[lane] : greatest; });
    unit = bit_cast<float>(greatest) * 0x1p-22F;
    fits = convert(floats) && bit_cast<float>(greatest) < 0x1p64F;
    unit = fits ? unit * code_value : 0;

    starts[0] = Bits{};
    Bits total{};
    for (int vector = 0; vector < vectors; ++vector) {
      Bits sums{};
      unrolled<fields>([&](int field) {
        sums = add_pair_products(sums, pick_bytes(broadcast(0x01010101U), picks[vector][field]),
                                 multipliers[vector][field]);
      });
      vector_starts[vector] = -sums * zero;
      total -= sums;
    }
    unrolled<greatest_zero>([&](int i) { starts[i + 1] = starts[i] + total; });
  }

 private:
  bool convert(const std::byte* floats) {
    const float inverse = 1 / unit;
    Integers misfits{};
    unrolled<whole_stretch_depth / lanes<float>>([&](int i) {
      const int column = i * lanes<float>;
      const auto values = load<Floats>(floats + column * bytes_of<float>);
      const auto whole = __builtin_convertvector(values * inverse, Integers);
      const Integers is_large = (whole > 0x7fff) | (whole < -0x7fff);
      misfits |=
          (__builtin_convertvector(whole, Floats) * unit != values) | (is_large & ((whole & 0xff) != 0));
      const Bits in_unit = (lane_numbers() + column) % unit_columns;
      const Bits byte = in_unit % unit_words * 2 + in_unit / (2 * unit_words);
      scatter(multipliers, column, bit_cast<Bits>(is_large ? whole >> 8 : whole));
      scatter(picks, column, is_large ? byte << 8U | 0x80U : byte | 0x8000U);
    });
    return add_lanes<std::int32_t>(misfits) == 0;
  }

  static void scatter(Bits (&to)[vectors][fields], int first_column, Bits values) {
    const Shorts shorts = __builtin_convertvector(values, Shorts);
    unrolled<lanes<float> / unit_words>([&](std::int64_t i) {
      const std::int64_t field = first_column / unit_words + i;
      auto* const vector = reinterpret_cast<std::byte*>(&to[field / fields / units][field % fields]);
      std::memcpy(vector + field / fields % units * unit_bytes, bytes_in(shorts) + i * unit_bytes,
                  unit_bytes);
    });
  }
};

static_assert(sizeof(WholeStretch) <= whole_stretch_bytes);

// A stretch has one scale, or one scale and one zero point, or else a scale for each of its units.
enum class StretchScales { one, with_zero, by_unit };

template <PackedFormat Format, StretchScales Scales>
class NibbleKernel {
 public:
  static void run(const DirectBlock& block, const GroupScales& scales, MultiplyDecoding in_floats) {
    DirectBlock part = block;
    part.rows = 1;
    for (std::int64_t row = 0; row < block.rows; ++row) {
      multiply_row(part, scales, in_floats);
      part.a += block.a_stride;
      part.sums += block.sums_stride;
      part.spare += block.b.depth / whole_stretch_depth * whole_stretch_bytes;
    }
  }

 private:
  using Stretch = WholeStretch;
  // Lines come in sets, which no tile divides. Those of one pass lie in different pages.
  static constexpr std::int64_t set_lines = direct_column_multiple;
  static constexpr int lines_at_once = 4;
  static constexpr std::int64_t spacing = set_lines / lines_at_once;
  // Twice a value of e2m1 is a whole number, and 12 more is never negative.
  static constexpr bool is_float4 = Format == PackedFormat::mxfp4;
  static constexpr std::uint32_t usual_zero = is_float4 ? 12 : 8;

  static void multiply_row(const DirectBlock& block, const GroupScales& scales, MultiplyDecoding in_floats) {
    auto* const stretches = reinterpret_cast<Stretch*>(block.spare);
    const std::int64_t count = block.b.depth / whole_stretch_depth;
    std::int64_t misfits = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      if (scales.first_patch) {
        stretches[i].set(block.a + i * whole_stretch_depth * bytes_of<float>, usual_zero,
                         is_float4 ? 0.5F : 1);
        stretches[i].locate(i * whole_stretch_depth, scales.group_depth);
      }
      misfits += stretches[i].fits ? 0 : 1;
    }
    const std::int64_t lines = 3 * misfits < count ? block.b.lines - block.b.lines % set_lines : 0;
    Lookahead ahead = scales.next;
    for (std::int64_t set = 0; set < lines; set += set_lines) {
      for (std::int64_t i = 0; i < spacing; ++i) {
        advance(ahead, lines_at_once * block.b.depth / scales.group_depth / set_lines + 1);
        multiply(block, scales, stretches, set + i);
      }
    }

    const auto in_floats_for = [&](std::int64_t line, std::int64_t end_line, std::int64_t depth,
                                   std::int64_t most_depth, bool accumulate) {
      DirectBlock part = block;
      part.a += depth * bytes_of<float>;
      part.b = {block.b.data + line * block.b.line_stride + depth / 2, block.b.line_stride, 1,
                end_line - line, smaller(most_depth, block.b.depth - depth)};
      part.sums += line * bytes_of<float>;
      part.accumulate = accumulate;
      GroupScales its = scales;
      const std::int64_t skipped = depth / scales.group_depth * group_table_stride + line;
      its.next = ahead;
      its.of_b += skipped;
      if (its.zeros != nullptr) its.zeros += skipped;
      in_floats(part, its);
    };
    for (std::int64_t i = 0; i * whole_stretch_depth < block.b.depth; ++i) {
      if (i == count || !stretches[i].fits)
        in_floats_for(0, lines, i * whole_stretch_depth, whole_stretch_depth, true);
    }
    in_floats_for(lines, block.b.lines, 0, block.b.depth, block.accumulate);
  }

  static Bits add_products(Bits sums, const Stretch& stretch, const std::byte* codes, int vector,
                           int nibble) {
    Bits bytes = load<Bits>(codes + vector * sizeof(Bits)) >> 4 * nibble & 0x0f0f0f0fU;
    if constexpr (is_float4) {
      constexpr std::uint8_t table[] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
      Bits tables{};
      unrolled<lanes<float>>(
          [&](int i) { tables[i] = load<std::uint32_t>(bytes_in(table) + i % 4 * sizeof(i)); });
      bytes = pick_bytes(tables, bytes);
    }
    unrolled<2>([&](int half) {
      const int field = nibble + 2 * half;
      sums = add_pair_products(sums, pick_bytes(bytes, stretch.picks[vector][field]),
                               stretch.multipliers[vector][field]);
    });
    return sums;
  }

  // For the lines first_line + i * spacing.
  [[gnu::noinline, gnu::flatten]] static void multiply(const DirectBlock& block, const GroupScales& scales,
                                                       const Stretch* stretch, std::int64_t first_line) {
    constexpr int vectors_per_sum = Scales == StretchScales::by_unit ? 1 : Stretch::vectors;
    const Stretch* const end = stretch + block.b.depth / whole_stretch_depth;
    const std::int64_t stride = spacing * block.b.line_stride;
    const bool ends_set = first_line % spacing == spacing - 1;
    const std::int64_t lead_bytes = (ends_set ? set_lines - spacing + 1 : 1) * block.b.line_stride;
    const std::byte* b = block.b.data + first_line * block.b.line_stride;
    const float* const of_b = scales.of_b + first_line;
    const float* const zeros = Scales == StretchScales::with_zero ? scales.zeros + first_line : nullptr;
    Floats totals[lines_at_once];
    unrolled<lines_at_once>([&](int i) { totals[i] = Floats{}; });

    for (; stretch != end; ++stretch, b += whole_stretch_depth / 2) {
      const auto entry = [&](int i, int unit) { return stretch->table_offsets[unit] + i * spacing; };
      const auto start = [&](int i, int vector) {
        if constexpr (Scales == StretchScales::by_unit) return stretch->vector_starts[vector];
        if constexpr (Scales == StretchScales::one) return stretch->starts[usual_zero];
        const auto zero = static_cast<std::uint32_t>(zeros[entry(i, 0)]);
        if (zero <= Stretch::greatest_zero) [[likely]] {
          return stretch->starts[zero];
        }
        const auto excess = static_cast<float>(zero - Stretch::greatest_zero);
        totals[i] += stretch->value_of(stretch->starts[1]) * excess * of_b[entry(i, 0)];
        return stretch->starts[Stretch::greatest_zero];
      };
      unrolled<lines_at_once>([&](int i) { prefetch_to_l1(b + lead_bytes + i * stride); });
      unrolled<Stretch::vectors / vectors_per_sum>([&](int first) {
        Bits sums[lines_at_once];
        unrolled<lines_at_once>([&](int i) { sums[i] = start(i, first); });
        unrolled<2 * vectors_per_sum>([&](int step) {
          unrolled<lines_at_once>([&](int i) {
            sums[i] = add_products(sums[i], *stretch, b + i * stride, first + step / 2, step % 2);
          });
        });
        unrolled<lines_at_once>([&](int i) {
          Floats scale{};
          unrolled<Scales == StretchScales::by_unit ? Stretch::units : 1>([&](int unit) {
            scale =
                lane_numbers() / 4 >= unit ? broadcast(of_b[entry(i, first * Stretch::units + unit)]) : scale;
          });
          totals[i] = multiply_add(stretch->value_of(sums[i]), scale, totals[i]);
        });
      });
    }
    unrolled<lines_at_once>([&](int i) {
      std::byte* const to = block.sums + (first_line + i * spacing) * bytes_of<float>;
      store(to, add_lanes<float>(totals[i]) + (block.accumulate ? load<float>(to) : 0));
    });
  }
};

inline void multiply_nibbles(const DirectBlock& block, const GroupScales& scales,
                             MultiplyDecoding in_floats) {
  const auto run = [&]<PackedFormat Format, StretchScales Scales>() {
    NibbleKernel<Format, Scales>::run(block, scales, in_floats);
  };
  // More rows share the decoding to floats.
  if (block.rows > nibble_rows || scales.storage != Storage::packed) return in_floats(block, scales);
  const bool small_groups = scales.group_depth < whole_stretch_depth;
  if (scales.format == PackedFormat::mxfp4) {
    run.operator()<PackedFormat::mxfp4, StretchScales::by_unit>();
  } else if (scales.format != PackedFormat::int4 || (small_groups && scales.zeros != nullptr)) {
    in_floats(block, scales);
  } else if (small_groups) {
    run.operator()<PackedFormat::int4, StretchScales::by_unit>();
  } else if (scales.zeros != nullptr) {
    run.operator()<PackedFormat::int4, StretchScales::with_zero>();
  } else {
    run.operator()<PackedFormat::int4, StretchScales::one>();
  }
}

}  // namespace tilemul::cpu::TILEMUL_ISA
