// A consumer's side of the sources.
//
// While sources hold stages of the pipeline, the next tile cannot be multiplied. So where it could, each
// consumer fetches them itself, into a ring of its own. It fills the ring before its mainloop, and refills
// each buffer as soon as it has read it. Bringing later subtiles to L2 meanwhile was measured to be slower.
#pragma once

#include "cuda/sm90/device/source.cuh"

namespace tilemul::device::sm90 {

// Subtile `ordinal` of every tile takes the same buffer.
template <const Constants& kernel>
class SourceRing {
 public:
  static __forceinline__ void init() {
    if constexpr (kernel.source.has_ring) {
#pragma unroll
      for (uint32 buffer = 0; buffer < kernel.consumers * buffers; ++buffer)
        ptx::init_barrier(ptx::shared_base() + kernel.source.barriers_offset_bytes + buffer * barrier_bytes,
                          1);
    }
  }

  __forceinline__ explicit SourceRing(ThreadCoord<kernel> coord) : coord_(coord) {}

  // `origin` is the tile's.
  __forceinline__ void fill(const KernelParams<kernel>& params, Position origin) {
    tile_parity_ ^= 1;
    if (coord_.is_leader()) {
#pragma unroll 1
      for (uint32 ordinal = 0; ordinal < buffers; ++ordinal) request(params, origin, ordinal);
    }
    ptx::sync_warp();
  }

  __forceinline__ void wait(int ordinal) const {
    const int phases_in_tile = (subtiles - ordinal % buffers + buffers - 1) / buffers;
    ptx::wait(barrier(ordinal), (tile_parity_ * phases_in_tile + ordinal / buffers) % 2);
  }

  // Call once the subtile's results are written. Storing a matrix by TMA has brought the threads together.
  __forceinline__ void refill(const KernelParams<kernel>& params, Position origin, int ordinal) const {
    const int next = ordinal + buffers;
    if (next >= subtiles && ordinal + 1 < subtiles) return;
    if constexpr (!kernel.epilogue.stores_only_matrices() || !kernel.store.uses_tma) {
      ptx::fence_shared_for_tma();
      coord_.sync_consumer();
    }
    if (next < subtiles && coord_.is_leader()) request(params, origin, next);
    ptx::sync_warp();
  }

  __forceinline__ uint32 address() const {
    return ptx::shared_base() + kernel.source.offset_bytes + source_offset<kernel>(coord_.consumer, 0);
  }

 private:
  static constexpr int buffers = kernel.source.stage_subtiles;
  static constexpr int subtiles = kernel.consumer_subtiles();

  __forceinline__ uint32 barrier(uint32 ordinal) const {
    return ptx::shared_base() + kernel.source.barriers_offset_bytes +
           (coord_.consumer * buffers + ordinal % buffers) * barrier_bytes;
  }

  __forceinline__ void request(const KernelParams<kernel>& params, Position origin, uint32 ordinal) const {
    const uint32 full = barrier(ordinal);
    const uint32 part = kernel.pingpong ? 0 : coord_.consumer;
    ptx::arrive_expecting(
        full, load_source_subtile<kernel>(params, origin, ordinal * kernel.tile_consumers() + part,
                                          address() - source_offset<kernel>(part, 0), full));
  }

  ThreadCoord<kernel> coord_;
  uint32 tile_parity_ = 1;
};

// A consumer's view of one subtile.
template <const Constants& kernel, bool is_tail>
class SourceSubtile {
 public:
  // Waits for the subtile.
  __forceinline__ SourceSubtile(const SourceRing<kernel>& ring, Pipeline<kernel>& pipeline,
                                ThreadCoord<kernel> coord, int ordinal)
      : ring_(ring), pipeline_(pipeline), coord_(coord), ordinal_(ordinal) {
    if constexpr (kernel.source.has_ring) {
      ring_.wait(ordinal);
    } else if constexpr (kernel.source.steps > 0) {
      if (ordinal % stage_subtiles == 0) pipeline.wait_until_full();
    }
  }

  // For accumulators `index` and `index + 1`, counted from the subtile's first.
  template <int input, class Number>
  __forceinline__ Vector<Number, 2> pair(int index, int half) const {
    constexpr BoxLayout layout = kernel.source.inputs[input];
    constexpr BoxShape shape = is_tail ? layout.tail : layout.full;
    constexpr DType element = kernel.epilogue.inputs[input].element;
    constexpr int widening = layout.interleaved ? 2 : 1;
    using T = BitsOf<element>;
    if (!coord_.holds_rows()) return {};
    const uint32 start = address() + layout.offset_bytes + (layout.interleaved ? 0 : half * layout.box_bytes);
    const int32 row = coord_.row() + row_of_accum(index);
    const int32 column = coord_.column() + column_of_accum(index);
    const int own = layout.interleaved ? half : 0;
    Vector<T, 2> bits;
    if constexpr (layout.transposed) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const uint32 address = start + offset_in_box<shape, element>(column + i, row * widening);
        bits.values[i] = ptx::load_shared<Vector<T, widening>>(address).values[own];
      }
    } else {
      const auto run = ptx::load_shared<Vector<T, 2 * widening>>(
          start + offset_in_box<shape, element>(row, column * widening));
      bits = {{run.values[own], run.values[own + widening]}};
    }
    return {{widen<element, Number>(bits.values[0]), widen<element, Number>(bits.values[1])}};
  }

  // Call once the warp has written the subtile's results. A matrix has then used all that it read.
  __forceinline__ void release(const KernelParams<kernel>& params, Position origin) const {
    if constexpr (kernel.source.has_ring) {
      ring_.refill(params, origin, ordinal_);
    } else if constexpr (kernel.source.steps > 0) {
      if ((ordinal_ + 1) % stage_subtiles != 0 && ordinal_ + 1 < kernel.consumer_subtiles()) return;
      if constexpr (!kernel.epilogue.stores_only_matrices()) {
        ptx::fence_shared_for_tma();
        ptx::sync_warp();
      }
      Pipeline<kernel>::release(pipeline_.stage());
      pipeline_.advance();
    }
  }

 private:
  static constexpr int stage_subtiles = kernel.source.stage_subtiles;

  __forceinline__ uint32 address() const {
    return (kernel.source.has_ring ? ring_.address() : pipeline_.address()) +
           source_offset<kernel>(kernel.source.has_ring ? 0 : coord_.row_part(), ordinal_);
  }

  const SourceRing<kernel>& ring_;
  Pipeline<kernel>& pipeline_;
  ThreadCoord<kernel> coord_;
  int ordinal_;
};

}  // namespace tilemul::device::sm90
