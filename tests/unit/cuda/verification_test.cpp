// When a family that needs verification is on.
#include "cuda/verification.hpp"

#include <filesystem>
#include <fstream>

#include "jit/disk_store.hpp"
#include "stand_ins.hpp"
#include "support.hpp"

namespace tilemul::cuda {
namespace {

using test::linear_request;
using test::mentions;

constexpr std::string_view schedule = "sm7_pairs";
constexpr KernelFamily untried{
    .schedules = {&schedule, 1}, .lower = {}, .rank = {}, .derive = {}, .needs_verification = true};

struct NewerCompiler : test::EchoCompiler {
  std::string identity(const Settings& /*settings*/) override { return "newer"; }
};

class Verification : public testing::Test {
 protected:
  Verification() { request.settings.cache_dir = folder / "cache"; }

  void record(const Verdict& verdict) const {
    Verdicts(compiler).record(untried, test::h200(), request.settings, verdict);
  }

  // As a new process would find it.
  [[nodiscard]] std::string objection() const {
    return Verdicts(compiler).objection_to(untried, request, gpu);
  }

  test::TemporaryFolder folder;
  Request request = linear_request(4096, 4096, 4096);
  Hardware gpu = test::h200();
  std::shared_ptr<Compiler> compiler = std::make_shared<test::EchoCompiler>();
  Verdict won{.has_passed = true, .kinds_won = {"int8 by int8", "bfloat16 by bfloat16"}};
};

TEST_F(Verification, TurnsOnTheKindsThatWereWon) {
  EXPECT_TRUE(mentions(objection(), {"off until `tilemul verify`"}));
  record(won);
  EXPECT_EQ(objection(), "");
  request.problem.m = 16;
  EXPECT_TRUE(mentions(objection(), {"bfloat16 by bfloat16, few rows", "not find it faster"}));
  request.reduction = Reduction::batch_invariant;
  EXPECT_EQ(objection(), "");
}

TEST_F(Verification, IsUndoneByAFailure) {
  record(won);
  record({.has_passed = false, .kinds_won = won.kinds_won});
  EXPECT_TRUE(mentions(objection(), {"failed"}));
}

TEST_F(Verification, HoldsForOneModelAndOneCompiler) {
  record(won);
  gpu.model = "NVIDIA H20";
  EXPECT_TRUE(mentions(objection(), {"this model"}));
  gpu = test::h200();
  compiler = std::make_shared<NewerCompiler>();
  EXPECT_TRUE(mentions(objection(), {"with newer, as it did with echo"}));
}

TEST_F(Verification, OutlivesPruningButNotDamage) {
  record(won);
  jit::prune_folder(request.settings.cache_dir, 0);
  EXPECT_EQ(objection(), "");
  for (const auto& file : std::filesystem::directory_iterator(request.settings.cache_dir))
    std::ofstream(file.path(), std::ios::app) << "\nfloat16 by float16";
  EXPECT_TRUE(mentions(objection(), {"off until"}));
}

TEST_F(Verification, LeavesARunningProcessAsItWas) {
  Verdicts running(compiler);
  EXPECT_NE(running.objection_to(untried, request, gpu), "");
  record(won);
  EXPECT_NE(running.objection_to(untried, request, gpu), "");
}

TEST_F(Verification, NeedsACache) {
  request.settings.cache_dir = "";
  EXPECT_REFUSED(record(won), invalid_argument, "cache_dir");
  EXPECT_TRUE(mentions(objection(), {"off until"}));
}

TEST_F(Verification, IsWaivedOnlyByAPatternThatNamesTheFamily) {
  for (const char* pattern : {"*", "sm*", "sm70_*", "*_pairs_*"}) {
    request.settings.allow = {pattern};
    EXPECT_NE(objection(), "") << pattern;
  }
  for (const char* pattern : {"sm7_*", "sm7*", "SM7_pairs_128x128x64"}) {
    request.settings.allow = {"sm80_*", pattern};
    EXPECT_EQ(objection(), "") << pattern;
  }
}

TEST(KindOfProblem, TellsApartFormatsGroupsAndRows) {
  Request request = linear_request(1024, 4096, 4096, DType::float8_e5m2);
  EXPECT_EQ(kind_of(request), "float8 by float8");
  request.problem.a_encoding = {.block = {1, 32}, .scale = Layout{}};
  request.problem.b_encoding = {.storage = Storage::packed, .format = PackedFormat::mxfp4};
  request.problem.grouping.emplace();
  request.problem.batch_shape[0] = 16;
  EXPECT_EQ(kind_of(request), "float8 in blocks of 32 by packed mxfp4, grouped, few rows");
}

}  // namespace
}  // namespace tilemul::cuda
