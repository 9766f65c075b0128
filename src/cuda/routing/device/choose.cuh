// Top-k routing. A warp takes a token, and keeps its scores and keys in shared memory, so that one kernel
// serves any number of experts. Lane i looks after experts i, i + 32 and so on.
#pragma once

#include "cuda/common/device/operations.cuh"
#include "cuda/common/device/sweep.cuh"
#include "cuda/routing/device/shared_words.cuh"

namespace tilemul::device::moe {

template <Constants constants>
class Chooser {
 public:
  __forceinline__ Chooser(const routing::Params& job, int64 token)
      : job_(job),
        token_(token),
        experts_(static_cast<uint32>(job.experts)),
        scores_(SharedWords{ptx::shared_base()}.from(warp() * choose_shared_words(job))),
        keys_(scores_.from(experts_)),
        group_keys_(keys_.from(experts_)),
        chosen_(group_keys_.from(static_cast<uint32>(job.rule.groups))) {}

  __forceinline__ void run() const {
    score_experts();
    ptx::sync_warp();
    if (job_.rule.top_groups < job_.rule.groups) drop_groups();
    float sum = 0;
    for (uint32 place = 0; place < static_cast<uint32>(job_.top_k); ++place) {
      const uint32 expert = take_best(keys_, experts_);
      if (lane() == place % warp_threads) chosen_.set(place, expert);
      sum += score(expert);
    }
    for (uint32 place = lane(); place < static_cast<uint32>(job_.top_k); place += warp_threads) {
      const uint32 expert = chosen_[place];
      routing::store_id<Gpu>(job_.ids, token_, place, static_cast<int32>(expert));
      routing::store_number<Gpu>(job_.weights.dtype, job_.weights, token_, place,
                                 routing::weight_of(job_.rule, score(expert), sum));
    }
    ptx::sync_warp();  // The warp's next token takes the same memory.
  }

 private:
  __forceinline__ float score(uint32 expert) const { return ptx::float_from_bits(scores_[expert]); }

  __forceinline__ void score_experts() const {
    // The loads come first, so that they overlap. For now the scores are the logits, and the keys the bias.
    constexpr uint32 batch = 8;
    uint32 largest_key = routing::no_key;
    for (uint32 first = lane(); first < experts_; first += batch * warp_threads) {
      float logits[batch];
      float biases[batch] = {};
#pragma unroll
      for (uint32 i = 0; i < batch; ++i) {
        const uint32 expert = least(first + i * warp_threads, experts_ - 1);
        logits[i] = routing::load_number<Gpu>(constants.tokens, job_.tokens, token_, expert);
        if constexpr (constants.has_bias)
          biases[i] = routing::load_number<Gpu>(constants.bias, job_.bias, 0, expert);
      }
#pragma unroll
      for (uint32 i = 0; i < batch; ++i) {
        const uint32 expert = first + i * warp_threads;
        if (expert >= experts_) continue;
        largest_key = greatest(largest_key, routing::key_of(logits[i]));
        scores_.set(expert, ptx::bits_of(logits[i]));
        keys_.set(expert, ptx::bits_of(biases[i]));
      }
    }

    const bool is_softmax = job_.rule.is_softmax;
    const float largest = routing::value_of(ptx::warp_maximum(largest_key));
    float sum = 0;
    if (is_softmax) {
      for (uint32 expert = lane(); expert < experts_; expert += warp_threads)
        sum += op::exp(score(expert) - largest);
      sum = warp_sum(sum);
    }
    for (uint32 expert = lane(); expert < experts_; expert += warp_threads) {
      const float logit = score(expert);
      const float value = is_softmax ? op::divide(op::exp(logit - largest), sum) : op::sigmoid(logit);
      scores_.set(expert, ptx::bits_of(value));
      keys_.set(expert,
                routing::key_of(constants.has_bias ? value + ptx::float_from_bits(keys_[expert]) : logit));
    }
  }

  // A lane takes a group. Each starts at another of its members, which spreads the lanes over the banks.
  __forceinline__ void drop_groups() const {
    const auto groups = static_cast<uint32>(job_.rule.groups);
    const uint32 members = experts_ / groups;
    for (uint32 group = lane(); group < groups; group += warp_threads) {
      routing::TopTwo top;
      const uint32 start = group % members;
#pragma unroll 8
      for (uint32 i = start; i < start + members; ++i) {
        const uint32 expert = group * members + (i < members ? i : i - members);
        top.add(constants.has_bias ? keys_[expert] : routing::key_of(score(expert)));
      }
      group_keys_.set(group, top.key(job_.rule));
    }
    ptx::sync_warp();
    for (int32 taken = 0; taken < job_.rule.top_groups; ++taken) take_best(group_keys_, groups);
    ptx::sync_warp();
    for (uint32 expert = lane(); expert < experts_; expert += warp_threads) {
      if (group_keys_[expert / members] != routing::no_key) keys_.set(expert, routing::no_key);
    }
  }

  // The first of the greatest keys, which then leaves the race. A lane touches only its own keys.
  static __forceinline__ uint32 take_best(SharedWords keys, uint32 count) {
    uint32 own_key = routing::no_key;
    uint32 own = 0;
#pragma unroll 4
    for (uint32 index = lane(); index < count; index += warp_threads) {
      const uint32 key = keys[index];
      own = key > own_key ? index : own;
      own_key = greatest(own_key, key);
    }
    const uint32 best_key = ptx::warp_maximum(own_key);
    const uint32 best = ~ptx::warp_maximum(own_key == best_key ? ~own : 0);
    if (best % warp_threads == lane()) keys.set(best, routing::no_key);
    return best;
  }

  const routing::Params& job_;
  int64 token_;
  uint32 experts_;
  SharedWords scores_;
  SharedWords keys_;
  SharedWords group_keys_;
  SharedWords chosen_;
};

template <Constants constants>
__forceinline__ void choose(const KernelParams& params) {
  for_each_item(params.sweep, [&](uint64 item) {
    Chooser<constants>(params.job, static_cast<int64>(item / warp_threads)).run();
  });
}

}  // namespace tilemul::device::moe
