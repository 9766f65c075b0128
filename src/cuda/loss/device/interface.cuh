// What the host tells the kernels of the loss.
#pragma once

#include "cuda/common/device/interface.cuh"
#include "loss/params.hpp"

namespace tilemul::device::softmax {

// What a kernel is compiled for.
struct Constants {
  DType matrix = DType::float32;
  DType out = DType::float32;
  bool is_dense = false;  // In `scale`: both arrays are one aligned run of whole items.
};

struct KernelParams {
  loss::Params job;
  Sweep sweep;
  uint64* error_word;
};

// Fixed, since the order of a block's sums depends on it.
inline constexpr uint32 block_threads = 512;
inline constexpr uint32 block_warps = block_threads / warp_threads;
inline constexpr int dense_item_elements = 8;

}  // namespace tilemul::device::softmax
