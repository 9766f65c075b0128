// What the host tells the kernels of a mixture of experts.
#pragma once

#include "cuda/common/device/interface.cuh"
#include "routing/params.hpp"

namespace tilemul::device::moe {

// What a kernel is compiled for: the types of the arrays that it loads in batches.
struct Constants {
  DType tokens = DType::float32;
  DType bias = DType::float32;
  DType ids = DType::int32;
  DType sorted = DType::float32;
  DType quantized = DType::int8;
  bool has_bias = false;
  bool is_aligned = false;  // The rows of `tokens` are whole units.
  int batch = 1;            // How many of a token's rows `combine` loads at once.
};

struct KernelParams {
  routing::Params job;
  Sweep sweep;
  Divisor top_k;
  Divisor experts;
  Divisor row_units;  // The threads that share a token.
  // A block of the sort has a run of choices, and each of its first `ranking_warps` ranks `warp_choices`.
  Divisor warp_choices;
  uint32 sort_blocks;
  uint32 ranking_warps;
  uint32 id_bits;
  bool has_histograms;
  uint64* error_word;
};

inline constexpr int sort_threads = 512;
inline constexpr int sort_warps = sort_threads / warp_threads;
// The sort adds up rows, and the strips of each table.
inline constexpr int sort_sums = 1 + routing::strip_tables;
inline constexpr uint32 scale_threads = routing::scale_columns / 8;
inline constexpr uint32 most_counter_words = 16384;

constexpr uint32 sort_shared_words(uint32 experts, uint32 ranking_warps) {
  return sort_sums * sort_warps + (ranking_warps + 2) * experts;
}

// For each warp.
constexpr uint32 choose_shared_words(const routing::Params& job) {
  return static_cast<uint32>(2 * job.experts + job.rule.groups + job.top_k);
}

}  // namespace tilemul::device::moe
