// A stable counting sort of the choices by expert, which also lists the strips of the multiplies that follow.
//
// No block waits for another. Each needs to know how many choices every expert has before its own run, and
// after it. With few choices it counts them all for itself, and otherwise it adds up the histograms that an
// earlier kernel has left. Only counts are added atomically, so the order does not depend on timing.
#pragma once

#include "cuda/routing/device/few_choices.cuh"

namespace tilemul::device::moe {

template <Constants constants>
class Sorter {
 public:
  __forceinline__ explicit Sorter(const KernelParams& params)
      : params_(params),
        job_(params.job),
        experts_(params.experts.value()),
        choices_(static_cast<uint32>(job_.token_count * job_.top_k)),
        first_(ptx::block_index() * params.ranking_warps * params.warp_choices.value()),
        end_(least(first_ + params.ranking_warps * params.warp_choices.value(), choices_)),
        warp_sums_{ptx::shared_base()},
        counters_(warp_sums_.from(sort_sums * sort_warps)) {
    for (uint32 i = ptx::thread_index(); i < (params.ranking_warps + 2) * experts_; i += sort_threads)
      counters_.set(i, 0);
    ptx::sync_block();
    ptx::wait_for_previous_kernel();
    ptx::let_next_kernel_start();
  }

  __forceinline__ void store_histogram() const {
    count_ids(first_, end_, [](uint32 /*choice*/) { return 0U; });
    ptx::sync_block();
    for (uint32 expert = ptx::thread_index(); expert < experts_; expert += sort_threads)
      Gpu::store(job_.histograms.at(DType::int32, ptx::block_index(), expert), counters_[expert]);
  }

  __forceinline__ void sort() const {
    const bool counts_all = !params_.has_histograms;
    count_ids(counts_all ? 0 : first_, counts_all ? choices_ : end_, [&](uint32 choice) {
      return choice < first_ ? 0
             : choice < end_ ? 1 + params_.warp_choices.quotient(choice - first_)
                             : last_line();
    });
    if (params_.has_histograms) add_histograms();
    ptx::sync_block();
    uint32 totals[sort_sums] = {};
    for (uint32 first = 0; first < experts_; first += sort_threads)
      place_expert(first + ptx::thread_index(), totals);
    if (warp() < params_.ranking_warps) rank();
  }

 private:
  static constexpr uint32 batch = 8;  // Of loads that are in flight together.

  // The counters have a line for the earlier blocks, one for each ranking warp, and one for the later blocks.
  __forceinline__ uint32 last_line() const { return params_.ranking_warps + 1; }

  template <class LineOf>
  __forceinline__ void count_ids(uint32 begin, uint32 end, LineOf line_of) const {
    for (uint32 first = begin + ptx::thread_index(); first < end; first += batch * sort_threads) {
      int64 ids[batch];
#pragma unroll
      for (uint32 i = 0; i < batch; ++i)
        ids[i] = id_of<constants>(params_, least(first + i * sort_threads, end - 1));
#pragma unroll
      for (uint32 i = 0; i < batch; ++i) {
        const uint32 choice = first + i * sort_threads;
        if (choice < end && names_an_expert(params_, ids[i]))
          counters_.add(line_of(choice) * experts_ + static_cast<uint32>(ids[i]), 1);
      }
    }
  }

  __forceinline__ void add_histograms() const {
    const uint32 end = params_.sort_blocks * experts_;
    for (uint32 first = ptx::thread_index(); first < end; first += batch * sort_threads) {
      uint32 counts[batch];
#pragma unroll
      for (uint32 i = 0; i < batch; ++i) {
        const uint32 entry = least(first + i * sort_threads, end - 1);
        counts[i] = Gpu::load<uint32>(job_.histograms.at(DType::int32, params_.experts.quotient(entry),
                                                         params_.experts.remainder(entry)));
      }
#pragma unroll
      for (uint32 i = 0; i < batch; ++i) {
        const uint32 entry = first + i * sort_threads;
        const uint32 block = params_.experts.quotient(entry);
        if (entry >= end || block == ptx::block_index()) continue;
        counters_.add(
            (block < ptx::block_index() ? 0 : last_line()) * experts_ + params_.experts.remainder(entry),
            counts[i]);
      }
    }
  }

  // A thread takes an expert, and turns each warp's count of it into that warp's first row. All threads must
  // call it. `totals` are the sums over the experts of the earlier calls.
  __forceinline__ void place_expert(uint32 expert, uint32 (&totals)[sort_sums]) const {
    const bool exists = expert < experts_;
    uint32 counts[sort_sums] = {};
#pragma unroll 6
    for (uint32 line = 0; line < (exists ? last_line() + 1 : 0); ++line)
      counts[0] += counters_[line * experts_ + expert];
    uint32 ends[sort_sums];
#pragma unroll
    for (int sum = 0; sum < sort_sums; ++sum) {
      if (sum > 0 && lists_strips(sum - 1)) counts[sum] = count_strips(job_.strips[sum - 1], counts[0]);
      ends[sum] = sum_up_to_lane(counts[sum], lane(), ~0U);
      if (lane() == warp_threads - 1) warp_sums_.set(sum * sort_warps + warp(), ends[sum]);
    }
    ptx::sync_block();
#pragma unroll
    for (int sum = 0; sum < sort_sums; ++sum) {
      ends[sum] += totals[sum];
#pragma unroll
      for (uint32 other = 0; other < sort_warps; ++other) {
        const uint32 count = warp_sums_[sum * sort_warps + other];
        ends[sum] += other < warp() ? count : 0;
        totals[sum] += count;
      }
    }
    if (exists) {
      uint32 row = ends[0] - counts[0];
#pragma unroll 6
      for (uint32 line = 0; line < last_line(); ++line) {
        const uint32 count = counters_[line * experts_ + expert];
        counters_.set(line * experts_ + expert, row);
        row += count;
      }
      store_group(expert, counts, ends);
    }
    ptx::sync_block();
  }

  __forceinline__ bool lists_strips(int table) const {
    return job_.strips[table].table.data != nullptr &&
           ptx::block_index() == least(static_cast<uint32>(table), params_.sort_blocks - 1);
  }

  __forceinline__ void store_group(uint32 expert, const uint32 (&counts)[sort_sums],
                                   const uint32 (&ends)[sort_sums]) const {
    const Span span{.start = static_cast<int32>(ends[0] - counts[0]), .end = static_cast<int32>(ends[0])};
    if (ptx::block_index() == 0) Gpu::store(job_.offsets.at(DType::int32, 0, expert), span.end);
#pragma unroll
    for (int table = 0; table < routing::strip_tables; ++table) {
      if (lists_strips(table))
        list_expert(job_.strips[table], expert, span, counts[1 + table], ends[1 + table],
                    expert == experts_ - 1);
    }
  }

  // The lanes whose id is this one's. A ballot for each bit takes the same time however the ids fall, which
  // match.any does not.
  __forceinline__ uint32 lanes_alike(bool is_routed, uint32 id) const {
    uint32 alike = ptx::ballot(is_routed);
    for (uint32 bit = 0; bit < params_.id_bits; ++bit) {
      const bool is_set = (id >> bit & 1) != 0;
      const uint32 set = ptx::ballot(is_set);
      alike &= is_set ? set : ~set;
    }
    return alike;
  }

  __forceinline__ void rank() const {
    const SharedWords next_rows = counters_.from((1 + warp()) * experts_);
    const uint32 begin = first_ + warp() * params_.warp_choices.value();
    const uint32 end = least(begin + params_.warp_choices.value(), end_);
    for (uint32 first = begin; first < end; first += warp_threads) {
      const bool exists = first + lane() < end;
      const uint32 index = least(first + lane(), end - 1);
      const int64 id = id_of<constants>(params_, index);
      const float weight = weight_of(params_, index);
      const bool is_routed = exists && names_an_expert(params_, id);
      const auto expert = static_cast<uint32>(is_routed ? id : 0);
      const uint32 alike = lanes_alike(is_routed, expert);
      const uint32 row = next_rows[expert] + ptx::count_bits(alike & ((1U << lane()) - 1));
      ptx::sync_warp();
      if (is_routed && alike >> lane() == 1) next_rows.set(expert, row + 1);
      ptx::sync_warp();
      if (exists) store_choice(params_, index, id, row, weight);
    }
  }

  const KernelParams& params_;
  const routing::Params& job_;
  uint32 experts_;
  uint32 choices_;
  uint32 first_;  // Of this block's choices.
  uint32 end_;
  SharedWords warp_sums_;
  SharedWords counters_;
};

template <Constants constants>
__forceinline__ void count_choices(const KernelParams& params) {
  Sorter<constants>(params).store_histogram();
}

template <Constants constants>
__forceinline__ void sort_choices(const KernelParams& params) {
  const auto choices = static_cast<uint32>(params.job.token_count * params.job.top_k);
  if (choices <= warp_threads) {
    rank_few_choices<constants>(params, choices);
  } else {
    Sorter<constants>(params).sort();
  }
}

}  // namespace tilemul::device::moe
