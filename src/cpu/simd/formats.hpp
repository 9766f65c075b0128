// How stored elements become words, and how words are multiplied. The packers and kernels are written against
// these two notions only.
//
// A format has an Element, the Arithmetic that it feeds, the number of elements in a word, and two decoders:
//   along(from)           a vector of consecutive words of one line, whose elements are contiguous along K;
//   across(from, stride)  one word from each of a vector of contiguous lines, with steps of K `stride` apart.
//
// An arithmetic has a Word, which is also the type of its sums, and accumulate(sums, a, b).
#pragma once

#include "cpu/simd/convert.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

template <class Real>
struct RealArithmetic {
  using Word = Real;
  static Vector<Real> accumulate(Vector<Real> sums, Vector<Real> a, Vector<Real> b) {
    return multiply_add(a, b, sums);
  }
};

#if TILEMUL_VECTOR_BYTES > 16
// x86's products of two int16 a word. Left to itself, GCC adds into a new register and copies that back.
struct Int16Arithmetic {
  using Word = std::int32_t;
  static Integers accumulate(Integers sums, Integers a, Integers b) {
#ifdef __AVX512VNNI__
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif TILEMUL_VECTOR_BYTES == 64
    asm("vpaddd %1, %0, %0"
        : "+v"(sums)
        : "v"(_mm512_madd_epi16(bit_cast<__m512i>(a), bit_cast<__m512i>(b))));
#else
    asm("vpaddd %1, %0, %0"
        : "+v"(sums)
        : "v"(_mm256_madd_epi16(bit_cast<__m256i>(a), bit_cast<__m256i>(b))));
#endif
    return sums;
  }
};
#endif

// For an instruction that takes B as unsigned bytes. B is raised by 128 as it is read, and the packer stores
// what cancels that just before each row of A, for the sums to start from.
template <class Arithmetic>
concept RaisesB = Arithmetic::raises_b;

template <class Arithmetic, class V>
V prepare_b(V words) {
  if constexpr (RaisesB<Arithmetic>) return words ^ bit_cast<std::int32_t>(0x80808080U);
  return words;
}

template <class Arithmetic, class Word = typename Arithmetic::Word>
Word first_sum([[maybe_unused]] const std::byte* packed_row) {
  if constexpr (RaisesB<Arithmetic>) return load<Word>(packed_row - sizeof(Word));
  return Word{};
}

// One element a word, converted to the type of the sums.
template <class Stored, class Multiplier>
struct Widened {
  using Element = Stored;
  using Arithmetic = Multiplier;
  using Word = typename Arithmetic::Word;
  static constexpr int word_depth = 1;

  static Vector<Word> along(const std::byte* from) { return load_as<Word, Element>(from); }
  static Vector<Word> across(const std::byte* from, std::int64_t /*stride*/) { return along(from); }
};

// Two int8 a word, each widened to int16.
template <class Multiplier>
struct Int16Pairs {
  using Element = std::int8_t;
  using Arithmetic = Multiplier;
  using Word = std::int32_t;
  static constexpr int word_depth = 2;

  static Integers along(const std::byte* from) { return widen_bytes_to_shorts(from); }
  static Integers across(const std::byte* from, std::int64_t stride) {
    return (widen_bytes(from) & 0xffff) | widen_bytes(from + stride) << 16;
  }
};

// As many elements a word as fit, unchanged.
template <class Stored, class Multiplier>
struct Grouped {
  using Element = Stored;
  using Arithmetic = Multiplier;
  using Word = typename Arithmetic::Word;
  static constexpr int word_depth = bytes_of<Word> / bytes_of<Element>;

  static Vector<Word> along(const std::byte* from) { return load<Vector<Word>>(from); }
  static Vector<Word> across(const std::byte* from, std::int64_t stride) {
    if constexpr (word_depth == 2) {
      return bit_cast<Vector<Word>>(widen_shorts(from) | widen_shorts(from + stride) << 16U);
    } else {
      const auto step = [&](int index) { return (widen_bytes(from + index * stride) & 0xff) << 8 * index; };
      return step(0) | step(1) | step(2) | step(3);
    }
  }
};

// Read in place, a vector of bfloat16 is best split into its even and its odd elements: one shift and one
// mask.
template <class Format>
inline constexpr bool splits_pairs =
    std::is_same_v<typename Format::Element, BFloat16>&& Format::word_depth == 1;

// The words of B in one of the vectors that follow each other from `from` on.
template <class Format, bool AlongDepth, class Word = typename Format::Word>
Vector<Word> decode_in_place(const std::byte* from, std::int64_t stride, int vector) {
  constexpr std::int64_t bytes = lanes<Word> * bytes_of<typename Format::Element>;
  if constexpr (splits_pairs<Format>) {
    const auto pairs = load<Bits>(from + vector / 2 * sizeof(Bits));
    return bit_cast<Floats>(vector % 2 == 0 ? pairs << 16U : pairs & 0xffff0000U);
  } else {
    return prepare_b<typename Format::Arithmetic>(
        AlongDepth ? Format::along(from + vector * bytes * Format::word_depth)
                   : Format::across(from + vector * bytes, stride));
  }
}

}  // namespace tilemul::cpu::TILEMUL_ISA
