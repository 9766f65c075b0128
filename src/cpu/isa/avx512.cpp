// AVX-512 (F, BW, DQ and VL): thirty-two registers of 64 bytes, twenty-four of which hold sums.
#define TILEMUL_ISA avx512
#define TILEMUL_VECTOR_BYTES 64
#include "cpu/simd/kernel_set.hpp"

namespace tilemul::cpu::avx512 {
namespace {

struct PairArithmetic {
  using Word = std::int32_t;
  static Integers accumulate(Integers sums, Integers a, Integers b) {
    // Left to itself, GCC adds into a new register and copies that back.
    asm("vpaddd %1, %0, %0"
        : "+v"(sums)
        : "v"(_mm512_madd_epi16(bit_cast<__m512i>(a), bit_cast<__m512i>(b))));
    return sums;
  }
};

constexpr Tuning reals{.rows = 12, .vectors = 2, .direct_vectors = 4, .depth_words = 384};
constexpr Tuning int8{
    .rows = 12, .vectors = 2, .direct_vectors = 4, .depth_words = 384, .instructions_per_cycle = 1};

}  // namespace

KernelSet kernels(DType input) { return kernels_for<reals, Int16Pairs<PairArithmetic>, int8>(input); }

}  // namespace tilemul::cpu::avx512
