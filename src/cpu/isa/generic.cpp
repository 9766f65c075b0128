// Any processor: vectors of 16 bytes in the compiler's notation, in a tile that fits sixteen registers.
#define TILEMUL_ISA generic
#define TILEMUL_VECTOR_BYTES 16
#include "cpu/simd/kernel_set.hpp"

namespace tilemul::cpu::generic {
namespace {

// A product of two int8 fits in int16, whose multiply every vector unit has.
struct PairArithmetic {
  using Word = std::int32_t;
  static Integers accumulate(Integers sums, Integers a, Integers b) {
    using Halves = Vector<std::int16_t>;
    const auto products = bit_cast<Integers>(bit_cast<Halves>(a) * bit_cast<Halves>(b));
    return sums + (products << 16 >> 16) + (products >> 16);
  }
};

constexpr Tuning tuning{
    .rows = 4, .vectors = 2, .direct_vectors = 2, .depth_words = 256, .instructions_per_cycle = 1};

}  // namespace

KernelSet kernels(DType input) { return kernels_for<tuning, Int16Pairs<PairArithmetic>, tuning>(input); }

}  // namespace tilemul::cpu::generic
