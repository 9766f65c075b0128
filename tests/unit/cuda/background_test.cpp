// A new M does not wait for its kernel, and prepare() leaves nothing to wait for.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <thread>

#include "../views.hpp"
#include "core/text.hpp"
#include "cuda/backend.hpp"
#include "example_programs.hpp"
#include "jit/background.hpp"
#include "runtime/backends.hpp"
#include "runtime/prepare.hpp"
#include "stand_ins.hpp"

namespace tilemul::cuda {
namespace {

using test::linear_request;

constexpr const char* small = "sm90_cooperative_64x64x64";
constexpr const char* large = "sm90_cooperative_128x256x64";

struct WatchedDriver final : test::IdleDriver {
  KernelHandle load(int device, const std::string& image, const std::string& entry, unsigned bytes) override {
    ++loads;
    loaded_elsewhere = loaded_elsewhere || std::this_thread::get_id() != owner;
    return IdleDriver::load(device, image, entry, bytes);
  }
  void launch(int /*device*/, KernelHandle kernel, const LaunchShape& /*shape*/, const void* /*parameters*/,
              std::size_t /*bytes*/, Stream /*stream*/) override {
    launched += static_cast<const char*>(kernel);
  }
  bool is_capturing(int /*device*/, Stream /*stream*/) override { return capturing; }

  std::thread::id owner = std::this_thread::get_id();
  std::atomic<int> loads = 0;
  std::atomic<bool> loaded_elsewhere = false;
  bool capturing = false;
  std::string launched;  // The kernels' sources.
};

// Holds up every multiply's compile while it is shut, except on the thread that shut it.
class GatedCompiler final : public test::EchoCompiler {
 public:
  Compiled compile(const Program& program, const Settings& settings) override {
    std::unique_lock lock(mutex_);
    if (program.entry.starts_with("tilemul_sm"))
      opened_.wait(lock,
                   [this] { return keeper_ == std::thread::id() || keeper_ == std::this_thread::get_id(); });
    if (fails) fail(ErrorCode::compile_failed, "the log");
    return EchoCompiler::compile(program, settings);
  }

  void shut() { set(std::this_thread::get_id()); }
  void open() { set({}); }

  std::atomic<bool> fails = false;

 private:
  void set(std::thread::id keeper) {
    const std::lock_guard lock(mutex_);
    keeper_ = keeper;
    opened_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable opened_;
  std::thread::id keeper_;
};

class Background : public testing::Test {
 protected:
  void SetUp() override {
    static_cast<void>(backend_->build(request_, small));
    compiler_->shut();
  }
  void TearDown() override {
    compiler_->open();
    EXPECT_FALSE(driver_->loaded_elsewhere);
  }

  bool runs(const Steps& steps, const std::string& kernel) {
    driver_->launched.clear();
    steps.run({.a = test::address(1), .b = test::address(2), .out = test::address(3)}, test::address(4), {});
    return driver_->launched.find("tilemul_" + kernel + "(") != std::string::npos;
  }

  std::shared_ptr<WatchedDriver> driver_ = std::make_shared<WatchedDriver>();
  std::shared_ptr<GatedCompiler> compiler_ = std::make_shared<GatedCompiler>();
  std::unique_ptr<Backend> backend_ = make_backend(driver_, compiler_);
  Request request_ = linear_request(1000, 1024, 4096);
};

TEST_F(Background, ALoadedKernelRunsUntilTheChosenOneIsCompiled) {
  const auto steps = backend_->start_building(request_, large);
  EXPECT_TRUE(runs(steps, small));
  EXPECT_TRUE(runs(steps, small));
  compiler_->open();
  while (runs(steps, small)) std::this_thread::yield();
  EXPECT_TRUE(runs(steps, large));
}

TEST_F(Background, TheQuickestLoadedKernelRuns) {
  static_cast<void>(backend_->build(request_, "sm90_cooperative_16x8x256"));
  static_cast<void>(backend_->build(request_, "sm90_cooperative_128x64x64"));
  EXPECT_TRUE(runs(backend_->start_building(request_, large), "sm90_cooperative_128x64x64"));
}

TEST_F(Background, ACaptureGetsTheChosenKernel) {
  const auto steps = backend_->start_building(request_, large);
  driver_->capturing = true;
  const std::jthread opener([this] { compiler_->open(); });
  EXPECT_TRUE(runs(steps, large));
}

TEST_F(Background, NoKernelWithOtherBitsRuns) {
  static_cast<void>(backend_->build(request_, "sm90_cooperative_64x64x128_split2"));
  static_cast<void>(backend_->build(request_, "sm90_cooperative_64x64x64_join2x1"));
  const auto runs_itself = [this](const std::string& kernel, const char* suffix = "",
                                  const char* binary = "") {
    return runs(backend_->start_building(request_, kernel + suffix), kernel + binary);
  };
  EXPECT_TRUE(runs_itself("sm90_cooperative_128x64x64", "_split2", "_split"));
  EXPECT_TRUE(runs_itself("sm90_cooperative_128x96x64", "_streamk", "_split"));
  EXPECT_TRUE(runs_itself("sm90_cooperative_128x64x128_join2x1"));
  EXPECT_TRUE(runs_itself("sm90_cooperative_128x64x64_join3x1"));
  EXPECT_TRUE(runs_itself("sm80_64x64x64"));
  EXPECT_TRUE(runs(backend_->start_building(request_, "sm90_cooperative_128x32x128_split3"),
                   "sm90_cooperative_64x64x128_split"));
}

TEST_F(Background, NoKernelThatReducesInAnotherOrderRuns) {
  const Request request = test::residual_and_norm({1000, 1024, 4096});
  const auto waits_for = [&](const char* kernel) {
    return !backend_->start_building(request, kernel).finish_building;
  };
  static_cast<void>(backend_->build(request, small));
  EXPECT_FALSE(waits_for("sm90_cooperative_128x64x64"));
  EXPECT_TRUE(waits_for("sm90_cooperative_64x64x64_swapped"));
  EXPECT_TRUE(waits_for(large));
}

TEST_F(Background, NoDeniedKernelAndNoneOfAnotherLayerRuns) {
  EXPECT_TRUE(runs(backend_->start_building(linear_request(1000, 1024, 4096, DType::float16), large), large));
  request_.settings.deny = {small};
  EXPECT_TRUE(runs(backend_->start_building(request_, large), large));
}

TEST_F(Background, AFailedCompileIsAnErrorOfALaterCall) {
  const auto steps = backend_->start_building(request_, large);
  compiler_->fails = true;
  compiler_->open();
  const auto run_on = [&] {
    while (runs(steps, small)) std::this_thread::yield();
  };
  EXPECT_REFUSED(run_on(), compile_failed, "the log");
  compiler_->fails = false;
  EXPECT_TRUE(runs(steps, large));
}

// Jobs that outnumber the threads, of which one has begun. Each ends soon after.
std::vector<std::shared_future<void>> start_jobs(std::atomic<int>& running) {
  std::vector<std::shared_future<void>> jobs(16);
  for (auto& job : jobs) {
    job = jit::run_in_background([&running] {
      ++running;
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      --running;
    });
  }
  while (running == 0 && !jit::is_over(jobs.back())) std::this_thread::yield();
  return jobs;
}

TEST(BackgroundJobs, AForkedChildInheritsNoneAndRunsItsOwn) {
  std::atomic<int> running = 0;
  const auto jobs = start_jobs(running);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    const bool is_sound = running == 0 && std::ranges::all_of(jobs, jit::is_over);
    bool has_run = false;
    jit::run_in_background([&has_run] { has_run = true; }).wait();
    _exit(is_sound && has_run ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  for (const auto& job : jobs) EXPECT_NO_THROW(job.get());
}

TEST(BackgroundJobsDeathTest, ExitWaitsForThemBeforeItDestroysAnything) {
  const auto exit_meanwhile = [] {
    static std::atomic<int> running = 0;
    start_jobs(running);
    static_cast<void>(std::atexit([] { _exit(running == 0 ? 0 : 1); }));
    std::exit(2);  // NOLINT(concurrency-mt-unsafe)
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_meanwhile(), testing::ExitedWithCode(0), "");
}

MutableView on_gpu(int region, const Axes& shape, DType dtype = DType::bfloat16) {
  return {test::address(region), dtype, shape, Device::cuda()};
}

// A dense layer with a residual, an FP8 one, and experts that gather.
std::vector<Description> layers(std::int64_t m) {
  constexpr DType float8 = DType::float8_e4m3fn;
  const MutableView out = on_gpu(2, {m, 2048});
  const Scaled x{on_gpu(0, {m, 1024}, float8), on_gpu(3, {m, 1}, DType::float32), {1, whole_axis}};
  const Scaled w{on_gpu(1, {2048, 1024}, float8), on_gpu(4, {2048, 1}, DType::float32), {1, whole_axis}};
  const Groups groups{.offsets = on_gpu(3, {8}, DType::int32),
                      .rows = on_gpu(4, {m}, DType::int32),
                      .row_weights = on_gpu(5, {m}, DType::float32)};
  return {describe(on_gpu(0, {m, 1024}), Operand(on_gpu(1, {2048, 1024})).transposed(), out,
                   {.c = on_gpu(3, {m, 2048})}),
          describe(x, Operand(w).transposed(), out),
          describe(on_gpu(0, {99, 1024}), Operand(on_gpu(1, {8, 2048, 1024})).transposed(), groups, out)};
}

TEST(Prepare, KnowsTheProblemsOfFewerRows) {
  for (const std::int64_t m : {1, 2, 77}) {
    for (std::size_t layer = 0; layer < layers(m).size(); ++layer)
      EXPECT_EQ(runtime::first_rows(layers(300)[layer].problem, m), layers(m)[layer].problem)
          << layer << ", " << m;
  }
}

TEST(Prepare, LoadsTheKernelsOfEverySmallerBatch) {
  const config::Patch in_memory("cache_dir", std::string());
  const auto driver = std::make_shared<WatchedDriver>();
  runtime::replace_backend(DeviceKind::cuda, make_backend(driver, std::make_shared<test::EchoCompiler>()));
  prepare(layers(300));
  const int loads = driver->loads;
  for (std::int64_t m = 1; m <= 300; ++m) {
    for (const Description& call : layers(m)) static_cast<void>(Plan(call.problem));
  }
  EXPECT_EQ(driver->loads, loads);
  static_cast<void>(Plan(layers(30000).front().problem));
  EXPECT_GT(driver->loads, loads);
  runtime::replace_backend(DeviceKind::cuda, make_backend());
}

}  // namespace
}  // namespace tilemul::cuda
