// The W4A8 kernel for few rows, which reads the codes of B where they lie.
//
// It takes a vector of codes from each of four neighbouring columns, and adds up the four lanes of each unit.
// That leaves one vector with a lane for each unit and column, so the four columns share the conversion and
// the scaling, and each 16 bytes of it meet four scales that are neighbours in the table.
#pragma once

#include "cpu/w4a8/units.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

// What one vector of codes meets in a row of A.
struct StretchOfA {
  static constexpr std::int64_t depth = vector_units * unit_depth;

  Integers halves[2];
  Floats scales;
  Floats negated_sums;
};

static_assert(sizeof(StretchOfA) == StretchOfA::depth * w4a8_dot_element_bytes);

inline void pack_w4a8_a_for_dots(const Slab& from, const GroupScales& scales, std::byte* to,
                                 std::int64_t row_bytes) {
  using Four = Vector<float, 4>;
  const float step = Levels(scales.format).step;
  const int group_shift = __builtin_ctzll(scales.group_depth);
  for (std::int64_t row = 0; row < from.lines; ++row) {
    for (std::int64_t unit = 0; unit < steps_in(from.depth, StretchOfA::depth) * vector_units; ++unit) {
      std::byte* const place = to + row * row_bytes + unit / vector_units * bytes_of<StretchOfA> +
                               unit % vector_units * unit_bytes;
      const UnitOfA elements(from, row, unit * unit_depth);
      const HalfSums sums = elements.sums();
      const std::int64_t group = smaller(unit * unit_depth, from.depth - 1) >> group_shift;
      store(place, elements.halves[0]);
      store(place + sizeof(Integers), elements.halves[1]);
      store(place + offsetof(StretchOfA, scales),
            scales.of_a[group * group_table_stride + row] * step - Four{});
      store(place + offsetof(StretchOfA, negated_sums),
            static_cast<float>(-sums.first - sums.second) - Four{});
    }
  }
}

// Within each 16 bytes, lane i becomes the sum of the four lanes of sums[i]. Those fit 16 bits.
inline Integers add_within_units(const Integers (&sums)[4]) {
#ifdef TILEMUL_NEON
  return vpaddq_s32(vpaddq_s32(sums[0], sums[1]), vpaddq_s32(sums[2], sums[3]));
#elif TILEMUL_VECTOR_BYTES == 16
  Integers square[] = {sums[0], sums[1], sums[2], sums[3]};
  transpose(square);
  return square[0] + square[1] + square[2] + square[3];
#else
  const auto pairs = [&](int first) {
    Integers narrow;
    asm("vpackssdw %2, %1, %0" : "=v"(narrow) : "v"(sums[first]), "v"(sums[first + 1]));
    return bit_cast<Floats>(Int16Sums::widen(narrow));
  };
  return [ left = pairs(0), right = pairs(2) ]<int... Lane>(std::integer_sequence<int, Lane...>) {
    constexpr auto even = [](int lane) { return lane % 4 / 2 * lanes<float> + lane / 4 * 4 + lane % 2 * 2; };
    return bit_cast<Integers>(__builtin_shufflevector(left, right, even(Lane)...)) +
           bit_cast<Integers>(__builtin_shufflevector(left, right, (even(Lane) + 1)...));
  }
  (std::make_integer_sequence<int, lanes<float>>{});
#endif
}

// Four floats for each unit.
inline Floats load_for_units(const float* table, const std::int64_t (&offsets)[vector_units]) {
  const auto of_unit = [&](int unit) { return load<Vector<float, 4>>(bytes_in(table[offsets[unit]])); };
#if TILEMUL_VECTOR_BYTES == 64
  Floats values = _mm512_broadcast_f32x4(of_unit(0));
  unrolled<3>([&](int i) { values = _mm512_mask_broadcast_f32x4(values, 0xf0U << 4 * i, of_unit(i + 1)); });
  return values;
#elif TILEMUL_VECTOR_BYTES == 32
  return _mm256_set_m128(of_unit(1), of_unit(0));
#else
  return of_unit(0);
#endif
}

template <class Arithmetic, PackedFormat Format, bool HasZeros>
class LevelDots {
 public:
  static void run(const DirectBlock& block, const GroupScales& scales) {
    Lookahead ahead = scales.next;
    for (std::int64_t line = 0; line < block.b.lines; line += columns) {
      for (std::int64_t row = 0; row < block.rows; row += direct_rows) {
        with_constant<direct_rows>(block.rows - row,
                                   [&]<int Rows>() { multiply<Rows>(block, scales, row, line, ahead); });
      }
    }
  }

 private:
  static constexpr int columns = w4a8_dot_columns;

  template <int Rows>
  [[gnu::noinline, gnu::flatten]] static void multiply(const DirectBlock& block, const GroupScales& scales,
                                                       std::int64_t first_row, std::int64_t first_line,
                                                       Lookahead& lookahead) {
    const int group_shift = __builtin_ctzll(scales.group_depth / unit_depth);
    const std::int64_t units = steps_in(block.b.depth, unit_depth);
    const std::int64_t stride = block.b.line_stride;
    const std::int64_t lines = smaller(columns, block.b.lines - first_line);
    const std::byte* const b = block.b.data + first_line * stride;
    const std::byte* const a = block.a + first_row * block.a_stride;
    const std::int64_t a_stride = block.a_stride;
    const float* const of_b = scales.of_b + first_line;
    const float* const zeros = HasZeros ? scales.zeros + first_line : nullptr;

    Floats totals[Rows];
    unrolled<Rows>([&](int row) { totals[row] = Floats{}; });
    // Units past the last take its scale, since a zero times any other might be NaN.
    std::int64_t offsets[vector_units];
    const auto locate_scales = [&](std::int64_t last) {
      unrolled<vector_units>(
          [&](int i) { offsets[i] = (smaller(i, last) >> group_shift) * group_table_stride; });
    };
    const auto add_stretch = [&](std::int64_t unit, const std::byte* codes, std::int64_t codes_stride) {
      Integers levels[columns][2];
      unrolled<columns>([&](int i) {
        const Bits words = in_register(load<Bits>(codes + i * codes_stride));
        unrolled<2>([&](int half) { levels[i][half] = levels_of<Format>(words, half); });
      });
      const std::int64_t entry = (unit >> group_shift) * group_table_stride;
      const Floats scale = load_for_units(of_b + entry, offsets);
      Floats zero = broadcast<float>(Levels(Format).usual_zero);
      if constexpr (HasZeros) zero = load_for_units(zeros + entry, offsets);
      unrolled<Rows>([&](int row) {
        const auto& of_a = *reinterpret_cast<const StretchOfA*>(a + row * a_stride +
                                                                unit * (sizeof(StretchOfA) / vector_units));
        Integers sums[columns];
        unrolled<columns>([&](int i) {
          const Integers low = Arithmetic::accumulate(Integers{}, of_a.halves[0], levels[i][0]);
          sums[i] = Arithmetic::widen(Arithmetic::accumulate(low, of_a.halves[1], levels[i][1]));
        });
        const Floats exact =
            multiply_add(zero, of_a.negated_sums, __builtin_convertvector(add_within_units(sums), Floats));
        totals[row] = multiply_add(exact, scale * of_a.scales, totals[row]);
      });
    };

    std::int64_t unit = 0;
    Lookahead ahead = lookahead;
    locate_scales(vector_units - 1);
    for (; lines == columns && unit + vector_units <= units; unit += vector_units) {
      const std::byte* const codes = b + unit * unit_bytes;
      unrolled<columns>([&](int i) { prefetch_to_l2(codes + (columns + i) * stride); });
      advance(ahead, 1);
      add_stretch(unit, codes, stride);
    }
    lookahead = ahead;
    for (; unit < units; unit += vector_units) {
      const std::int64_t count = smaller(vector_units, units - unit);
      std::byte padded[columns * vector_bytes];
      copy_padded(padded, vector_bytes, columns, b + unit * unit_bytes, stride, count * unit_bytes, lines);
      locate_scales(count - 1);
      add_stretch(unit, padded, vector_bytes);
    }

    unrolled<Rows>([&](int row) {
      using Four = Vector<float, columns>;
      std::byte* const to = block.sums + (first_row + row) * block.sums_stride + first_line * bytes_of<float>;
      const Floats total = totals[row];
      Four sum = block.accumulate ? load<Four>(to) : Four{};
      unrolled<vector_units>([&](std::int64_t i) { sum += load<Four>(bytes_in(total) + i * unit_bytes); });
      store(to, sum);
    });
  }
};

template <class Arithmetic>
void multiply_w4a8_by_dots(const DirectBlock& block, const GroupScales& scales) {
  if (scales.zeros != nullptr) return LevelDots<Arithmetic, PackedFormat::int4, true>::run(block, scales);
  with_levels(scales.format,
              [&]<PackedFormat Format>() { LevelDots<Arithmetic, Format, false>::run(block, scales); });
}

}  // namespace tilemul::cpu::TILEMUL_ISA
