// A consumer's side of the sources.
//
// While sources hold stages of the pipeline, the other ping-pong consumer cannot multiply. So under a long
// epilogue each consumer fetches them itself, a subtile at a time, into a buffer of its own. The wait for a
// subtile then hides behind the other's mainloop.
#pragma once

#include "cuda/sm90/device/source.cuh"

namespace tilemul::device::sm90 {

// A consumer's view of one subtile.
template <Constants kernel, bool is_tail>
class SourceSubtile {
 public:
  static __forceinline__ void init() {
    if constexpr (kernel.source.has_buffers) {
#pragma unroll
      for (uint32 consumer = 0; consumer < kernel.consumers; ++consumer)
        ptx::init_barrier(barrier(consumer), 1);
    }
  }

  // Waits for the subtile. `origin` is the tile's.
  __forceinline__ SourceSubtile(const KernelParams<kernel>& params, Position origin,
                                Pipeline<kernel>& pipeline, ThreadCoord<kernel> coord, int ordinal)
      : params_(params), origin_(origin), pipeline_(pipeline), coord_(coord), ordinal_(ordinal) {
    if constexpr (kernel.source.has_buffers) {
      if (ordinal == 0) request(0);
      ptx::wait(barrier(coord.consumer), ordinal % 2);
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

  // Call once the thread has read the subtile.
  __forceinline__ void request_next() const {
    if constexpr (kernel.source.has_buffers) {
      const int next = ordinal_ + 1;
      // After an odd number of subtiles comes a phase with no bytes, so that every tile starts with an even
      // one.
      if (next == kernel.consumer_subtiles() && next % 2 == 0) return;
      ptx::fence_shared_for_tma();
      coord_.sync_consumer();
      request(next);
      if (next == kernel.consumer_subtiles()) ptx::wait(barrier(coord_.consumer), 1);
    }
  }

  // Call once the warp has written the subtile's results. A matrix has then used all that it read.
  __forceinline__ void release() const {
    if constexpr (kernel.source.steps > 0) {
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

  static __forceinline__ uint32 barrier(uint32 consumer) {
    return ptx::shared_base() + kernel.source.barriers_offset_bytes + consumer * barrier_bytes;
  }

  __forceinline__ uint32 address() const {
    if constexpr (kernel.source.has_buffers) {
      return ptx::shared_base() + kernel.source.offset_bytes + coord_.consumer * kernel.source.subtile_bytes;
    } else {
      return pipeline_.address() + source_offset<kernel>(kernel.pingpong ? 0 : coord_.row_part(), ordinal_);
    }
  }

  // With the first, the others are brought to L2.
  __forceinline__ void request(int ordinal) const {
    if (coord_.is_leader()) {
      const uint32 full = barrier(coord_.consumer);
      ptx::arrive_expecting(full, load_source_subtile<kernel>(params_, origin_, ordinal, address(), full));
#pragma unroll 1
      for (uint32 later = 1; ordinal == 0 && later < kernel.consumer_subtiles(); ++later)
        prefetch_source_subtile<kernel>(params_, origin_, later);
    }
    ptx::sync_warp();
  }

  const KernelParams<kernel>& params_;
  Position origin_;
  Pipeline<kernel>& pipeline_;
  ThreadCoord<kernel> coord_;
  int ordinal_;
};

}  // namespace tilemul::device::sm90
