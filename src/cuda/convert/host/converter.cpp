// Loads and launches.
#include "cuda/convert/host/converter.hpp"

#include <algorithm>
#include <bit>

namespace tilemul::cuda {

Step Converter::step_of(const formats::Job& job, const ConversionPlan& plan,
                        const Architecture& architecture) {
  const int device = job.device.index;
  return [this, device, plan, kernel = load(device, plan.kernel, architecture), job,
          dependent = architecture.has_dependent_launch](const Frame& frame) {
    constexpr std::uint64_t most_launch_tiles = 1U << 27;
    const auto cluster_blocks = static_cast<unsigned>(plan.kernel.cluster_blocks);
    device::convert::KernelParams params = plan.params;
    job.bind(frame, params.job);
    for (std::uint64_t done = 0; done < plan.tiles; done += most_launch_tiles) {
      const std::uint64_t tiles = std::min(plan.tiles - done, most_launch_tiles);
      const LaunchShape shape{.blocks = static_cast<unsigned>(tiles) * cluster_blocks,
                              .cluster_blocks = cluster_blocks,
                              .threads = static_cast<unsigned>(plan.kernel.block_threads()),
                              .shared_bytes = static_cast<unsigned>(plan.kernel.shared_bytes()),
                              .dependent = dependent};
      driver_.launch(device, kernel, shape, &params, sizeof params, frame.stream);
      params.first_tile += tiles * static_cast<std::uint64_t>(params.tile_step);
    }
  };
}

KernelHandle Converter::load(int device, const device::convert::Kernel& kernel,
                             const Architecture& architecture) {
  static_assert(std::has_unique_object_representations_v<formats::Constants>);
  const auto& [constants, rows, columns, cluster_blocks, run_step] = kernel;
  const Key key{std::bit_cast<Key::first_type>(constants),
                {device, rows.threads, rows.lanes, rows.span, columns.threads, columns.lanes, columns.span,
                 cluster_blocks, run_step}};
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = kernels_.find(key); found != kernels_.end()) return found->second;
  }
  const KernelHandle handle = store_.get(device, conversion_program(kernel, architecture),
                                         kernel.shared_bytes(), *current_settings(DeviceKind::cuda));
  const std::scoped_lock lock(mutex_);
  return kernels_[key] = handle;
}

}  // namespace tilemul::cuda
