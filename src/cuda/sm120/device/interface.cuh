// What the host tells the sm120 kernel, beyond what it tells the sm80 kernel.
#pragma once

#include "cuda/sm80/device/interface.cuh"

namespace tilemul::device::sm120 {

// For the left and the right operand, where TMA loads them.
struct Params : sm80::Params {
  // 0 where the operand is the same in every batch, and otherwise 1.
  int32 inner_batch_steps[2];
  int32 outer_batch_steps[2];
  TensorMap maps[2][2];  // For each half. They come last, so that no padding follows them.
};

template <const sm80::Constants& kernel>
using KernelParams = WithArrays<Params, EpilogueArray, kernel.epilogue.array_count>;

}  // namespace tilemul::device::sm120
