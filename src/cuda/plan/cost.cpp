#include "cuda/plan/cost.hpp"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.hpp"
#include "cuda/plan/work.hpp"

namespace tilemul::cuda {

double estimate_seconds(const Task& task, const KernelConfig& config, const Blueprint& blueprint) {
  const auto& kernel = blueprint.constants;
  const Deal dealt = deal(task, config, task.panel);
  const auto& work = dealt.work;
  const double clock = 1.6e9;
  const double blocks = divide_up(config.rows, 64);
  const double waves = divide_up(work.whole_tiles, std::max(dealt.clusters, 1));
  const double share_waves = divide_up(work.shares, std::max(dealt.clusters, 1));
  const double slabs = (waves * work.tile_steps + share_waves * work.share_steps.value()) * kernel.slabs;
  const double tensor = std::max(blocks * config.columns * 2, kernel.row_blocks * 4.0 * 24);
  const double shared = blocks * (64 + config.columns) + kernel.slab_bytes / 128.0;
  const double inflow = kernel.slab_bytes / 56.0;
  const double issued =
      128.0 * (config.rows / double(config.cluster_columns) + config.columns / double(config.cluster_rows));
  const double all_slabs =
      double(work.whole_tiles + work.shared_tiles) * work.tile_steps * kernel.slabs * config.cluster_blocks();
  const double l2 = all_slabs * issued / 6e12;
  const double dram = double(task.panel[m_axis] + task.panel[n_axis] * task.b.halves) * double(task.k) *
                      task.input_bytes() / (0.9 * task.hardware.memory_bytes_per_second);
  const auto p = [](double x) { return std::pow(x, 6); };
  const double loop =
      std::pow(p(slabs * std::max({tensor, shared, inflow}) / clock) + p(l2) + p(dram), 1 / 6.0);
  const double epilogue =
      (kernel.pingpong ? 1 : waves + share_waves) * (300 + config.rows * config.columns / 32.0) / clock;
  return 2e-6 + loop + 0.03 * l2 + epilogue +
         (work.shared_tiles > 0 ? 2e-6 + double(dealt.partial_bytes) / 3e12 : 0);
}

}  // namespace tilemul::cuda
