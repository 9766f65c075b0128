// The host twin of cuda/device/ptx/wgmma.cuh. One definition serves every shape.
#pragma once

#include "twin/instructions.hpp"

namespace tilemul::device::ptx {

using simulator::MmaShape;
using simulator::instructions::wgmma_commit;

template <MmaShape shape, class Sum>
void wgmma(Sum (&sums)[shape.columns / 2], uint64 left, uint64 right, bool accumulate) {
  static_assert(__is_same(Sum, Choose<shape.input == Element::int8, int32, float>));
  simulator::instructions::issue_wgmma({shape, left, right, accumulate}, sums);
}

template <int pending>
void wgmma_wait() {
  simulator::instructions::wait_for_wgmma(pending);
}

inline void wgmma_fence() {}
inline void pin(float&) {}
inline void pin(int32&) {}

}  // namespace tilemul::device::ptx
