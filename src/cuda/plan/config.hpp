// The free choices that make one kernel, and its name. Everything else is derived from them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tilemul::cuda {

// The first two are Hopper's. The last is the sm80 family, whose consumers are warps.
enum class Schedule : std::uint8_t { cooperative, pingpong, portable };

struct KernelConfig {
  Schedule schedule = Schedule::cooperative;
  int rows = 128;
  int columns = 128;  // Under a gated activation, half of them are gates; or half of the rows, if swapped.
  int depth = 64;     // Elements of K in a stage.
  int cluster_rows = 1;
  int cluster_columns = 1;
  int stages = 0;        // 0: as many as fit.
  int band = 0;          // Width of the tile order's bands, in clusters. 0: what makes a wave square.
  bool swapped = false;  // Rows then run along N, and columns along M.
  // A tile's K is shared by this many blocks of a cluster, and within each by this many consumers. They add
  // up their sums through shared memory.
  int join_blocks = 1;
  int join_consumers = 1;
  int splits = 1;         // Parts that every tile's K is cut into.
  bool stream_k = false;  // The tiles of the last, partial wave are shared out evenly along K.
  int blocks_per_sm = 1;  // Only portable kernels share an SM.

  [[nodiscard]] int multicast_blocks() const { return cluster_rows * cluster_columns; }
  [[nodiscard]] int cluster_blocks() const { return multicast_blocks() * join_blocks; }
  [[nodiscard]] int join_parts() const { return join_blocks * join_consumers; }
  [[nodiscard]] bool splits_k() const { return splits > 1 || stream_k; }

  bool operator==(const KernelConfig&) const = default;
};

// sm90_<schedule>_<rows>x<columns>x<depth>, then whichever of these differ from their defaults:
// _cluster<rows>x<columns>, _stages<n>, _band<n>, _swapped, _join<blocks>x<consumers>, and _split<n> or
// _streamk.
// A portable kernel has sm80 for sm90_<schedule>, and may have _blocks<n> before _swapped.
[[nodiscard]] std::string name(const KernelConfig& config);

// The inverse of name(). Checks the form, not whether such a kernel can be built.
[[nodiscard]] KernelConfig parse_kernel_name(std::string_view text);

}  // namespace tilemul::cuda
