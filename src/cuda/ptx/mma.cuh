// The tensor cores as one warp drives them, on any GPU from Ampere on. Each instruction adds left * right^T
// to 16 rows by 8 columns of accumulators. A lane has four: columns `2 * (lane % 4)` and the next, of row
// `lane / 4` and of the row 8 further down.
#pragma once

#include "cuda/common/device/types.cuh"

namespace tilemul::device::ptx {

// 32 bytes deep. A register is a matrix as load_matrices() gives it; the left ones go down the rows first,
// then along K. FP8 needs compute capability 8.9. These instructions spell out their types, so the host
// prints the one that is used.
template <DType left_input, DType right_input, class Accumulator>
__forceinline__ void mma(Accumulator (&accum)[4], const uint32 (&left)[4], const uint32 (&right)[2]);

// The same with a compressed left operand, so that the right one is 64 bytes deep. With 8-bit values, a
// lane's `positions` are half of those of its row lane % 2. Otherwise the first two lanes of each quad have
// half of those of both their rows.
template <DType left_input, DType right_input, class Accumulator>
__forceinline__ void mma_sparse(Accumulator (&accum)[4], const uint32 (&left)[4], const uint32 (&right)[4],
                                uint32 positions);

// The same for FP8 or FP4, where each block of K has a scale: 32 elements for float8_e8m0fnu, and 16 for
// float8_e4m3fn, which must have no sign. A word of scales has a byte for each block, from the lowest up. Of
// each quad, lane 0 brings those of row and column `lane / 4`, and lane 1 those of the row 8 further down.
// Only compute capability 12.x has it.
template <DType left_input, DType right_input, DType scale>
__forceinline__ void mma_scaled(float (&accum)[4], const uint32 (&left)[4], const uint32 (&right)[2],
                                uint32 left_scales, uint32 right_scales);

// Four deep. A lane brings element lane % 4 of both its rows, and of column lane / 4.
__forceinline__ void mma_float64(double (&accum)[4], const double (&left)[2], double right) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(accum[0]), "+d"(accum[1]), "+d"(accum[2]), "+d"(accum[3])
      : "d"(left[0]), "d"(left[1]), "d"(right));
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(accum[2 * half]), "+d"(accum[2 * half + 1])
                 : "d"(left[half]), "d"(right));
  }
#endif
}

// The bits of a float32, rounded to nearest with ties away from zero. mma() alone would truncate.
__forceinline__ uint32 round_to_tfloat32(uint32 bits) {
  uint32 result;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(result) : "f"(__uint_as_float(bits)));
  return result;
}

}  // namespace tilemul::device::ptx

#include "cuda/ptx/generated.cuh"
