// Assembles the generic kernels into KernelSets, given an instruction set's register tile and block sizes.
#pragma once

#include "cpu/simd/column_kernel.hpp"
#include "cpu/simd/decode.hpp"
#include "cpu/simd/decoding_kernel.hpp"
#include "cpu/simd/dot_kernel.hpp"
#include "cpu/simd/epilogue.hpp"
#include "cpu/simd/quantize.hpp"
#include "cpu/simd/row_kernel.hpp"
#if TILEMUL_VECTOR_BYTES > 16
#include "cpu/simd/nibble_kernel.hpp"
#endif

namespace tilemul::cpu::TILEMUL_ISA {

struct Tuning {
  int rows;  // The register tile is rows x vectors.
  int vectors;
  int direct_vectors;  // The direct kernels' tile is direct_rows x direct_vectors.
  int depth_words;
  int tile_extent = 1024;
  int instructions_per_cycle = 2;  // Multiply-adds.
};

// Replaces all that depends on the format. The epilogue and the decoders serve all formats, and stay.
template <class Format, Tuning Tuned>
KernelSet with_format(KernelSet set) {
  using Word = typename Format::Word;
  constexpr int columns = Tuned.vectors * lanes<Word>;
  constexpr double rate = Tuned.instructions_per_cycle * lanes<Word> * Format::word_depth;
  set.sizes = {Tuned.rows, columns, Tuned.depth_words, Tuned.tile_extent, rate};
  set.word_bytes = sizeof(Word);
  set.word_depth = Format::word_depth;
  set.word_multiple = 1;
  set.lanes = lanes<Word>;
  set.pack_a = pack_a<Format>;
  set.pack_b = pack_b<Format, columns>;
  set.multiply = multiply<typename Format::Arithmetic, Tuned.rows, Tuned.vectors, Tuned.depth_words>;
  set.rows = {pack_a<Format>, multiply_by_rows<Format, Tuned.direct_vectors>,
              Tuned.direct_vectors * lanes<Word>, rate};
  set.dots = {pack_a_for_dots<Format>, multiply_by_dots<Format, Tuned.direct_vectors>, Tuned.direct_vectors,
              rate};
  // Only AVX-512 multiplies by a word in memory, and B must lie there as it is multiplied.
  if constexpr (vector_bytes == 64 && !RaisesB<typename Format::Arithmetic> &&
                Format::word_depth * sizeof(typename Format::Element) == sizeof(Word)) {
    set.columns = column_kernel<Format>(rate);
  }
  set.rows_match_packed = true;
  return set;
}

template <class Format, Tuning Tuned>
KernelSet kernel_set(DType sum_dtype) {
  KernelSet set{};
  set.sum_dtype = sum_dtype;
  set.epilogue = {function_for, fold, quantize_row};
  set.decoders = {decode, read_table, scale_sums};
  set.multiply_decoding = multiply_decoding;
#if TILEMUL_VECTOR_BYTES > 16
  set.multiply_nibbles = multiply_nibbles;
  set.most_sparse_rows_32 = lanes<float> / 2;
  set.most_sparse_rows_16 = expands_in_registers ? 6 : 2;
#endif
  return with_format<Format, Tuned>(set);
}

// A whole instruction set, whose 16-bit inputs are widened to float32.
template <Tuning ForReals, class Int8Format, Tuning ForInt8>
KernelSet kernels_for(DType input) {
  switch (input) {
    case DType::float64:
      return kernel_set<Widened<double, RealArithmetic<double>>, ForReals>(DType::float64);
    case DType::float32:
      return kernel_set<Widened<float, RealArithmetic<float>>, ForReals>(DType::float32);
    case DType::float16:
      return kernel_set<Widened<Float16, RealArithmetic<float>>, ForReals>(DType::float32);
    case DType::bfloat16:
      return kernel_set<Widened<BFloat16, RealArithmetic<float>>, ForReals>(DType::float32);
    case DType::int8:
      return kernel_set<Int8Format, ForInt8>(DType::int32);
    default:  // A recipe decodes every other type to one of those.
      __builtin_trap();
  }
}

}  // namespace tilemul::cpu::TILEMUL_ISA
