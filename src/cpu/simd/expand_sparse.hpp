// Puts the zeros back into a patch of a 2:4 operand of 16 bits. It is for AVX2 and wider.
#pragma once

#include "cpu/simd/decode_groups.hpp"
#include "cpu/simd/sparse_codec.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

// One decoding step. Element is Stored or float.
template <class Stored, class Element>
[[gnu::always_inline]] inline void expand_step(const std::byte* kept, const std::byte* positions,
                                               std::byte* to) {
  unrolled<decoding_step / 8>([&](std::int64_t i) {
    store(to + 8 * i * bytes_of<Element>, expand_eight<Stored, Element>(kept + 8 * i, positions + i));
  });
}

template <class Stored, class Element>
[[gnu::noinline]] void expand_sparse(const Encoded& from, const Patch& patch, const Staging& to) {
  const std::int64_t count = patch.end - patch.first;
  const std::int64_t kept_lead = bytes_to_later_run(from.values, patch.runs);
  const std::int64_t positions_lead = bytes_to_later_run(from.position_codes, patch.runs);
  for (std::int64_t i = 0; i < patch.runs.count; ++i) {
    const std::int64_t run = patch.runs.first + i * patch.runs.step;
    // Each column takes a byte of the values, and a bit of the positions.
    const std::byte* const kept = run_of(from.values, run) + patch.first;
    const std::byte* const positions = run_of(from.position_codes, run) + patch.first / 8;
    std::byte* const dense = to.data + i * to.run_stride;
    std::int64_t at = 0;
    for (; at + decoding_step <= count; at += decoding_step) {
      prefetch_to_l2(kept + at + kept_lead);
      prefetch_to_l2(positions + (at >> 3) + positions_lead);
      expand_step<Stored, Element>(kept + at, positions + (at >> 3), dense + at * bytes_of<Element>);
    }
    if (at == count) continue;
    std::byte last_kept[decoding_step];
    std::byte last_positions[decoding_step / 8];
    copy_padded(last_kept, decoding_step, 1, kept + at, 0, steps_in(count - at, 4) * 4, 1);
    copy_padded(last_positions, decoding_step / 8, 1, positions + at / 8, 0, steps_in(count - at, 8), 1);
    expand_step<Stored, Element>(last_kept, last_positions, dense + at * bytes_of<Element>);
  }
}

}  // namespace tilemul::cpu::TILEMUL_ISA
