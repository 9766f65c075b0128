// Takes the place of the counting sort where each lane of a warp can hold one choice, and gives the same
// rows.
//
// The time is all latency then. So every warp compares the ids for itself, with no barrier, and each writes
// another of the results.
#pragma once

#include "cuda/routing/device/choice.cuh"

namespace tilemul::device::moe {

template <Constants constants>
__forceinline__ void rank_few_choices(const KernelParams& params, uint32 choices) {
  const routing::Params& job = params.job;
  const uint32 experts = params.experts.value();
  const uint32 index = least(lane(), choices - 1);
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  const int64 id = id_of<constants>(params, index);
  const float weight = warp() == 0 ? weight_of(params, index) : 0;
  const uint32 own = lane() < choices && names_an_expert(params, id) ? static_cast<uint32>(id) : experts;

  if (warp() > routing::strip_tables) {
    constexpr uint32 first_thread = (routing::strip_tables + 1) * warp_threads;
    for (uint32 expert = ptx::thread_index() - first_thread; expert - lane() < experts;
         expert += sort_threads - first_thread) {
      int32 end = 0;
#pragma unroll 1
      for (uint32 other = 0; other < choices; ++other)
        end += ptx::shuffle(own, static_cast<int>(other)) <= expert ? 1 : 0;
      if (expert < experts) Gpu::store(job.offsets.at(DType::int32, 0, expert), end);
    }
    return;
  }

  uint32 lower = 0;
  uint32 alike = ~0U;
#pragma unroll 1
  for (uint32 bit = 1U << params.id_bits; bit != 0; bit /= 2) {
    const uint32 set = ptx::ballot((own & bit) != 0);
    if ((own & bit) != 0) lower |= alike & ~set;
    alike &= (own & bit) != 0 ? set : ~set;
  }
  const uint32 start = ptx::count_bits(lower);
  const uint32 earlier = ptx::count_bits(alike & ((1U << lane()) - 1));
  if (warp() == 0) {
    if (lane() < choices) store_choice(params, index, id, start + earlier, weight);
    return;
  }

  // An expert's first choice lists its strips.
  const routing::Strips& strips = warp() == 1 ? job.strips[0] : job.strips[1];
  static_assert(routing::strip_tables == 2);
  if (strips.table.data == nullptr) return;
  const uint32 rows = own < experts && earlier == 0 ? ptx::count_bits(alike) : 0;
  const uint32 count = count_strips(strips, rows);
  list_expert(strips, own, {.start = static_cast<int32>(start), .end = static_cast<int32>(start + rows)},
              count, sum_up_to_lane(count, lane(), ~0U), lane() == warp_threads - 1);
}

}  // namespace tilemul::device::moe
