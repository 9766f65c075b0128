// With few tokens, a launch costs more than quantising them. So further blocks of the sort's kernel do that,
// with the bits of formats/host_device/quantize.hpp. A thread takes eight elements.
#pragma once

#include "cuda/routing/device/sort.cuh"

namespace tilemul::device::moe {

template <Constants constants>
__forceinline__ void quantize_tokens(const KernelParams& params) {
  using formats::Floats;
  const routing::Params& job = params.job;
  const uint32 thread = (ptx::block_index() - params.sort_blocks) * sort_threads + ptx::thread_index();
  const auto token = static_cast<int32>(params.row_units.quotient(thread));
  const auto column = static_cast<int32>(params.row_units.remainder(thread)) * formats::run_length;
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  // Past a row's end, a thread repeats its last element, which is in the same block.
  const Floats values = Floats::of([&](int i) {
    return routing::load_number<Gpu>(constants.tokens, job.tokens, least(token, job.token_count - 1),
                                     least(column + i, job.columns - 1));
  });
  uint32 largest = 0;
#pragma unroll
  for (const float value : values.values)
    largest = greatest(largest, ptx::bits_of(value) & formats::float_magnitude_bits);
#pragma unroll
  for (uint32 distance = 1; distance < scale_threads; distance *= 2)
    largest = greatest(largest, ptx::shuffle(largest, static_cast<int>(lane() ^ distance)));
  if (token >= job.token_count || column >= job.columns) return;

  const uint32 scale = formats::choose_scale<Gpu>(DType::float32, false, ptx::float_from_bits(largest),
                                                  formats::largest_value(constants.quantized));
  const Gpu::Divisor divisor(ptx::float_from_bits(scale));
  const formats::Run codes =
      Gpu::narrow(constants.quantized, Floats::of([&](int i) { return divisor.divide(values[i]); }));
  Gpu::store(job.quantized.at(constants.quantized, token, column),
             Vector<uint32, 2>{{codes.words[0], codes.words[1]}});
  if (thread % scale_threads == 0)
    Gpu::store(job.scales.at(DType::float32, token, column / routing::scale_columns), scale);
}

template <Constants constants>
__forceinline__ void sort_and_quantize(const KernelParams& params) {
  if (ptx::block_index() < params.sort_blocks) {
    sort_choices<constants>(params);
  } else {
    quantize_tokens<constants>(params);
  }
}

}  // namespace tilemul::device::moe
