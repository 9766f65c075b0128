// Selection, plans and their cache, over a back end that only records what it is asked.
#include "fake_backend.hpp"
#include "runtime/plan_cache.hpp"

namespace tilemul::test {
namespace {

using config::Patch;

std::string chosen(const Options& options = {}) {
  const Description call = gpu_call()(options);
  return Plan::cached(call.problem, call.options).kernel();
}

TEST_F(Runtime, ListsDevicesWithTheCpuLast) {
  EXPECT_EQ(available_devices(), (std::vector{Device::cuda(0), Device::cuda(1), Device::cpu()}));
  EXPECT_EQ(model_name(Device::cuda(1)), "Fake 1");
}

TEST_F(Runtime, FiltersApplyToCachedPlansAndDenyWins) {
  EXPECT_EQ(chosen(), "wide");
  config::set("deny", "WIDE");
  EXPECT_EQ(chosen(), "wide_split");
  config::set("allow", "wide, n?rrow");
  EXPECT_EQ(chosen(), "narrow");
  config::set("deny", "wide, narrow", config::Scope::cuda);
  EXPECT_REFUSED(chosen(), unsupported, "M=2 N=4 K=3", "deny has the pattern 'narrow'", "allow has only",
                 "too big");
  EXPECT_EQ(chosen({.kernel = "narrow"}), "narrow");
}

TEST_F(Runtime, APatchReplansForItsThreadAloneAndOnlyOnce) {
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(chosen(), "wide");
    const Patch patch("deny", "wide*");
    EXPECT_EQ(chosen(), "narrow");
    on_threads(1, [](int) { EXPECT_EQ(chosen(), "wide"); });
  }
  config::set("num_threads", 5);
  EXPECT_EQ(chosen(), "wide");
  EXPECT_EQ(record_.builds, 2);
}

TEST_F(Runtime, ACallOverridesItsDTypesSettingWhichOverridesTheGeneralOne) {
  Request seen;
  record_.on_build = [&seen](const Request& request) { seen = request; };
  const auto request = [&seen](DType dtype, const PlanOptions& options = {}) {
    const Plan plan(gpu_call(2, dtype)().problem, options);
    return seen;
  };
  const Patch patch({{"reduction", "batch_invariant"}, {"reduction_float16", true}, {"tf32", true}});
  EXPECT_EQ(request(DType::bfloat16).reduction, Reduction::batch_invariant);
  EXPECT_EQ(request(DType::float16).reduction, Reduction::reduced_precision);
  EXPECT_EQ(request(DType::float16, {.reduction = Reduction::deterministic}).reduction,
            Reduction::deterministic);
  const Patch other("reduction_bfloat16", false);
  EXPECT_EQ(request(DType::bfloat16).reduction, Reduction::deterministic);
  EXPECT_TRUE(request(DType::float32).tf32);
  EXPECT_FALSE(request(DType::float32, {.tf32 = false}).tf32);
}

TEST_F(Runtime, LogsEachChoiceOnce) {
  testing::internal::CaptureStderr();
  chosen();
  config::set("log", true);
  chosen();
  chosen();
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_EQ(log, "tilemul: wide for " + explain(call_.a, call_.b, call_.out).problem + "\n");
}

TEST_F(Runtime, ExplainsWithoutBuilding) {
  const Patch patch("deny", "narrow");
  const auto text = [this](const char* kernel) {
    return to_string(explain(call_.a, call_.b, call_.out, {.kernel = kernel}));
  };
  EXPECT_EQ(text(""),
            "M=2 N=4 K=3 on cuda:0; a float32 strides (3, 1); b float32 strides (4, 1); "
            "out float32 strides (4, 1); deterministic\n"
            "would run: wide (estimated 1 us)\n"
            "runners-up:\n"
            "  wide_split (estimated 2.5 us)\n"
            "refused:\n"
            "  huge_a* and 1 more: too big\n"
            "  narrow: the setting deny has the pattern 'narrow'");
  EXPECT_TRUE(mentions(text("narrow"), {"would run: narrow"}));
  EXPECT_FALSE(mentions(text("narrow"), {"deny"}));
  EXPECT_REFUSED(text("narow"), invalid_argument, "did you mean 'narrow'");
  EXPECT_REFUSED(text("fastest"), invalid_argument, "explain() lists the candidates");
  EXPECT_REFUSED(text("huge_a1"), unsupported, "too big");
  EXPECT_EQ(record_.builds, 0);
}

TEST_F(Runtime, AnEmptyResultNeverReachesTheBackEnd) {
  const Call empty = gpu_call(0);
  matmul(empty.a, empty.b, empty.out);
  EXPECT_TRUE(
      mentions(to_string(explain(empty.a, empty.b, empty.out)), {"no kernel", "the result is empty"}));
  EXPECT_EQ(record_.builds + record_.runs, 0);
}

TEST_F(Runtime, LinearTransposesItsWeight) {
  record_.on_build = [](const Request& request) { EXPECT_EQ(request.problem.b.column_stride, 3); };
  linear(call_.a, on_gpu(dense(1, {4, 3})), call_.out);
  EXPECT_EQ(record_.runs, 1);
  EXPECT_REFUSED(linear(call_.a, call_.b, call_.out), invalid_argument, "x has shape (2, 3)",
                 "w has shape (3, 4)");
}

TEST_F(Runtime, ScratchIsTakenOnlyIfNeededAndAlwaysReturned) {
  matmul(call_.a, call_.b, call_.out);
  EXPECT_EQ(record_.allocations, 0);
  matmul(call_.a, call_.b, call_.out, {.kernel = "wide_split"});
  record_.runs_fail = true;
  EXPECT_REFUSED(matmul(call_.a, call_.b, call_.out, {.kernel = "wide_split"}), device_failed, "launch");
  EXPECT_EQ(record_.allocations, 2);
  EXPECT_EQ(record_.releases, 2);
}

TEST_F(Runtime, RunRefusesArgumentsThatDoNotFitThePlan) {
  const auto run = [this](const Options& options, void (*change)(Arguments&)) {
    Description call = call_(options);
    change(call.arguments);
    Plan(call.problem).run(call.arguments, {});
  };
  const View c = on_gpu(dense(3, {4}));
  const View scalar = on_gpu(dense(4, {}));
  EXPECT_REFUSED(run({}, [](Arguments& given) { given.b = nullptr; }), invalid_argument,
                 "b is a null pointer");
  EXPECT_REFUSED(run({}, [](Arguments& given) { given.a = address(0, 4); }), invalid_argument,
                 "a is not aligned");
  EXPECT_REFUSED(run({}, [](Arguments& given) { given.out = address(0, 16); }), invalid_argument,
                 "shares memory with a");
  EXPECT_REFUSED(run({}, [](Arguments& given) { given.bias = address(3); }), invalid_argument,
                 "bias is given");
  EXPECT_REFUSED(run({}, [](Arguments& given) { given.beta = 2; }), invalid_argument, "without c");
  EXPECT_REFUSED(run({}, [](Arguments& given) { given.c = address(3), given.beta = 1; }), invalid_argument,
                 "without c");
  EXPECT_REFUSED(run({.c = c}, [](Arguments& given) { given.beta = 0; }), invalid_argument, "beta is 0");
  EXPECT_REFUSED(run({}, [](Arguments& given) { given.alpha.number = 2; }), invalid_argument, "alpha",
                 "made for 1");
  EXPECT_REFUSED(run({.alpha = scalar}, [](Arguments& given) { given.alpha = {}; }), invalid_argument,
                 "alpha", "no array");
  EXPECT_REFUSED(run({.out_scale = 2.0}, [](Arguments& given) { given.out_scale.array = address(4); }),
                 invalid_argument, "out_scale", "made for a number");
  call_ = gpu_call(2, DType::int8);
  EXPECT_REFUSED(run({.alpha = 2.0}, [](Arguments& given) { given.alpha.number = 0.5; }), invalid_argument,
                 "whole");
  EXPECT_EQ(record_.runs, 0);
  run({.alpha = 2.0}, [](Arguments& given) { given.alpha.number = 1; });
  run({}, [](Arguments& given) { given.beta = Arguments().beta; });
  EXPECT_EQ(record_.runs, 2);
}

TEST_F(Runtime, RunChecksItsWorkspaceAndStream) {
  const Description call = call_();
  const Plan plan(call.problem, {.kernel = "wide_split"});
  EXPECT_REFUSED(plan.run(call.arguments, {address(9), 63}), invalid_argument, "63 bytes", "needs 64");
  EXPECT_REFUSED(plan.run(call.arguments, {nullptr, 64}), invalid_argument, "needs 64");
  EXPECT_REFUSED(plan.run(call.arguments, {address(9, 8), 64}), invalid_argument, "aligned to 16");
  plan.run(call.arguments, {address(9), 64}, address(8));
  EXPECT_EQ(record_.runs, 1);

  const Call host({0, 3}, {3, 4});
  EXPECT_REFUSED(matmul(host.a, host.b, host.out, {}, address(8)), invalid_argument, "stream is given");
}

TEST_F(Runtime, AProblemMadeByHandIsCheckedToo) {
  const std::vector<void (*)(Problem&)> faults = {
      [](Problem& problem) { problem.k = -1; },
      [](Problem& problem) { problem.m = 1; },
      [](Problem& problem) { problem.batch_axes = 7; },
      [](Problem& problem) { problem.batch_shape[0] = 2; },
      [](Problem& problem) { problem.a.alignment_bytes = 12; },
      [](Problem& problem) { problem.b.up_offset = 1; },
      [](Problem& problem) { problem.alpha.kind = static_cast<ScalarForm::Kind>(3); },
  };
  for (const auto fault : faults) {
    Problem problem = call_().problem;
    fault(problem);
    EXPECT_REFUSED(Plan::cached(problem), invalid_argument, "malformed");
  }
}

// A warm call skips the checks of its problem, but not those of its pointers.
TEST_F(Runtime, AWarmCallIsStillChecked) {
  const MutableView a(address(1), DType::float32, {5, 2, 3}, Device::cuda());
  const MutableView out(address(5), DType::float32, {5, 2, 4}, Device::cuda());
  for (int call = 0; call < 2; ++call) matmul(a, call_.b, out);
  EXPECT_EQ(Plan::cached(describe(a, call_.b, out).problem).problem().m, 10);
  EXPECT_EQ(record_.builds, 1);

  MutableView wrong = out;
  wrong.data = a.data;
  EXPECT_REFUSED(matmul(a, call_.b, wrong), invalid_argument, "shares memory");
  wrong = out;
  wrong.strides[0] = 0;
  for (int call = 0; call < 2; ++call)
    EXPECT_REFUSED(matmul(a, call_.b, wrong), invalid_argument, "overlaps itself");
  const View c(address(6), DType::int64, {4}, Device::cuda());
  EXPECT_REFUSED(matmul(a, call_.b, out, {.c = c, .beta = 0}), invalid_type, "c has dtype");
  EXPECT_EQ(record_.runs, 2);
}

TEST(Steps, RunInOrderOverBuffersThatDoNotOverlap) {
  Steps steps;
  const Buffer first = steps.add_buffer(5);
  const Buffer second = steps.add_buffer(3);
  steps.add_buffer(0);
  EXPECT_EQ(steps.workspace_bytes(), Workspace::alignment_bytes + 3);

  std::array<std::byte, 32> workspace{};
  std::string log;
  const auto step = [&](Buffer buffer) {
    return [&log, &workspace, buffer](const Frame& frame) {
      log += concat(frame[buffer] - workspace.data(), ':', frame.iteration, ' ');
    };
  };
  steps.add_loop(2, {step(first), step(second)});
  steps.add(step(first));
  steps.run({}, workspace.data(), {});
  EXPECT_EQ(log, "0:0 16:0 0:1 16:1 0:0 ");
}

TEST_F(Runtime, TheCacheDropsTheLeastRecentlyUsed) {
  runtime::PlanCache cache(2);
  const auto settings = std::make_shared<const Settings>();
  const auto insert = [&](std::int64_t m, const char* kernel = "") {
    const Plan plan(gpu_call(m)().problem);
    cache.insert({plan.problem(), {.kernel = kernel}, settings}, plan);
  };
  const auto has = [&](std::int64_t m, const char* kernel = "") {
    return cache.find({gpu_call(m)().problem, {.kernel = kernel}, std::make_shared<const Settings>()})
        .has_value();
  };
  insert(1);
  insert(1, "other");
  insert(1, "other");
  EXPECT_TRUE(has(1));
  insert(2);
  EXPECT_FALSE(has(1, "other"));
  EXPECT_TRUE(has(1) && has(2));
}

TEST_F(Runtime, ABuildHoldsUpNoOtherThreadAndItsFailureIsNotCached) {
  record_.on_build = [](const Request& request) {
    if (request.problem.m != 5) return;
    on_threads(1, [](int) { EXPECT_EQ(chosen(), "wide"); });
    fail(ErrorCode::compile_failed, "the log");
  };
  EXPECT_REFUSED(Plan::cached(gpu_call(5)().problem), compile_failed, "the log");
  record_.on_build = [](const Request&) {};
  EXPECT_EQ(Plan::cached(gpu_call(5)().problem).problem().m, 5);
}

TEST_F(Runtime, AChildForkedAmidCallsCanMultiply) {
  const auto multiply = [](std::int64_t m) {
    const Description call = gpu_call(m)();
    const Plan plan = Plan::cached(call.problem);
    plan.run_with_scratch(call.arguments);
    return plan.problem().m == m;
  };
  // Once warm nothing allocates, which matters under sanitizers: their allocators are not fork-safe.
  for (int m = 1; m <= 3; ++m) ASSERT_TRUE(multiply(m));
  std::atomic<int> busy_threads = 0;
  std::atomic<bool> done = false;
  on_threads(3, [&](int index) {
    ++busy_threads;
    while (index > 0 ? !done : busy_threads < 3) EXPECT_TRUE(multiply(index + 1));
    for (int child = 0; index == 0 && child < 20; ++child)
      EXPECT_TRUE(succeeds_in_child([&] { return multiply(2); }));
    done = true;
  });
}

}  // namespace
}  // namespace tilemul::test
