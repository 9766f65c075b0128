// Chooses each pass's constants and grid.
#include "cuda/routing/host/steps.hpp"

#include <algorithm>
#include <bit>

#include "cuda/common/host/printing.hpp"
#include "cuda/common/host/program.hpp"
#include "cuda/routing/device/interface.cuh"
#include "tilemul/moe.hpp"

namespace tilemul::cuda {

TILEMUL_PRINT_MEMBERS(device::moe::Constants, tokens, bias, ids, sorted, quantized, has_bias, is_aligned,
                      batch)

namespace {

using device::uint32;
using device::warp_threads;
using routing::Pass;
namespace moe = device::moe;

constexpr unsigned most_block_threads = moe::sort_threads;
constexpr auto most_shared_bytes = 4 * moe::sort_shared_words(moe::most_counter_words / 4, 2);
static_assert(4 * max_experts <= moe::most_counter_words);

struct Launches {
  std::string_view header;
  std::vector<std::string_view> functions;  // They run in this order, on the same grid.
  moe::Constants constants{};
  moe::KernelParams params{};
  LaunchShape shape{};
};

class Planner {
 public:
  Planner(const routing::Params& job, const Hardware& gpu, const Settings& settings)
      : job_(job),
        choices_(std::int64_t{job.token_count} * job.top_k),
        is_limited_(settings.max_sms > 0 && settings.max_sms < gpu.sm_count),
        sms_(is_limited_ ? settings.max_sms : gpu.sm_count),
        most_blocks_(is_limited_ ? sms_ : 64 * sms_) {
    launches_.params.job = job;
    launches_.params.top_k = device::Divisor(static_cast<uint32>(std::max(job.top_k, 1)));
    // A kernel that started early would wait on the very SMs that the caller has kept for other work.
    launches_.shape.dependent = !is_limited_ && gpu.architecture().has_dependent_launch;
  }

  [[nodiscard]] Launches plan(Pass pass) && {
    if (pass == Pass::choose) {
      plan_choose();
    } else if (pass == Pass::sort) {
      plan_sort();
    } else if (pass == Pass::sort_and_quantize) {
      plan_sort();
      add_quantizing_blocks();
    } else if (pass == Pass::weights_gradient) {
      plan_weights_gradient();
    } else {
      plan_rows(pass == Pass::gather ? "gather" : "combine");
    }
    return std::move(launches_);
  }

 private:
  // Under an SM limit there is one block for each SM, so it is as large as it can be.
  void sweep(std::string_view header, std::string_view function, std::int64_t items,
             unsigned most_threads = most_block_threads) {
    const unsigned threads = std::min(is_limited_ ? most_block_threads : 128U, most_threads);
    launches_.header = header;
    launches_.functions = {function};
    launches_.params.sweep = {.items = static_cast<device::uint64>(items), .block_threads = threads};
    launches_.shape.threads = threads;
    launches_.shape.blocks =
        static_cast<unsigned>(std::min<std::int64_t>(divide_up(items, threads), most_blocks_));
  }

  void note_bias() {
    moe::Constants& constants = launches_.constants;
    constants.has_bias = job_.bias.data != nullptr;
    constants.bias = job_.bias.dtype;
    constants.tokens = job_.tokens.dtype;
  }

  void plan_choose() {
    note_bias();
    const unsigned warp_bytes = 4 * moe::choose_shared_words(job_);
    sweep("choose.cuh", "choose", std::int64_t{job_.token_count} * warp_threads,
          most_shared_bytes / warp_bytes * warp_threads);
    launches_.shape.shared_bytes = launches_.shape.threads / warp_threads * warp_bytes;
  }

  void plan_weights_gradient() {
    note_bias();
    sweep("rows.cuh", "weights_gradient", choices_ * (launches_.constants.has_bias ? warp_threads : 1));
  }

  void plan_rows(std::string_view function) {
    const routing::Array& tokens = job_.tokens;
    const int elements = device::unit_bytes / device::size_of(job_.sorted.dtype);
    const int bytes = device::size_of(tokens.dtype);
    const auto is_whole = [](std::int64_t count) { return count % device::unit_bytes == 0; };
    launches_.constants = {.tokens = tokens.dtype,
                           .sorted = job_.sorted.dtype,
                           .is_aligned = tokens.column_stride == 1 && job_.columns % elements == 0 &&
                                         is_whole(tokens.row_stride * bytes) &&
                                         is_whole(reinterpret_cast<std::intptr_t>(tokens.data)),
                           .batch = job_.top_k <= 2   ? 2
                                    : job_.top_k <= 4 ? 4
                                                      : 8};
    const int units = divide_up(job_.columns, elements);
    launches_.params.row_units = device::Divisor(static_cast<uint32>(units));
    sweep("rows.cuh", function, std::int64_t{job_.token_count} * units);
  }

  void plan_sort() {
    // Up to here, a thread loads two batches of ids, which takes less time than another launch.
    constexpr std::int64_t most_counted_by_each_block = 16 * moe::sort_threads;
    const auto experts = static_cast<uint32>(job_.experts);
    const uint32 warps = std::min<uint32>(moe::most_counter_words / experts - 2, moe::sort_warps);
    const std::int64_t blocks = std::min<std::int64_t>(most_blocks_, routing::most_histograms);
    const std::int64_t warp_choices = round_up(divide_up(choices_, blocks * warps), warp_threads);
    moe::KernelParams& params = launches_.params;
    params.experts = device::Divisor(experts);
    params.warp_choices = device::Divisor(static_cast<uint32>(warp_choices));
    params.ranking_warps = warps;
    params.id_bits = static_cast<uint32>(std::bit_width(experts - 1));
    params.has_histograms = choices_ > most_counted_by_each_block;

    launches_.header = "sort.cuh";
    if (params.has_histograms) launches_.functions.emplace_back("count_choices");
    launches_.functions.emplace_back("sort_choices");
    launches_.constants.ids = job_.ids.dtype;
    launches_.shape.blocks = static_cast<unsigned>(divide_up(choices_, warp_choices * warps));
    launches_.shape.threads = moe::sort_threads;
    launches_.shape.shared_bytes = 4 * moe::sort_shared_words(experts, warps);
    params.sort_blocks = launches_.shape.blocks;
  }

  // Beyond one wave, the conversions' own kernel is faster.
  void add_quantizing_blocks() {
    const std::int64_t row_threads =
        divide_up(job_.columns, routing::scale_columns) * std::int64_t{moe::scale_threads};
    const std::int64_t blocks =
        launches_.shape.blocks + divide_up(job_.token_count * row_threads, moe::sort_threads);
    launches_.functions.clear();
    if (launches_.params.has_histograms || blocks > sms_) return;
    launches_.header = "quantize_tokens.cuh";
    launches_.functions = {"sort_and_quantize"};
    launches_.constants.tokens = job_.tokens.dtype;
    launches_.constants.quantized = job_.quantized.dtype;
    launches_.params.row_units = device::Divisor(static_cast<uint32>(row_threads));
    launches_.shape.blocks = static_cast<unsigned>(blocks);
  }

  const routing::Params& job_;
  std::int64_t choices_;
  bool is_limited_;
  std::int64_t sms_;
  std::int64_t most_blocks_;
  Launches launches_;
};

}  // namespace

Step routing_step(const routing::Job& job, Driver& driver, KernelStore& store, const Hardware& gpu,
                  const Settings& settings) {
  if (routing::is_of_tiles(job.pass)) return tiles_step(job, driver, store, gpu, settings);
  const int device = job.device.index;
  Launches launches = Planner(job.params, gpu, settings).plan(job.pass);
  if (launches.functions.empty()) return nullptr;
  if (launches.params.sort_blocks > 0)
    launches.params.error_word = reinterpret_cast<device::uint64*>(driver.error_word(device));
  std::vector<KernelHandle> kernels;
  for (const std::string_view function : launches.functions) {
    Program program = program_of({.name = concat("tilemul_moe_", function),
                                  .header = concat("routing/device/", launches.header),
                                  .constants = concat("moe::Constants constants", print(launches.constants)),
                                  .function = concat("moe::", function),
                                  .params = "moe::KernelParams",
                                  .threads = most_block_threads});
    program.target = gpu.architecture().target;
    kernels.push_back(
        store.get(device, program, launches.shape.shared_bytes > 0 ? most_shared_bytes : 0, settings));
  }
  return [&driver, device, kernels, planned = launches.params, shape = launches.shape](const Frame& frame) {
    moe::KernelParams params = planned;
    routing::bind(frame, params.job);
    for (KernelHandle kernel : kernels)
      driver.launch(device, kernel, shape, &params, sizeof params, frame.stream);
  };
}

}  // namespace tilemul::cuda
