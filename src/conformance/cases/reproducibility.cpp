// The promises of the reduction modes, compared bit for bit.
#include <algorithm>
#include <future>
#include <latch>
#include <memory>

#include "conformance/cases/formats.hpp"
#include "conformance/harness/baseline.hpp"
#include "conformance/harness/planning.hpp"

namespace tilemul::conformance {
namespace {

using enum DType;

// A layer without and with an epilogue. A float32 result shows every change in the order of a sum.
std::vector<Case> invariant_layers(const TestContext& context) {
  std::vector<Case> layers{
      {.out_dtype = float32},
      {.out_dtype = float32,
       .bias = Addend{},
       .c = full,
       .alpha = {0.3},
       .beta = 0.7,
       .activation = Activation::gelu},
  };
  if (context.on_cpu()) {
    layers.push_back({.dtype = float32, .bias = Addend{}, .activation = Activation::swiglu});
    layers.push_back({.dtype = float16, .out_dtype = float32});
    layers.push_back({.dtype = float64});
  }
  for (Case& layer : layers) {
    layer.n = context.on_cpu() ? 80 : 1040;
    layer.k = 2096;
    layer.reduction = Reduction::batch_invariant;
  }
  return layers;
}

// Each M at which the planner's choice differs from that at M - 1.
std::vector<std::int64_t> changes_of_mind(const Target& target, Case layer) {
  constexpr std::int64_t step = 8;
  const auto choice_at = [&](std::int64_t m) {
    layer.m = m;
    return candidates_for(target, layer).front();
  };
  std::vector<std::int64_t> changes;
  std::string choice = choice_at(1);
  for (std::int64_t end = step; end <= target.largest_swept_m; end += step) {
    const std::string final_choice = choice_at(end);
    for (std::int64_t m = end - step + 1; choice != final_choice; ++m) {
      const std::string next = choice_at(std::max<std::int64_t>(m, 1));
      if (next != choice) changes.push_back(m);
      choice = next;
    }
  }
  return changes;
}

void sweep_batch_sizes(TestContext& context, Case layer) {
  constexpr std::int64_t positions = 131;
  std::set<std::int64_t> sizes{1, 2, 3, 17, 70};
  for (const std::int64_t m : changes_of_mind(context.target(), layer)) sizes.insert({m - 1, m});
  layer.m = *sizes.rbegin() + positions;
  const auto baseline = std::make_shared<const Baseline>(context, layer);
  std::int64_t position = 0;
  for (const std::int64_t m : sizes) {
    position = (position + 37) % positions;
    context.spawn([baseline, position, m] { baseline->expect_rows_repeat(position, m); });
  }
  // This ties each SM limit's baseline to the same bits, and to the oracle.
  layer.m = 1;
  layer.max_sms = 0;
  baseline->expect_repeated_by(layer);
}

void invariant_to_batch_size(TestContext& context) {
  for (Case layer : invariant_layers(context)) {
    for (const int max_sms : {0, context.on_cpu() ? 3 : 50}) {
      layer.max_sms = max_sms;
      // Each limit brings a GPU another set of kernels to compile.
      if (!context.on_cpu() && max_sms != 0 && layer.bias) continue;
      context.spawn([&context, layer] { sweep_batch_sizes(context, layer); });
    }
  }
}

// The layer at M rows, in other storage, batches and SM limits.
std::vector<Case> rearrangements(Case layer, std::int64_t m) {
  layer.m = m;
  std::vector<Case> cases;
  const auto another = [&]() -> Case& { return cases.emplace_back(layer); };
  another().a = column_major;
  another().b = row_major;
  another().out = column_major;
  another().a = {.pitch = Pitch::odd, .offset = 1};
  another().b = {.step = 2, .reversed = Along::all};
  another().out = {.offset = 1};
  another().max_sms = 1;
  another().max_sms = 5;
  Case& batched = another();
  batched.m = (m + 1) / 2;
  batched.a_batch = {2};
  batched.a.pitch = Pitch::padded;
  return cases;
}

void invariant_to_storage_and_kernel(TestContext& context) {
  std::vector<Case> layers = invariant_layers(context);
  // Exact sums may be split, and then another kernel applies the epilogue.
  layers.push_back({.dtype = int8,
                    .out_dtype = float32,
                    .bias = Addend{},
                    .alpha = {3e-6},
                    .activation = Activation::silu});
  if (!context.on_cpu()) layers.push_back({.dtype = float32, .tf32 = true});
  std::size_t turn = 0;
  for (Case layer : layers) {
    layer.reduction = Reduction::batch_invariant;
    layer.m = 142;
    layer.n = context.on_cpu() ? 86 : 88;
    layer.k = 2107;
    context.spawn([&context, layer, own_turn = ++turn] {
      const auto baseline = std::make_shared<const Baseline>(context, layer);
      std::vector<Case> cases = rearrangements(layer, 1);
      // Each is a compile on a GPU, where the layers take turns at the two sizes.
      if (!context.on_cpu() && own_turn % 2 == 1) cases.clear();
      if (context.on_cpu() || cases.empty()) {
        std::ranges::copy(rearrangements(layer, context.on_cpu() ? 38 : layer.m), std::back_inserter(cases));
      }
      for (const std::string& kernel : sample(baseline->candidates(), context.on_cpu() ? 8 : 4, own_turn)) {
        cases.emplace_back(layer).kernel = kernel;
      }
      for (const Case& spec : cases) context.spawn([baseline, spec] { baseline->expect_repeated_by(spec); });
    });
  }
}

void reduction_modes(TestContext& context) {
  for (const Reduction reduction :
       {Reduction::reduced_precision, Reduction::deterministic, Reduction::batch_invariant}) {
    for (const DType dtype : {bfloat16, float16}) {
      check_repeats(context, {{.dtype = dtype, .reduction = reduction}});
    }
  }
}

// Half of the threads share one plan. The others race each other into matmul()'s cache.
void run_among_threads(TestContext& context, const Trial& trial, const Plan* shared, std::latch& start) {
  const Call& call = trial.call();
  start.arrive_and_wait();
  const config::Patch settings(settings_for(context.target(), 0));
  for (int repeat = 0; repeat < 8; ++repeat) {
    const Outputs out = trial.make_output();
    const auto device = share_device();
    if (shared != nullptr) {
      shared->run_with_scratch(describe(call.a, call.b, out.view(), call.options).arguments);
    } else {
      matmul(call.a, call.b, out.view(), call.options);
    }
    const std::string kernel = shared != nullptr ? shared->kernel() : "the planner's choice";
    context.record(kernel, trial.judge(out, kernel));
  }
}

void many_threads(TestContext& context) {
  constexpr int threads = 8;
  const Case planned{.m = 144, .n = 160, .k = 528};
  const Plan plan = plan_for(context.target(), planned);
  std::deque<Trial> trials;
  for (int i = 0; i < threads; ++i) {
    const Case own{.m = 1 + i / 4 * 150, .n = 171, .k = 1103, .a = {.offset = 1}};
    trials.emplace_back(context.target(), i % 2 == 0 ? planned : own,
                        i % 4 < 2 ? Fill::integers : Fill::random);
  }
  std::latch start(threads);
  std::vector<std::future<void>> results;
  for (const Trial& trial : trials) {
    const Plan* shared = results.size() % 2 == 0 ? &plan : nullptr;
    results.push_back(std::async(std::launch::async, run_among_threads, std::ref(context), std::cref(trial),
                                 shared, std::ref(start)));
  }
  for (std::future<void>& result : results) result.get();
}

}  // namespace

void check_invariance(TestContext& context, const std::vector<Case>& layers) {
  std::size_t turn = 0;
  for (Case layer : layers) {
    layer.m = context.on_cpu() ? 77 : 270;
    layer.n = context.on_cpu() ? 139 : 272;
    layer.k = 1103;
    layer.out_dtype = float32;
    layer.reduction = Reduction::batch_invariant;
    context.spawn([&context, layer, own_turn = ++turn] {
      const auto baseline = std::make_shared<const Baseline>(context, layer);
      std::vector<Case> cases(2, layer);
      cases[0].m = 1;
      cases[1].a = scattered;
      cases[1].max_sms = 3;
      for (const std::string& kernel : sample(baseline->candidates(), context.on_cpu() ? 8 : 2, own_turn)) {
        cases.emplace_back(layer).kernel = kernel;
      }
      for (const Case& spec : cases) context.spawn([baseline, spec] { baseline->expect_repeated_by(spec); });
      for (const int m : {3, 37}) context.spawn([baseline, m] { baseline->expect_rows_repeat(m + 2, m); });
    });
  }
}

void check_repeats(TestContext& context, const std::vector<Case>& cases) {
  for (Case spec : cases) {
    if (!spec.has_form(Form::ragged_m)) spec.m = 35;
    if (!spec.has_form(Form::ragged_k)) spec.k = spec.groups ? 2107 : 9001;
    spec.n = 43;
    spec.out_dtype = float32;
    context.check(spec);
    context.spawn([&context, spec] {
      const Baseline baseline(context, spec);
      for (int repeat = 0; repeat < 3; ++repeat) baseline.expect_repeated_by(spec);
    });
  }
}

std::vector<Test> reproducibility_tests() {
  return {{"invariant_to_batch_size", invariant_to_batch_size},
          {"invariant_to_storage_and_kernel", invariant_to_storage_and_kernel},
          {"reduction_modes", reduction_modes},
          {"many_threads", many_threads}};
}

}  // namespace tilemul::conformance
