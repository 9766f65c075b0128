// The tuner: its check on the real CPU kernels, and its decisions on a "GPU" whose times are scripted.
#include <fstream>
#include <limits>

#include "fake_backend.hpp"
#include "runtime/scratch.hpp"
#include "runtime/selection.hpp"
#include "runtime/tuning/table.hpp"

namespace tilemul::test {
namespace {

using enum DType;
using config::Patch;

class Tuner : public testing::Test {
 protected:
  void TearDown() override {
    runtime::replace_backend(DeviceKind::cuda, cuda::make_backend());
    runtime::forget_tuning_tables();
    config::reset();
  }
};

// The views have no memory behind them, so the tuner cannot have touched them.
TEST_F(Tuner, AgreesWithTheCpuOnEveryKindOfProblem) {
  const View x = dense(0, {9, 72}, bfloat16);
  const MutableView y = dense(2, {9, 40}, bfloat16);
  const Scaled w8 = {dense(1, {40, 72}, float8_e4m3fn), dense(3, {3, 3}, float8_e8m0fnu), {16, 32}};
  const Packed int4 = {PackedFormat::int4,
                       72,
                       32,
                       dense(1, {40, 48}, uint8),
                       dense(3, {40, 3}),
                       dense(4, {40, 3}, uint8),
                       {},
                       dense(5, {72}, int32)};
  const Packed nvfp4 = {
      PackedFormat::nvfp4, 72, 16, dense(1, {40, 48}, uint8), dense(3, {40, 5}, float8_e4m3fn), {},
      dense(4, {40, 1})};
  const Packed fp8 = {PackedFormat::float8_e4m3fn, 72, -1, dense(1, {40, 80}, uint8), dense(3, {40, 1})};
  const Sparse sparse = {72, padded(1, {40, 36}, bfloat16), padded(3, {40, 9})};
  const Sparse pairs = {72, padded(1, {40, 36}, float32), padded(3, {40, 18})};
  const Options gated = {
      .bias = dense(6, {40}), .activation = Activation::swiglu, .gate_layout = GateLayout::interleaved};
  const Options terms = {.c = dense(6, {40}, int32), .alpha = 3.0, .activation = Activation::relu};
  const View offsets = dense(7, {4}, int64);
  const View experts = dense(1, {4, 72, 40}, bfloat16);
  const Scaled gradient = {dense(0, {9, 200}, int8), dense(3, {4, 9, 1}), {1, 32}};

  const std::vector<Description> calls = {
      describe(strided(0, {2, 9, 72}, {1000, -80, 1}, 1), dense(1, {2, 72, 40}),
               strided(2, {2, 9, 40}, {400, 1, -9}, 2),
               {.alpha = dense(6, {}), .activation = Activation::gelu, .out_scale = 0.5}),
      describe(dense(0, {9, 72}, int8), dense(1, {72, 40}, int8), dense(2, {9, 40}, int8), terms),
      describe(Scaled{dense(0, {9, 72}, float8_e5m2), dense(4, {9, 1}), {1, -1}}, w8.transposed(),
               dense(2, {9, 20}), gated),
      describe(x, int4.transposed(), dense(2, {9, 20}), gated),
      describe(dense(0, {9, 40}), int4, dense(2, {9, 72})),
      describe(nvfp4, x.transposed(), y.transposed()),
      describe(x, fp8.transposed(), dense(2, {9, 40}, float8_e4m3fn)),
      describe(x, sparse.transposed(), y),
      describe(pairs.transposed(), dense(0, {40, 9}), dense(2, {72, 9})),
      describe(x, experts, {.offsets = offsets, .rows = dense(4, {30}, int32), .row_weights = dense(5, {30})},
               dense(2, {30, 40}), {.bias = dense(6, {4, 40})}),
      describe(dense(0, {4, 9, 72}, bfloat16), experts, {.counts = offsets}, dense(2, {4, 9, 40})),
      describe(experts, dense(0, {40, 3}, bfloat16), {.offsets = offsets}, dense(2, {72, 3})),
      describe(gradient, dense(1, {200, 40}, int8), {.offsets = offsets}, dense(2, {4, 9, 40}))};
  const Patch one_thread("num_threads", 1);
  for (const Description& call : calls) {
    const Tuning tuning = tune(call.problem);
    for (const Refusal& refusal : tuning.rejected) ADD_FAILURE() << refusal.kernel << ": " << refusal.reason;
    EXPECT_GT(tuning.chosen.seconds, 0);
    EXPECT_EQ(Plan::cached(call.problem).kernel(), tuning.chosen.kernel);
  }
}

// Rotates pairs by a table's rows, and stores three kinds of result.
Epilogue rotation(const std::string& table_name, double shift = 1) {
  const auto argument = [](std::size_t index) { return Expression::argument(index); };
  const Expression scaled = Expression::accumulator() * argument(2);
  const auto [x, y] = ops::split(scaled + argument(3), GateLayout::halves);
  const Expression angle = ops::take(argument(0), argument(1)) + argument(2) + argument(4);
  return {{ops::sum(x, -1), ops::join(x * angle, ops::tanh(y + shift), GateLayout::interleaved),
           ops::quantize(y, int8, {1, 32}), x},
          {table_name, "positions", "gain", "residual", "number"}};
}

Problem rotated(const Epilogue& epilogue, const Axes& residual = {9, 40}) {
  const Options options = {
      .epilogue = epilogue(dense(3, {7, 4}), dense(4, {9}, int64), dense(5, {9, 1}), dense(6, residual), 0.5),
      .results = {dense(7, {9, 40}), dense(8, {9, 20}, int8), dense(9, {9, 1}), dense(10, {9, 20}, float16)}};
  return describe(dense(0, {9, 72}), dense(1, {72, 40}), dense(2, {9}), options).problem;
}

TEST_F(Tuner, ChecksAndTunesAnEpilogueProgram) {
  const Patch one_thread("num_threads", 1);
  const Tuning tuning = tune(rotated(rotation("angles")));
  for (const Refusal& refusal : tuning.rejected) ADD_FAILURE() << refusal.kernel << ": " << refusal.reason;
  EXPECT_EQ(Plan::cached(rotated(rotation("renamed"))).kernel(), tuning.chosen.kernel);

  const Epilogue sums([](const Expression& acc) { return ops::sum(acc, -1); });
  try {
    tune(describe(dense(0, {9, 72}), dense(1, {72, 40}), dense(2, {9}), {.epilogue = sums()}).problem);
    ADD_FAILURE() << "a program was tuned without a check";
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("no plain matrix"), std::string::npos) << error.what();
  }
}

TEST_F(Tuner, KeysHoldAProgramsDigestAndNoNames) {
  const auto key = [](const Problem& problem) {
    return runtime::tuning_key(runtime::backend_for(DeviceKind::cpu),
                               runtime::make_request(problem, {}, *current_settings(DeviceKind::cpu)));
  };
  const std::string usual = key(rotated(rotation("angles")));
  EXPECT_EQ(usual, key(rotated(rotation("renamed"))));
  EXPECT_EQ(usual.find("residual"), std::string::npos) << usual;
  EXPECT_NE(usual, key(rotated(rotation("angles", 2))));
  EXPECT_NE(usual, key(rotated(rotation("angles"), {40})));
}

struct Script {
  std::map<std::string, double, std::less<>> seconds = {
      {"first", 10}, {"second", 8},       {"split", 5},        {"lazy", 1},
      {"last", 2},   {"second_band2", 7}, {"second_band4", 6}, {"once", 1}};
  std::vector<std::string> ranked = {"first", "second", "split", "lazy", "broken"};
  double clock = 0;
  int timings = 0;
  bool is_capturing = false;
};

// Its kernels are the CPU's, but "lazy" leaves out the last row, "once" does nothing when it is run again,
// and "broken" does not compile.
class ScriptedBackend : public FakeBackend {
 public:
  ScriptedBackend(Record& record, Script& script) : FakeBackend(record), script_(script) {}

  Ranking rank(const Request& request, Search /*search*/) override {
    Ranking ranking;
    for (const std::string& kernel : script_.ranked) {
      if (kernel != "split" || request.reduction != Reduction::batch_invariant)
        ranking.candidates.push_back({kernel});
    }
    return ranking;
  }

  Candidate find(const Request& request, std::string_view kernel) override {
    return kernel.starts_with("second_") ? Candidate{std::string(kernel)} : Backend::find(request, kernel);
  }

  std::vector<std::string> tile_orders(const Request& /*request*/, std::string_view kernel) override {
    if (kernel != "second") return {};
    return {"second_band2", "second_band4"};
  }

  Steps build(const Request& request, std::string_view kernel) override {
    if (kernel == "broken") fail(ErrorCode::compile_failed, "the log");
    Problem problem = request.problem;
    problem.device = Device::cpu();
    if (kernel == "lazy") --problem.m;
    Steps steps;
    steps.add(
        [on_cpu = runtime::backend_for(DeviceKind::cpu).build({.problem = problem}, Plan(problem).kernel()),
         seconds = script_.seconds.find(kernel)->second, &clock = script_.clock,
         runs_left = std::make_shared<int>(kernel == "once" ? 1 : INT_MAX)](const Frame& frame) {
          if ((*runs_left)-- > 0)
            runtime::run_with_scratch(runtime::backend_for(DeviceKind::cpu), Device::cpu(), on_cpu,
                                      frame.slots, {});
          clock += seconds;
        });
    return steps;
  }

  void* allocate(Device /*device*/, std::size_t bytes, Stream /*stream*/) override {
    return operator new(bytes);
  }
  void release(Device /*device*/, void* memory, Stream /*stream*/) noexcept override {
    operator delete(memory);
  }
  bool is_capturing(Device /*device*/, Stream /*stream*/) override { return script_.is_capturing; }

  std::vector<double> time(Device /*device*/, int rounds, const std::function<void(Stream)>& work) override {
    ++script_.timings;
    script_.clock = 0;
    work({});
    return std::vector(static_cast<std::size_t>(rounds), script_.clock);
  }

 private:
  Script& script_;
};

class Scripted : public Tuner {
 protected:
  void SetUp() override {
    runtime::replace_backend(DeviceKind::cuda, std::make_unique<ScriptedBackend>(record_, script_));
    config::set("tune_candidates", 5);
    config::set("tune_min_size", 0);
  }

  static Problem problem(std::int64_t m = 40) { return gpu_call(m)().problem; }
  static std::string chosen(std::int64_t m = 40, const PlanOptions& options = {}) {
    return Plan::cached(problem(m), options).kernel();
  }

  Record record_;
  Script script_;
  TemporaryFolder folder_;
};

TEST_F(Scripted, TakesTheFastestOfTheBestRankedThatAreRight) {
  script_.ranked.emplace_back("last");
  EXPECT_EQ(chosen(), "first");
  const Tuning tuning = tune(problem());
  EXPECT_EQ(tuning.chosen.seconds, 5);
  EXPECT_EQ(tuning.untuned.seconds, 10);
  ASSERT_EQ(tuning.rejected.size(), 2U);
  EXPECT_TRUE(mentions(tuning.rejected[0].reason, {"it gave nan in row 39"}));
  EXPECT_EQ(tuning.rejected[1].reason, "the log");
  EXPECT_EQ(chosen(), "split");
  const Call call = gpu_call(40);
  EXPECT_EQ(explain(call.a, call.b, call.out).candidates.front().kernel, "split");
  config::set("tune_candidates", 0);
  EXPECT_EQ(tune(problem()).chosen.kernel, "last");
}

TEST_F(Scripted, RejectsAKernelThatIsRightOnlyTheFirstTime) {
  script_.ranked = {"first", "once"};
  const Tuning tuning = tune(problem());
  EXPECT_EQ(tuning.chosen.kernel, "first");
  ASSERT_EQ(tuning.rejected.size(), 1U);
  EXPECT_TRUE(mentions(tuning.rejected[0].reason, {"it gave nan in row 0"}));
}

TEST_F(Scripted, AChoiceServesItsBucketAndItsMode) {
  tune(problem());
  EXPECT_EQ(chosen(33), "split");
  EXPECT_EQ(chosen(48), "split");
  EXPECT_EQ(chosen(49), "first");
  const PlanOptions invariant = {.reduction = Reduction::batch_invariant};
  EXPECT_EQ(chosen(40, invariant), "first");
  EXPECT_EQ(tune(problem(), invariant).chosen.kernel, "second_band4");
  config::set("tune_tile_orders", 1);
  EXPECT_EQ(tune(problem(), invariant).chosen.kernel, "second_band2");
  config::set("deny", "split, *band*");
  EXPECT_EQ(chosen(), "first");
  EXPECT_EQ(tune(problem()).chosen.kernel, "second");
}

TEST_F(Scripted, ASmallGainIsNoiseButAWrongKernelNeverStays) {
  script_.ranked = {"first", "second"};
  script_.seconds["first"] = 8.1;
  config::set("tune_tile_orders", 0);
  tune(problem());
  EXPECT_EQ(chosen(), "first");
  script_.ranked = {"lazy", "second"};
  tune(problem());
  EXPECT_EQ(chosen(), "second");
  script_.ranked = {"lazy"};
  EXPECT_REFUSED(tune(problem()), unsupported, "no kernel passed", "lazy: it gave nan");
}

TEST_F(Scripted, AutotuneRunsOnceForABucketAndNeverDuringCapture) {
  script_.ranked = {"first", "split"};
  EXPECT_EQ(chosen(), "first");
  config::set("autotune", true, config::Scope::cuda);
  script_.is_capturing = true;
  EXPECT_EQ(chosen(), "first");
  EXPECT_REFUSED(tune(problem()), invalid_argument, "captured");
  EXPECT_EQ(script_.timings, 0);
  script_.is_capturing = false;
  EXPECT_EQ(chosen(), "split");
  const int timings = script_.timings;
  EXPECT_EQ(chosen(41), "split");
  config::set("tune_min_size", 64 * 4 * 3 + 1);
  EXPECT_EQ(chosen(64), "first");
  EXPECT_EQ(script_.timings, timings);
}

TEST_F(Scripted, AStoredChoiceIsPortableAndRevalidated) {
  config::set("tuning_table", folder_ / "table.txt", config::Scope::cuda);
  EXPECT_REFUSED(chosen(), invalid_argument, "table.txt", "not a file");
  tune(problem());
  std::ostringstream text;
  text << std::ifstream(folder_ / "table.txt").rdbuf();
  EXPECT_EQ(
      text.str(),
      "tilemul-tuning 1\nFake 0 | M<=48 N=4 K=3; a float32 by rows unaligned; b float32 by rows; out float32 "
      "by rows; deterministic | split | 5e+06 us | 1e+07 us\n");
  runtime::forget_tuning_tables();
  EXPECT_EQ(chosen(), "split");
  script_.ranked = {"first", "second"};
  EXPECT_EQ(chosen(41), "first");
}

TEST_F(Scripted, ATableThatCannotBeWrittenFailsOnlyAnExplicitTuning) {
  script_.ranked = {"first", "split"};
  config::set("tuning_table", folder_ / "missing/table.txt", config::Scope::cuda);
  EXPECT_REFUSED(tune(problem(100)), invalid_argument, "cannot be written");
  config::set("autotune", true, config::Scope::cuda);
  testing::internal::CaptureStderr();
  EXPECT_EQ(chosen(), "split");
  EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), {"cannot be written"}));
}

TEST_F(Scripted, RefusesWhatItCannotTune) {
  EXPECT_REFUSED(tune(problem(), {.kernel = "first"}), invalid_argument, "nothing to tune");
  EXPECT_REFUSED(tune(problem(0)), unsupported, "nothing to sum");
  Problem far = problem();
  far.a.row_stride = std::int64_t{1} << 32;
  EXPECT_REFUSED(tune(far), unsupported, "far more memory");
  config::set("autotune", true, config::Scope::cuda);
  EXPECT_EQ(Plan(far).kernel(), "first");
}

TEST_F(Scripted, TheSettingBackendsHidesADevice) {
  config::set("backends", "cpu");
  EXPECT_EQ(available_devices(), std::vector{Device::cpu()});
  EXPECT_REFUSED(chosen(40, {.kernel = "first"}), unsupported, "cuda:0", "backends has only 'cpu'");
}

TEST(TuningBucket, IsNeverMuchWiderThanAQuarter) {
  for (const auto& [m, bucket] :
       {std::pair{1, 1}, {3, 4}, {16, 16}, {17, 32}, {100, 112}, {129, 160}, {8000, 8192}}) {
    EXPECT_EQ(runtime::tuning_bucket(m), bucket);
  }
}

}  // namespace
}  // namespace tilemul::test
