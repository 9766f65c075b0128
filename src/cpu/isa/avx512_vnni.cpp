// AVX-512 with VNNI, which multiplies and adds four bytes a lane without saturating.
#define TILEMUL_ISA avx512_vnni
#define TILEMUL_VECTOR_BYTES 64
#include "cpu/simd/kernel_set.hpp"

namespace tilemul::cpu::avx512_vnni {
namespace {

struct QuadArithmetic {
  using Word = std::int32_t;
  static constexpr bool raises_b = true;

  // Given the intrinsic, GCC copies every sum to another register and back.
  static Integers accumulate(Integers sums, Integers a, Integers b) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(b), "v"(a));
    return sums;
  }
};

constexpr Tuning tuning{.rows = 12, .vectors = 2, .direct_vectors = 4, .depth_words = 256};

}  // namespace

KernelSet kernels(DType input) {
  KernelSet base = avx512::kernels(input);
  base.multiply_nibbles = multiply_nibbles;
  return input == DType::int8 ? with_format<Grouped<std::int8_t, QuadArithmetic>, tuning>(base) : base;
}

}  // namespace tilemul::cpu::avx512_vnni
