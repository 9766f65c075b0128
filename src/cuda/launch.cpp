// Fills in each kernel's parameters. The workspace holds the repacked a, the repacked b, then the partial
// sums.
#include "cuda/launch.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/arithmetic.hpp"
#include "cuda/plan/work.hpp"

namespace tilemul::cuda {
namespace {

using device::int32;
using device::uint32;

// L2 policies, as createpolicy would make them.
constexpr device::uint64 evict_normal = 0x1000000000000000;
constexpr device::uint64 evict_first = 0x12F0000000000000;

// An array and where it is.
struct Bound {
  Array array;
  const void* data;

  [[nodiscard]] Bound half(int index) const {
    return {array,
            static_cast<const std::byte*>(data) + index * array.up_offset * device::size_of(array.element)};
  }

  [[nodiscard]] device::Strided strided(std::int64_t row_stride, std::int64_t column_stride) const {
    return {.data = const_cast<void*>(data),
            .row_stride = row_stride,
            .column_stride = column_stride,
            .inner_batch_stride = array.strides[inner_batch_axis],
            .outer_batch_stride = array.strides[outer_batch_axis],
            .up_offset = array.up_offset};
  }
};

struct MapAxis {
  std::int64_t extent;
  std::int64_t stride;
  int box;
};

class PanelLaunch {
 public:
  PanelLaunch(const Loaded& loaded, const ResultAxes& panel, const Arguments& arguments, void* workspace,
              Stream stream)
      : loaded_(loaded),
        task_(loaded.task),
        kernel_(loaded.blueprint.constants),
        panel_(panel),
        arguments_(arguments),
        scratch_(static_cast<std::byte*>(workspace)),
        stream_(stream),
        deal_(deal(task_, loaded.config, panel)) {}

  void run() {
    if (task_.k > 0) {
      const Bound a = prepare(task_.a, arguments_.a);
      const Bound b = prepare(task_.b, arguments_.b);
      multiply(a, b);
    }
    if (deal_.work.shared_tiles > 0) finish();
  }

 private:
  // Returns the input in a form that TMA can load.
  Bound prepare(const Input& input, const void* data) {
    const Bound source{input.array, data};
    if (!input.repacked) return source;
    const Repacked copy = repacked(task_, input, panel_);
    const Bound destination{copy.array, scratch_};
    scratch_ += copy.bytes;

    const std::int64_t rows = panel_[input.axis];
    const std::int64_t row_stride = input.array.strides[input.axis];
    const bool reads_across_rows = rows > 1 && std::abs(row_stride) < std::abs(input.array.k_stride);
    const uint32 row_lanes = reads_across_rows ? device::warp_threads / std::min(task_.input_bytes(), 2) : 1;
    device::RepackParams params{};
    params.rows = static_cast<int32>(rows);
    params.depth = static_cast<int32>(task_.k);
    params.row_chunks = static_cast<uint32>(copy.array.strides[input.axis] * task_.input_bytes() /
                                            device::repack_chunk_bytes);
    params.row_lanes = row_lanes;
    params.row_groups = static_cast<uint32>(divide_up(rows, row_lanes));
    params.inner_batches = static_cast<uint32>(copy.inner_batches);
    for (int half = 0; half < input.halves; ++half) {
      params.source = source.half(half).strided(row_stride, input.array.k_stride);
      params.destination = const_cast<void*>(destination.half(half).data);
      sweep(loaded_.repack, params,
            copy.outer_batches * copy.inner_batches * round_up(rows, row_lanes) * params.row_chunks);
    }
    return destination;
  }

  void multiply(const Bound& a, const Bound& b) const {
    device::sm90::Params params{};
    for (int index = 0, b_half = 0; index < kernel_.plane_count; ++index) {
      describe_plane(index, kernel_.planes[index].is_weight ? b.half(b_half++) : a, params);
    }
    if (kernel_.store.by_tma) {
      if (kernel_.tiling.columns >= kernel_.store.full.columns)
        encode_piece(kernel_.store.full, params.full_piece_map);
      if (kernel_.store.tail.columns > 0) encode_piece(kernel_.store.tail, params.tail_piece_map);
    }
    params.work = deal_.work;
    params.epilogue = epilogue(kernel_.swapped);
    params.partials = scratch_;

    const auto cluster_blocks = static_cast<unsigned>(loaded_.config.cluster_blocks());
    launch(loaded_.multiply, params,
           {.blocks = static_cast<unsigned>(deal_.clusters) * cluster_blocks,
            .cluster_blocks = cluster_blocks,
            .threads = static_cast<unsigned>(loaded_.blueprint.threads),
            .shared_bytes = static_cast<unsigned>(loaded_.blueprint.shared_bytes)});
  }

  void describe_plane(int index, const Bound& source, device::sm90::Params& params) const {
    const device::sm90::Plane& plane = kernel_.planes[index];
    const std::size_t axis = plane.is_weight ? n_axis : m_axis;
    const MapAxis mn{panel_[axis], source.array.strides[axis],
                     plane.mn_major ? plane.box_extent : plane.slice_lines};
    const MapAxis k{
        task_.k, source.array.k_stride,
        plane.mn_major ? plane.slice_lines : device::sm90::slab_depth_bytes / task_.input_bytes()};
    TensorMapSpec spec = plane.mn_major ? spec_of(source, mn, k) : spec_of(source, k, mn);
    spec.swizzle_bytes = loaded_.blueprint.swizzle_bytes.at(static_cast<std::size_t>(index));
    // wgmma would truncate float32.
    if (kernel_.input == device::Element::float32) spec.element = TensorElement::tfloat32;

    // Weights that will not be read again should not push the activations out of L2.
    const bool read_once = plane.is_weight && readers_of(task_.b, task_, loaded_.config, panel_) == 1;
    device::sm90::PlaneParams& described = params.planes[index];
    described.l2_policy = read_once ? evict_first : evict_normal;
    described.inner_batch_step = spec.extents[2] > 1 ? 1 : 0;
    described.outer_batch_step = spec.extents[3] > 1 ? 1 : 0;

    const auto encode = [&](int slice, std::int64_t lines) {
      spec.box[1] = static_cast<uint32>(lines);
      described.has_map[slice] = true;
      loaded_.driver->encode(loaded_.device, spec, &params.plane_maps[index][slice]);
    };
    if (plane.mn_major || mn.extent >= mn.box) encode(device::sm90::whole_slice, plane.slice_lines);
    if (!plane.mn_major && mn.extent % mn.box != 0) encode(device::sm90::edge_slice, mn.extent % mn.box);
  }

  void finish() const {
    device::FinishParams params{.sweep = {},
                                .work = deal_.work,
                                .tiling = kernel_.tiling,
                                .swapped = kernel_.swapped,
                                .partials = scratch_,
                                .epilogue = epilogue(false)};
    const std::int64_t blocks = std::int64_t{deal_.work.shared_tiles} * loaded_.config.cluster_blocks();
    sweep(loaded_.finish, params,
          blocks * kernel_.tiling.rows * kernel_.tiling.columns / device::finish_chunk_columns);
  }

  // TMA has no stride of 0. A broadcast axis gets an extent of 1, and the kernel then keeps its coordinate at
  // 0.
  [[nodiscard]] TensorMapSpec spec_of(const Bound& bound, MapAxis inner, MapAxis outer) const {
    const int bytes = device::size_of(bound.array.element);
    TensorMapSpec spec{.element = bytes == 1   ? TensorElement::bits8
                                  : bytes == 2 ? TensorElement::bits16
                                               : TensorElement::bits32,
                       .base = bound.data,
                       .extents = {static_cast<std::uint64_t>(inner.extent)},
                       .box = {static_cast<uint32>(inner.box)}};
    const std::array<MapAxis, 3> axes{
        outer, MapAxis{panel_[inner_batch_axis], bound.array.strides[inner_batch_axis], 1},
        MapAxis{panel_[outer_batch_axis], bound.array.strides[outer_batch_axis], 1}};
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const bool moves = axes[i].extent > 1 && axes[i].stride != 0;
      spec.extents[i + 1] = static_cast<std::uint64_t>(moves ? axes[i].extent : 1);
      spec.strides_bytes[i] =
          static_cast<std::uint64_t>(moves ? axes[i].stride * bytes : round_up(inner.extent * bytes, 16));
      spec.box[i + 1] = static_cast<uint32>(axes[i].box);
    }
    return spec;
  }

  void encode_piece(device::sm90::Piece piece, device::TensorMap& map) const {
    const Bound out{task_.out, arguments_.out};
    const std::size_t row_axis = kernel_.swapped ? n_axis : m_axis;
    const std::size_t column_axis = kernel_.swapped ? m_axis : n_axis;
    const MapAxis rows{panel_[row_axis], out.array.strides[row_axis], kernel_.store.rows};
    const MapAxis columns{panel_[column_axis], out.array.strides[column_axis], piece.columns};
    TensorMapSpec spec = kernel_.store.transposed ? spec_of(out, rows, columns) : spec_of(out, columns, rows);
    spec.swizzle_bytes = piece.line_bytes == 128 ? 128 : 0;
    loaded_.driver->encode(loaded_.device, spec, &map);
  }

  [[nodiscard]] device::EpilogueParams epilogue(bool swapped) const {
    const std::size_t row_axis = swapped ? n_axis : m_axis;
    const std::size_t column_axis = swapped ? m_axis : n_axis;
    const auto strided = [&](const Array& array, const void* data) {
      return Bound{array, data}.strided(array.strides[row_axis], array.strides[column_axis]);
    };
    const auto scalar = [](ScalarArgument argument, device::Element element) {
      return device::Scalar{
          .array = argument.array, .element = element, .number = static_cast<float>(argument.number)};
    };
    return {.rows = static_cast<int32>(panel_[row_axis]),
            .columns = static_cast<int32>(panel_[column_axis]),
            .out = strided(task_.out, arguments_.out),
            .bias = strided(task_.bias, arguments_.bias),
            .c = strided(task_.c, arguments_.c),
            .alpha = scalar(arguments_.alpha, loaded_.alpha_element),
            .out_scale = scalar(arguments_.out_scale, loaded_.out_scale_element),
            .beta = static_cast<float>(arguments_.beta)};
  }

  // Blocks spread over every SM there is, so under an SM limit there must be no more blocks than that.
  template <class Params>
  void sweep(KernelHandle kernel, Params& params, std::int64_t items) const {
    const bool limited = task_.limits_sms();
    const unsigned threads = limited ? device::max_block_threads : 128;
    const std::int64_t blocks =
        std::min<std::int64_t>(divide_up(items, threads), limited ? task_.sms : 64 * task_.sms);
    params.sweep = {.items = static_cast<device::uint64>(items), .block_threads = threads};
    launch(kernel, params, {.blocks = static_cast<unsigned>(blocks), .threads = threads});
  }

  template <class Params>
  void launch(KernelHandle kernel, const Params& params, LaunchShape shape) const {
    // A kernel that started early would wait on the very SMs that the caller has kept for other work.
    shape.dependent = !task_.limits_sms();
    loaded_.driver->launch(loaded_.device, kernel, shape, &params, sizeof params, stream_);
  }

  const Loaded& loaded_;
  const Task& task_;
  const device::sm90::Constants& kernel_;
  const ResultAxes& panel_;
  const Arguments& arguments_;
  std::byte* scratch_;  // What is left of the workspace.
  Stream stream_;
  Deal deal_;
};

}  // namespace

std::size_t panel_workspace_bytes(const Loaded& loaded, const ResultAxes& panel) {
  const Task& task = loaded.task;
  return static_cast<std::size_t>(repacked_bytes(task, panel) +
                                  deal(task, loaded.config, panel).partial_bytes);
}

void launch_panel(const Loaded& loaded, const ResultAxes& panel, const Arguments& arguments, void* workspace,
                  Stream stream) {
  PanelLaunch(loaded, panel, arguments, workspace, stream).run();
}

}  // namespace tilemul::cuda
