// Between the tokens and their sorted rows. In both directions a thread has one unit of one token, so a token
// is read or written once, and nothing is added atomically.
#pragma once

#include "cuda/common/device/element.cuh"
#include "cuda/common/device/sweep.cuh"
#include "cuda/routing/device/shared_words.cuh"

namespace tilemul::device::moe {

template <Constants constants>
struct TokenUnit {
  static constexpr int elements = unit_bytes / size_of(constants.sorted);
  using Sorted = Vector<BitsOf<constants.sorted>, elements>;
  using Element = BitsOf<constants.tokens>;
  using Own = Vector<Element, elements>;

  __forceinline__ TokenUnit(const KernelParams& params, uint64 item)
      : job(params.job),
        // A division of 64 bits is a long routine, and hardly any input needs it.
        token(static_cast<int64>(item >> 31 == 0 ? params.row_units.quotient(static_cast<uint32>(item))
                                                 : item / params.row_units.value())),
        column(static_cast<int32>(item - static_cast<uint64>(token) * params.row_units.value()) * elements) {}

  __forceinline__ routing::Choice choice(int32 place) const {
    return ptx::load_global(static_cast<const routing::Choice*>(job.choices.data) + token * job.top_k +
                            place);
  }

  __forceinline__ Sorted* in_row(int32 row) const {
    using Bits = BitsOf<constants.sorted>;
    return reinterpret_cast<Sorted*>(static_cast<Bits*>(job.sorted.data) + row * job.sorted.row_stride +
                                     column);
  }

  __forceinline__ char* address(int element) const {
    return job.tokens.at(constants.tokens, token, column + element);
  }

  __forceinline__ Own load() const {
    Own unit{};
    if constexpr (constants.is_aligned) {
      unit = Gpu::load<Own>(address(0));
    } else {
#pragma unroll
      for (int i = 0; i < elements; ++i) {
        if (column + i < job.columns) unit.values[i] = Gpu::load<Element>(address(i));
      }
    }
    return unit;
  }

  __forceinline__ void store(const Own& unit) const {
    if constexpr (constants.is_aligned) {
      Gpu::store(address(0), unit);
    } else {
#pragma unroll
      for (int i = 0; i < elements; ++i) {
        if (column + i < job.columns) Gpu::store(address(i), unit.values[i]);
      }
    }
  }

  const routing::Params& job;
  int64 token;
  int32 column;
};

template <Constants constants>
__forceinline__ void gather(const KernelParams& params) {
  for_each_item(params.sweep, [&](uint64 item) {
    const TokenUnit<constants> unit(params, item);
    const auto values = unit.load();
    for (int32 first = 0; first < params.job.top_k; first += constants.batch) {
      int32 rows[constants.batch];
#pragma unroll
      for (int i = 0; i < constants.batch; ++i)
        rows[i] = unit.choice(least(first + i, params.job.top_k - 1)).row;
#pragma unroll
      for (int i = 0; i < constants.batch; ++i) {
        if (first + i < params.job.top_k && rows[i] != routing::no_row)
          ptx::store_global(unit.in_row(rows[i]), values);
      }
    }
  });
}

// A choice with no row adds its weight times zero, which is how a bad id poisons its token.
template <Constants constants>
__forceinline__ void combine(const KernelParams& params) {
  using Unit = TokenUnit<constants>;
  for_each_item(params.sweep, [&](uint64 item) {
    const Unit unit(params, item);
    float sums[Unit::elements] = {};
#pragma unroll 1
    for (int32 first = 0; first < params.job.top_k; first += constants.batch) {
      routing::Choice choices[constants.batch];
      Vector<uint32, 4> rows[constants.batch] = {};
#pragma unroll
      for (int i = 0; i < constants.batch; ++i)
        choices[i] =
            first + i < params.job.top_k ? unit.choice(first + i) : routing::Choice{routing::no_row, 0};
#pragma unroll
      for (int i = 0; i < constants.batch; ++i) {
        if (choices[i].row != routing::no_row)
          rows[i] = ptx::load_global(reinterpret_cast<const Vector<uint32, 4>*>(unit.in_row(choices[i].row)));
      }
#pragma unroll
      for (int i = 0; i < constants.batch; ++i) {
        const float weight =
            params.job.is_weighted || choices[i].row == routing::no_row ? choices[i].weight : 1;
#pragma unroll
        for (int j = 0; j < Unit::elements; ++j) {
          constexpr int in_word = Unit::elements / 4;
          const auto bits =
              static_cast<BitsOf<constants.sorted>>(rows[i].values[j / in_word] >> j % in_word * 16);
          sums[j] = ptx::fma(weight, widen<constants.sorted, float>(bits), sums[j]);
        }
      }
    }
    typename Unit::Own result;
#pragma unroll
    for (int j = 0; j < Unit::elements; ++j) result.values[j] = narrow<constants.tokens>(sums[j]);
    unit.store(result);
  });
}

// A thread takes a choice. With a bias a warp does, for the dot product of that with the token's gradient.
template <Constants constants>
__forceinline__ void weights_gradient(const KernelParams& params) {
  const routing::Params& job = params.job;
  for_each_item(params.sweep, [&](uint64 item) {
    const auto index = static_cast<uint32>(constants.has_bias ? item / warp_threads : item);
    const uint32 token = params.top_k.quotient(index);
    const uint32 place = params.top_k.remainder(index);
    const routing::Choice choice =
        ptx::load_global(static_cast<const routing::Choice*>(job.choices.data) + index);
    const bool is_routed = choice.row != routing::no_row;
    float gradient =
        is_routed ? routing::load_number<Gpu>(DType::float32, job.row_weights, 0, choice.row) : choice.weight;
    if (constants.has_bias && is_routed) {
      const int64 expert = routing::load_id<Gpu>(job.ids.dtype, job.ids, token, place);
      float sum = 0;
#pragma unroll 8
      for (auto column = static_cast<int32>(lane()); column < job.columns; column += warp_threads) {
        sum = ptx::fma(routing::load_number<Gpu>(constants.tokens, job.tokens, token, column),
                       routing::load_number<Gpu>(constants.bias, job.bias, expert, column), sum);
      }
      gradient += warp_sum(sum);
    }
    if (!constants.has_bias || lane() == 0)
      routing::store_number<Gpu>(job.weights.dtype, job.weights, token, place, gradient);
  });
}

}  // namespace tilemul::device::moe
