// When the sm120 family is chosen, and which instruction it multiplies with.
#include "conformance/cases/formats.hpp"
#include "conformance/harness/planning.hpp"
#include "cuda/backend.hpp"
#include "cuda/driver/offline_driver.hpp"
#include "cuda/sm120/host/family.hpp"
#include "cuda/verification.hpp"
#include "runtime/explain.hpp"
#include "runtime/tuning/table.hpp"
#include "stand_ins.hpp"
#include "support.hpp"

namespace tilemul::cuda::sm120 {
namespace {

using test::described;
using test::linear_request;
using test::mentions;

std::unique_ptr<Backend> backend_of(int capability) {
  return make_backend(make_offline_driver(described(capability)), std::make_shared<test::EchoCompiler>());
}

std::string explained(int capability, const Request& request) {
  return to_string(runtime::explain(*backend_of(capability), request, {}));
}

TEST(Sm120Family, IsOffUntilItHasWon) {
  const test::TemporaryFolder folder;
  Request request = linear_request(4096, 4096, 4096);
  request.settings.cache_dir = folder / "cache";
  EXPECT_TRUE(mentions(explained(120, request), {"would run: sm80_", "sm120_*: off until `tilemul verify`"}));
  Verdicts(std::make_shared<test::EchoCompiler>())
      .record(family, described(120), request.settings, {true, {kind_of(request)}});
  EXPECT_TRUE(mentions(explained(120, request), {"would run: sm120_"}));
  EXPECT_TRUE(mentions(explained(121, request), {"would run: sm80_"}));
  request.problem.m = 8;
  EXPECT_TRUE(mentions(explained(120, request), {"would run: sm80_", "did not find it faster"}));
}

TEST(Sm120Family, IsNotTurnedOnByATuningTable) {
  const test::TemporaryFolder folder;
  Request request = linear_request(4096, 4096, 4096);
  request.settings.tuning_table = folder / "table";
  runtime::record(request.settings.tuning_table, runtime::tuning_key(*backend_of(120), request),
                  "sm120_64x64x64", 1, 2);
  EXPECT_TRUE(mentions(explained(120, request), {"would run: sm80_"}));
  request.settings.allow = {"sm120_*"};
  EXPECT_TRUE(mentions(explained(120, request), {"would run: sm120_64x64x64"}));
}

TEST(Sm120Family, CanBeForcedWhereverThereIsTma) {
  Request request = linear_request(4096, 4096, 4096);
  for (const int capability : {90, 120})
    EXPECT_EQ(backend_of(capability)->find(request, "sm120_256x128x64_stages2").kernel,
              "sm120_256x128x64_stages2");
  EXPECT_REFUSED(backend_of(89)->find(request, "sm120_64x64x64"), unsupported, "TMA");
  request.settings.allow = {"sm120_*", "sm*"};
  EXPECT_TRUE(mentions(explained(90, request), {"would run: sm120_"}));
  EXPECT_TRUE(mentions(explained(89, request), {"would run: sm80_"}));
}

TEST(Sm120Family, MultipliesEachFormatWithItsOwnInstruction) {
  using namespace conformance;  // NOLINT(google-build-using-namespace)
  const auto assembly = [](int capability, std::int64_t k, const Format& format) {
    const Case spec = with_formats({.m = 4096, .n = 4096, .k = k}, format, format);
    const Task task = family.lower({description_for(Device::cuda(), spec).problem}, described(capability));
    const KernelConfig config = parse_kernel_name(family.rank(task, Search::quick).candidates.at(0).kernel);
    return family.derive(task, config).program().assembly;
  };
  const Format nvfp4 = packed(PackedFormat::nvfp4);
  for (const Format& format : {scaled(e4m3, per_row), scaled(e4m3, {1, 128}), scaled(e4m3, {1, 32}, e8m0)}) {
    EXPECT_TRUE(mentions(assembly(120, 4096, format), {"m16n8k32", "mxf8f6f4.block_scale.scale_vec::1X"}));
    EXPECT_TRUE(mentions(assembly(90, 4096, format), {"m16n8k32.row.col.f32.e4m3"}));
  }
  EXPECT_TRUE(
      mentions(assembly(121, 4096, packed(PackedFormat::mxfp4)), {"m16n8k64", "2X.f32.e2m1.e2m1.f32.ue8m0"}));
  EXPECT_TRUE(mentions(assembly(121, 4096, nvfp4), {"m16n8k64", "4X.f32.e2m1.e2m1.f32.ue4m3"}));
  EXPECT_TRUE(mentions(assembly(121, 4096 + 16, nvfp4), {"bf16.bf16"}));
}

}  // namespace
}  // namespace tilemul::cuda::sm120
