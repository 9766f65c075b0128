// The dot kernel for a B that is sparse, or of 8 bits or fewer, which it decodes to float32 in registers.
//
// Each pass over the rows decodes B again. That costs little, since most of it runs on the vector units that
// do not multiply. A pass takes a short stretch of K through a set of lines, so that A stays in the
// first-level cache, and its sums wait in memory for the next stretch.
#pragma once

#include "cpu/simd/codes.hpp"
#include "cpu/simd/micro_kernel.hpp"
#if TILEMUL_VECTOR_BYTES > 16
#include "cpu/simd/sparse_codec.hpp"
#endif

namespace tilemul::cpu::TILEMUL_ISA {

template <class Codec>
class DecodingKernel {
 public:
  static void run(const DirectBlock& block, const GroupScales& scales) {
    Lookahead ahead = scales.next;
    for (std::int64_t line = 0; line < block.b.lines; line += set_lines) {
      for (std::int64_t row = 0, passes = steps_in(block.rows, most_rows); passes > 0; --passes) {
        const std::int64_t rows = steps_in(block.rows - row, passes);
        with_constant<most_rows>(rows, [&]<int Rows>() { Pass<Rows>(block, scales, row, line).run(ahead); });
        row += rows;
      }
    }
    if (block.b.depth % decoding_step == 0) return;
    if constexpr (picks_from_a<Codec>) {
      add_last_kept(block, scales);
    } else {
      add_last_columns(block, scales);
    }
  }

 private:
  static constexpr int vector_columns = (picks_from_a<Codec> ? 2 : 1) * lanes<float>;
  static constexpr int vectors = decoding_step / vector_columns;
  // With 16 registers, a 4-bit or sparse codec leaves room for fewer sums.
  static constexpr int most_rows = vector_bytes == 16 ? 4
                                   : vector_registers < 32 && (Codec::code_bits == 4 || is_sparse<Codec>)
                                       ? 6
                                       : decoding_rows;
  static constexpr std::int64_t set_lines = direct_column_multiple;

  static constexpr std::int64_t bytes_of_columns(std::int64_t columns) {
    return columns * Codec::code_bits >> 3;
  }

  // One of the vectors of the step from `position` on, divided by Codec::unit.
  static Floats decode(const Codec& codec, const std::byte* run, const std::byte* positions,
                       std::int64_t position, int vector) {
    if constexpr (is_sparse<Codec>) {
      return codec(run, positions, position, vector);
    } else {
      constexpr int each = Codec::columns / vector_columns;
      return codec(run + bytes_of_columns(position), vector / each * Codec::columns, vector % each);
    }
  }

  static Codec codec_of(const GroupScales& scales, std::int64_t entry) {
    return Codec(Codec::usual_zero != 0 && scales.zeros != nullptr ? scales.zeros[entry] : Codec::usual_zero);
  }

  static float scale_of(const GroupScales& scales, std::int64_t group, std::int64_t row, std::int64_t line) {
    const float of_b = scales.of_b[group * group_table_stride + line];
    return scales.of_a == nullptr ? of_b : of_b * scales.of_a[group * group_table_stride + row];
  }

  static void write(const DirectBlock& block, const GroupScales& scales, std::int64_t row, std::int64_t line,
                    float sum, bool accumulate) {
    std::byte* const to = block.sums + row * block.sums_stride + line * bytes_of<float>;
    if (scales.of_lines != nullptr) sum *= scales.of_lines[line];
    store(to, accumulate ? load<float>(to) + sum : sum);
  }

  // Some rows times one set of lines, through the whole steps of the block.
  template <int Rows>
  class Pass {
   public:
    Pass(const DirectBlock& block, const GroupScales& scales, std::int64_t first_row, std::int64_t first_line)
        : block_(block), scales_(scales), first_row_(first_row), first_line_(first_line) {}

    [[gnu::noinline]] void run(Lookahead& next_scales) {
      const std::int64_t depth = block_.b.depth - block_.b.depth % decoding_step;
      const std::int64_t count = smaller(set_lines, block_.b.lines - first_line_);
      const std::int64_t ahead =
          smaller(spacing, least_lead_bytes / (bytes_of_columns(smaller(depth, stretch)) + 1) + 1);
      const std::int64_t stride = block_.b.line_stride;
      for (std::int64_t i = 0; i < spacing; ++i) waiting_[i].clear();
      for (std::int64_t begin = 0; begin < depth; begin += stretch) {
        const std::int64_t end = smaller(depth, begin + stretch);
        const std::int64_t group = begin / scales_.group_depth;
        const std::int64_t to_next_stretch =
            end < depth ? bytes_of_columns(stretch) : set_lines * stride - bytes_of_columns(begin);
        for (std::int64_t i = 0; i < smaller(spacing, count); ++i) {
          advance(next_scales, lines_at_once * steps_in(end - begin, scales_.group_depth) / set_lines + 1);
          multiply(i, begin, end, group,
                   i + ahead < spacing ? ahead * stride : (ahead - spacing) * stride + to_next_stretch);
        }
      }
      for (std::int64_t i = 0; i < count; ++i) {
        for (int row = 0; row < Rows; ++row) {
          const float sum = add_lanes<float>(waiting_[i % spacing].sums[row][i / spacing]);
          write(block_, scales_, first_row_ + row, first_line_ + i, sum, block_.accumulate);
        }
      }
    }

   private:
    // They are some lines apart, so that memory sees a few long streams.
    static constexpr int lines_at_once = vector_registers < 32 ? 1 : Rows > 2 ? 2 : 4;
    static constexpr std::int64_t spacing = set_lines / lines_at_once;
    // Enough accumulators to hide their latency.
    static constexpr int chains = smaller(vectors, Rows* lines_at_once > 4    ? 1
                                                   : Rows * lines_at_once > 2 ? 2
                                                                              : 4);
    static constexpr std::int64_t stretch =
        (16 << 10) / bytes_of<float> / Rows / most_group_depth * most_group_depth;
    static constexpr std::int64_t least_lead_bytes = 1000;
    // Otherwise each group has accumulators of its own, which its scales then multiply into the totals.
    static constexpr bool scales_weights = has_half_groups<Codec> || (Codec::code_bits == 4 && Rows > 1);
    using Sums = RegisterTile<RealArithmetic<float>, Rows, lines_at_once>;

    // For the lines index + i * spacing of the set. It fetches what lies `lead_bytes` further on.
    [[gnu::noinline, gnu::flatten]] void multiply(std::int64_t index, std::int64_t position, std::int64_t end,
                                                  std::int64_t group, std::int64_t lead_bytes) {
      const GroupScales scales = scales_;
      const std::int64_t a_stride = block_.a_stride;
      const std::byte* const a = block_.a + first_row_ * a_stride;
      const std::int64_t groups_at_once =
          has_half_groups<Codec> && scales.group_depth < decoding_step ? 2 : 1;
      std::int64_t lines[lines_at_once];  // Past the last line, that line again.
      const std::byte* b[lines_at_once];
      const std::byte* positions[lines_at_once];
      Codec codecs[lines_at_once];
      unrolled<lines_at_once>([&](int i) {
        lines[i] = smaller(first_line_ + index + i * spacing, block_.b.lines - 1);
        b[i] = block_.b.data + lines[i] * block_.b.line_stride;
        positions[i] = scales.positions + lines[i] * scales.positions_stride;
      });

      Sums sums[chains];
      const auto clear = [&] { unrolled<chains>([&](int chain) { sums[chain].clear(); }); };
      const auto sum_of = [&](int row, int i) {
        Floats sum = sums[0].sums[row][i];
        unrolled<chains - 1>([&](int chain) { sum += sums[chain + 1].sums[row][i]; });
        return sum;
      };
      const auto step = [&](const Floats(&factors)[lines_at_once][2]) {
        unrolled<lines_at_once>(
            [&](int i) { prefetch_to_l1(b[i] + bytes_of_columns(position) + lead_bytes); });
        unrolled<vectors>([&](int vector) {
          const std::byte* const from =
              a + (position + std::int64_t{vector} * vector_columns) * bytes_of<float>;
          const auto of_b = [&](int i) {
            const Floats values = decode(codecs[i], b[i], positions[i], position, vector);
            return scales_weights ? values * factors[i][2 * vector / vectors] : values;
          };
          if constexpr (picks_from_a<Codec>) {
            sums[vector % chains].for_each([&](Floats& sum, int row, int i) {
              const Bits picks = Codec::picks(positions[i], position, vector);
              sum = multiply_add(Codec::pick(from + row * a_stride, picks), of_b(i), sum);
            });
          } else {
            sums[vector % chains].step([&](int row) { return load<Floats>(from + row * a_stride); }, of_b);
          }
        });
      };

      Sums totals = waiting_[index];
      clear();
      for (; position < end; group += groups_at_once) {
        Floats factors[lines_at_once][2];
        unrolled<lines_at_once>([&](int i) {
          const std::int64_t entry = group * group_table_stride + lines[i];
          const std::int64_t second = entry + (groups_at_once - 1) * group_table_stride;
          if (scales.zeros != nullptr) codecs[i] = codec_of(scales, entry);
          factors[i][0] = broadcast(scales.of_b[entry]);
          factors[i][1] = broadcast(scales.of_b[second]);
        });
        const std::int64_t group_end =
            has_half_groups<Codec> ? 0 : smaller(end, (group + 1) * scales.group_depth);
        do {
          step(factors);
          position += decoding_step;
        } while (!has_half_groups<Codec> && position < group_end);
        if constexpr (!scales_weights) {
          totals.for_each([&](Floats& total, int row, int i) {
            const Floats scale = broadcast(scale_of(scales, group, first_row_ + row, lines[i]));
            total = multiply_add(times_unit<Codec>(sum_of(row, i)), scale, total);
          });
          clear();
        }
      }
      waiting_[index].for_each([&](Floats& total, int row, int i) {
        total = scales_weights ? total + sum_of(row, i) : totals.sums[row][i];
      });
    }

    Sums waiting_[spacing];
    const DirectBlock& block_;
    const GroupScales& scales_;
    std::int64_t first_row_;
    std::int64_t first_line_;
  };

  static void add_last_kept(const DirectBlock& block, const GroupScales& scales) {
    const std::int64_t position = block.b.depth - block.b.depth % decoding_step;
    for (std::int64_t line = 0; line < block.b.lines; ++line) {
      for (std::int64_t row = 0; row < block.rows; ++row) {
        const float sum =
            Codec::last_products(block.a + row * block.a_stride, block.b.data + line * block.b.line_stride,
                                 scales.positions + line * scales.positions_stride, position, block.b.depth);
        write(block, scales, row, line, sum, true);
      }
    }
  }

  // What lies past K may be any code, or no memory at all.
  static void add_last_columns(const DirectBlock& block, const GroupScales& scales) {
    const std::int64_t count = block.b.depth % decoding_step;
    const std::int64_t position = block.b.depth - count;
    const auto element = [](const std::byte* from, std::int64_t i) {
      return load<float>(from + i * bytes_of<float>);
    };
    const std::int64_t whole_bytes = scales.storage == Storage::packed ? unit_bytes
                                     : is_sparse<Codec>                ? 4
                                                                       : 1;
    const std::int64_t bytes = steps_in(count * Codec::code_bits, 8 * whole_bytes) * whole_bytes;
    for (std::int64_t line = 0; line < block.b.lines; ++line) {
      std::byte run[decoding_step] = {};
      std::byte positions[decoding_step / 8] = {};
      std::memcpy(run, block.b.data + line * block.b.line_stride + bytes_of_columns(position), bytes);
      if constexpr (is_sparse<Codec>) {
        std::memcpy(positions, scales.positions + line * scales.positions_stride + position / 8,
                    steps_in(count, 8));
      }
      const Codec codec = codec_of(scales, position / scales.group_depth * group_table_stride + line);
      Floats values[vectors];
      unrolled<vectors>([&](int i) { values[i] = decode(codec, run, positions, 0, i); });
      for (std::int64_t row = 0; row < block.rows; ++row) {
        const std::byte* const a = block.a + row * block.a_stride + position * bytes_of<float>;
        for (std::int64_t begin = 0; begin < count; begin += scales.group_depth) {
          float sum = 0;
          for (std::int64_t i = begin; i < smaller(count, begin + scales.group_depth); ++i)
            sum += element(a, i) * (element(bytes_in(values), i) * Codec::unit);
          const std::int64_t group = (position + begin) / scales.group_depth;
          write(block, scales, row, line, sum * scale_of(scales, group, row, line), true);
        }
      }
    }
  }
};

inline void multiply_decoding(const DirectBlock& block, const GroupScales& scales) {
  const auto run = [&]<class Codec>() { DecodingKernel<Codec>::run(block, scales); };
  if (scales.storage == Storage::packed) return with_codec(scales.format, run);
#if TILEMUL_VECTOR_BYTES > 16
  if (scales.storage == Storage::sparse) return with_sparse_codec(scales.dtype, run);
#endif
  with_byte_codec(scales.dtype, run);
}

}  // namespace tilemul::cpu::TILEMUL_ISA
