// What the passes of an epilogue share: how they read their operands, and where they leave their values.
//
// Edges and strided arrays go through the same vector arithmetic as the rest, so an element's bits do not
// depend on where it lies. Loops work on copies of what they need, since a copy cannot alias their stores.
#pragma once

#include "cpu/simd/vector.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

// The buffer of a pass.
struct Destination {
  Destination(const Pass& pass, const Chunk& chunk)
      : data(chunk.buffers + pass.buffer_offset),
        rows(pass.varies_down ? chunk.rows : 1),
        stride(pass.varies_down ? chunk.row_bytes : 0) {}

  // After the pass has found its operands.
  void publish(const Pass& pass, const Chunk& chunk) const { chunk.values[pass.value] = {data, stride}; }

  std::byte* data;
  std::int64_t rows;
  std::int64_t stride;
};

inline std::byte* chunk_start(const Access& access, const Chunk& chunk) {
  return chunk.arrays[access.array] + access.offset + chunk.first_row * access.row_stride +
         chunk.first_column * access.column_stride;
}

template <class Real>
Vector<Real> lane_indices() {
  constexpr Real numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Vector<Real>>(bytes_in(numbers));
}

// The vector at `from`, with `padding` in the lanes from `count` on.
template <class Real>
Vector<Real> load_first(const std::byte* from, std::int64_t count, Real padding) {
  const auto values = load<Vector<Real>>(from);
  if (count >= lanes<Real>) return values;
  return lane_indices<Real>() < static_cast<Real>(count) ? values : broadcast(padding);
}

// Each lane's neighbour at this distance, which is a power of two.
template <int Distance, class V>
V exchanged(V values) {
  return [values]<int... Lane>(std::integer_sequence<int, Lane...>) {
    return __builtin_shufflevector(values, values, (Lane ^ Distance)...);
  }
  (std::make_integer_sequence<int, sizeof(V) / sizeof(values[0])>{});
}

}  // namespace tilemul::cpu::TILEMUL_ISA
