// Repacks an operand whose format the mainloops cannot take, working out each element on the way.
#pragma once

#include "cuda/common/device/expand_interface.cuh"
#include "cuda/common/device/gpu.cuh"
#include "cuda/common/device/repack.cuh"

namespace tilemul::device {

template <Expansion expansion>
__forceinline__ void expand(const ExpandParams& params) {
  constexpr DType element = expansion.copy.element;
  constexpr formats::MatrixFormat format = expansion.format;
  constexpr bool reorders_lines = format.has_order && format.transposed;

  for_each_unit<expansion.copy>(
      params.copy, [&]<int count>(UnitSource& source, BitsOf<element>(&unit)[count]) {
        if constexpr (expansion.copy.gathers_k()) {
          // Such a b is dense, and is only widened.
          const formats::MatrixReader<Gpu> reader(format, params.matrix, {});
          const int64 line = params.first_line + int64{source.at.row} * params.line_step;
          return read_unit<expansion.copy>(params.copy, source, unit,
                                           [&](int32 k) { return narrow<element>(reader.read(line, k)); });
        }
        formats::Matrix matrix = params.matrix;
        int32 first = source.at.column;
        if constexpr (expansion.copy.pads_groups) {
          // The group becomes a matrix of its own, since its scales start anew.
          matrix.data.data += source.first_k * matrix.data.column_stride * (bits_in(format.element) / 8);
          matrix.columns = least(source.at.end_column - source.first_k, params.longest_group);
          first -= source.first_k;
          if constexpr (expansion.skips_blocks && expansion.format.scale != no_dtype) {
            matrix.scale.data +=
                source.first_k / matrix.block_columns * matrix.scale.column_stride * size_of(format.scale);
          }
        }
        const formats::MatrixReader<Gpu> reader(
            format, matrix, {.axes = 2, .index = {source.at.outer_batch, source.at.inner_batch}});

        int64 line = params.first_line + int64{source.at.row} * params.line_step;
        if constexpr (reorders_lines) {
          line = source.at.row;
          const auto row_of = [&](int64 own_line) {
            const int64 place = own_line - params.first_line;
            const bool wanted =
                place >= 0 && place % params.line_step == 0 && place / params.line_step < params.lines;
            return wanted ? static_cast<int32>(place / params.line_step) : -1;
          };
          const int64 own_line = reader.unordered(line);
          source.copy_row = row_of(own_line);
          if (own_line < 0) {
            using Unit = Vector<uint32, 4>;
            constexpr uint32 bits = formats::poison_bits(element);
            reader.for_each_missing_column(line, params.copy.error_word, [&](int64 missing) {
              if (const int64 row = row_of(missing); row >= 0)
                ptx::store_global(static_cast<Unit*>(source.first_row_unit) + row * params.copy.row_units,
                                  Unit{{bits, bits, bits, bits}});
            });
          }
        }
        if (source.copy_row < 0 || source.at.column >= source.at.end_column) return;
        if constexpr (expansion.copy.gathers_depth) {
          return read_unit<expansion.copy>(params.copy, source, unit,
                                           [&](int32 k) { return narrow<element>(reader.read(line, k)); });
        }

#pragma unroll
        for (int run = 0; run < count; run += formats::run_length) {
          // A unit of float32 is half a run.
          const int32 start = (first + run) / formats::run_length * formats::run_length;
          const formats::Floats floats = reader.read_run(line, start);
#pragma unroll
          for (int i = 0; i < least(count, int{formats::run_length}); ++i) {
            const float value = count < formats::run_length && first > start
                                    ? floats.values[(i + count) % formats::run_length]
                                    : floats.values[i];
            unit[run + i] = narrow<element>(static_cast<Choose<is_integral(element), int64, float>>(value));
          }
        }
      });
}

}  // namespace tilemul::device
