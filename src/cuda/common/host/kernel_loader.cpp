// Only the multiply has a fallback. The kernels around it are the same at every M.
#include "cuda/common/host/kernel_loader.hpp"

#include <algorithm>
#include <limits>

#include "core/kernel_filter.hpp"
#include "cuda/common/host/auxiliary.hpp"
#include "cuda/common/host/expansion.hpp"
#include "cuda/common/host/program.hpp"

namespace tilemul::cuda {
namespace {

Program for_target(Program program, const Task& task) {
  program.target = task.hardware.architecture().target;
  return program;
}

Program multiply_of(const GemmPlan& planned) { return for_target(planned.kernel.program(), planned.task); }

// The planner goes by the model of GPU, so that all of one model give the same bits. But which SMs a chip
// lacks varies, and with it how many clusters fit.
int resident_clusters_of(const GemmPlan& loaded) {
  const int planned = resident_clusters(loaded.task, loaded.config);
  if (loaded.config.cluster_blocks() == 1) return planned;
  const int actual =
      loaded.driver->resident_clusters(loaded.device(), loaded.multiply, loaded.gemm_shape(planned));
  return actual > 0 ? std::min(planned, actual) : planned;
}

// The config that runs the binary of `loaded` and adds up each element's products as `wanted` does, if any.
// The tile never matters to that, but where K is cut does. Stream-K's cuts follow from the tile.
std::optional<KernelConfig> with_same_bits(KernelConfig loaded, const KernelConfig& wanted) {
  const bool cuts_k = wanted.splits_k() || wanted.k_partitions() > 1;
  if (wanted.stream_k || &family_of(loaded) != &family_of(wanted) || loaded.splits_k() != wanted.splits_k() ||
      loaded.cluster_k != wanted.cluster_k || loaded.k_slices != wanted.k_slices ||
      (cuts_k && loaded.tile_k != wanted.tile_k)) {
    return std::nullopt;
  }
  loaded.splits = wanted.splits;
  return loaded;
}

// A partial's bits follow from its span, and from which of the tile's axes that runs along.
bool reduces_alike(const GemmPlan& x, const GemmPlan& y) {
  return !x.task.epilogue.reduces() ||
         (x.kernel.spans == y.kernel.spans && x.config.swapped == y.config.swapped);
}

}  // namespace

GemmPlan KernelLoader::load(GemmPlan planned, const Settings& settings) {
  const Task& task = planned.task;
  // The kernels around the multiply compile beside it, on other threads.
  std::vector<std::pair<KernelHandle*, Program>> others;
  const auto ask_for = [&](KernelHandle& kernel, Program program) {
    program = for_target(std::move(program), task);
    if (!store_.is_compiled(program, settings))
      static_cast<void>(store_.compile_in_background(program, settings));
    others.emplace_back(&kernel, std::move(program));
  };
  for (const Input* input : {&task.a, &task.b}) {
    KernelHandle& kernel = planned.prepare.at(input->axis - m_axis);
    if (input->preparation == Preparation::repack)
      ask_for(kernel, repack_program(repacking_of(task, *input)));
    if (input->preparation == Preparation::expand)
      ask_for(kernel, expand_program(planned.problem, task, *input));
  }
  const bool has_tables =
      std::ranges::count(task.inputs(), device::InputKind::table, &device::EpilogueInput::kind) > 0;
  if (task.grouping || has_tables || planned.problem.a_encoding.has_order ||
      planned.problem.b_encoding.has_order)
    planned.error_word = reinterpret_cast<device::uint64*>(planned.driver->error_word(planned.device()));
  if (task.has_strips()) ask_for(planned.index_groups, index_groups_program(clearing_of(task)));
  if (task.k == 0 || planned.config.splits_k()) ask_for(planned.finish, finish_program(task));
  for (std::size_t index = 0; index < task.results().size(); ++index) {
    if (const device::EpilogueOutput& result = task.results()[index]; result.is_reduction())
      ask_for(planned.fold.at(index), fold_program({result.kind, task.epilogue.number}));
  }
  if (task.k > 0)
    planned.multiply =
        store_.get(planned.device(), multiply_of(planned), planned.kernel.shared_bytes, settings);
  for (const auto& [kernel, program] : others) *kernel = store_.get(planned.device(), program, 0, settings);
  if (task.k == 0) return planned;

  planned.resident_clusters = resident_clusters_of(planned);
  // All the ways to split K, and all tile orders, share a binary.
  KernelConfig compiled = planned.config;
  compiled.splits = compiled.splits_k() ? 2 : 1;
  compiled.stream_k = false;
  compiled.raster_group = 0;
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(configs_, compiled) == 0) configs_.push_back(compiled);
  return planned;
}

std::vector<KernelConfig> KernelLoader::loaded_configs() {
  const std::scoped_lock lock(mutex_);
  return configs_;
}

std::optional<Fallback> KernelLoader::fall_back(const GemmPlan& planned, const Settings& settings) {
  if (planned.task.k == 0) return std::nullopt;
  const Program program = multiply_of(planned);
  if (store_.is_compiled(program, settings)) return std::nullopt;

  std::optional<GemmPlan> best;
  double best_seconds = std::numeric_limits<double>::infinity();
  for (const KernelConfig& loaded : loaded_configs()) {
    const std::optional<KernelConfig> config = with_same_bits(loaded, planned.config);
    if (!config || !objection_to(name(*config), settings).empty()) continue;
    GemmPlan other = planned;
    other.config = *config;
    other.kernel = family_of(*config).derive(other.task, *config);
    if (!other.kernel.refusal.empty() || !reduces_alike(other, planned)) continue;
    const double seconds = other.kernel.estimated_seconds;
    if (seconds >= best_seconds || !store_.is_loaded(other.device(), multiply_of(other), settings)) continue;
    best = std::move(other);
    best_seconds = seconds;
  }
  if (!best) return std::nullopt;
  return Fallback{load(*std::move(best), settings), store_.compile_in_background(program, settings)};
}

}  // namespace tilemul::cuda
