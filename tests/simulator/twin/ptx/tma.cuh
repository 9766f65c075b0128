// The host twin of cuda/ptx/tma.cuh.
#pragma once

#include "twin/instructions.hpp"

namespace tilemul::device::ptx {

using simulator::Coordinates;
using simulator::instructions::commit_stores;
using simulator::instructions::fence_shared_for_tma;
using simulator::instructions::load_box;
using simulator::instructions::load_box_for_pair;
using simulator::instructions::load_bytes;
using simulator::instructions::multicast_box;
using simulator::instructions::store_box;

inline void prefetch_map(const TensorMap& map) { simulator::instructions::check_map(map); }
inline void prefetch_box(const TensorMap& map, Coordinates /*at*/) { prefetch_map(map); }

template <int pending>
void wait_for_store_reads() {
  simulator::instructions::wait_for_store_reads(pending);
}

}  // namespace tilemul::device::ptx
