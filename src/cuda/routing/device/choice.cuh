// What both sorts read and write for a choice, and for an expert.
#pragma once

#include "cuda/common/device/index_groups.cuh"
#include "cuda/routing/device/shared_words.cuh"

namespace tilemul::device::moe {

template <Constants constants>
__forceinline__ int64 id_of(const KernelParams& params, uint32 choice) {
  return routing::load_id<Gpu>(constants.ids, params.job.ids, params.top_k.quotient(choice),
                               params.top_k.remainder(choice));
}

__forceinline__ bool names_an_expert(const KernelParams& params, int64 id) {
  return static_cast<uint64>(id) < params.experts.value();
}

__forceinline__ float weight_of(const KernelParams& params, uint32 choice) {
  const routing::Array& weights = params.job.weights;
  return routing::load_number<Gpu>(weights.dtype, weights, params.top_k.quotient(choice),
                                   params.top_k.remainder(choice));
}

// `row` and `weight` count only if the id names an expert.
__forceinline__ void store_choice(const KernelParams& params, uint32 index, int64 id, uint32 row,
                                  float weight) {
  const routing::Params& job = params.job;
  const uint32 token = params.top_k.quotient(index);
  routing::Choice choice{routing::no_row, 0};
  if (names_an_expert(params, id)) {
    choice = {static_cast<int32>(row), weight};
    routing::store_row<Gpu>(job, static_cast<int32>(token), choice);
  } else if (id != routing::skipped_id) {
    choice.weight = ptx::float_from_bits(formats::poison_bits(DType::float32));
    ptx::store_global(params.error_word, formats::error_word(IndexError::expert, job.first_token + token));
  }
  ptx::store_global(static_cast<routing::Choice*>(job.choices.data) + index, choice);
}

__forceinline__ uint32 count_strips(const routing::Strips& strips, uint32 rows) {
  const auto length = static_cast<uint32>(strips.length);
  return (rows + length - 1) / length;
}

// The expert has the `count` strips before `end`, and the table ends there too if `is_last`.
__forceinline__ void list_expert(const routing::Strips& strips, uint32 expert, Span span, uint32 count,
                                 uint32 end, bool is_last) {
  auto* const header = static_cast<StripHeader*>(strips.table.data);
  if (is_last)
    ptx::store_global(header, StripHeader{.strip_count = end, .tile_counter = 0, .has_bad_indices = {}});
  store_strips(reinterpret_cast<Strip*>(header + 1), end - count, end, static_cast<int32>(expert), span,
               strips.length, strips.raster_width);
}

}  // namespace tilemul::device::moe
