// matmul_many(): what runs together, what is cached, and what is refused.
#include "fake_backend.hpp"

namespace tilemul::test {
namespace {

using List = Runtime;

Multiply entry(std::int64_t m, int out_region, const Options& options = {}) {
  const Call call = gpu_call(m);
  return {call.a, call.b, on_gpu(dense(out_region, {m, 4})), options};
}

void run(const std::vector<Multiply>& multiplies) { matmul_many(multiplies); }

TEST_F(List, SharesALaunchExceptForForcedKernelsAndEmptyResults) {
  run({entry(2, 2), entry(0, 3), entry(5, 4, {.kernel = "narrow"}), entry(7, 5)});
  EXPECT_EQ(record_.outs_of_list, (std::vector<const void*>{address(2), address(5)}));
  EXPECT_EQ(record_.runs, 1);
  EXPECT_EQ(record_.releases, 1);
  run({});
}

TEST_F(List, IsPlannedOnceForItsShapesAndSettings) {
  run({entry(2, 2), entry(3, 3)});
  run({entry(2, 4), entry(3, 5)});
  EXPECT_EQ(record_.outs_of_list, (std::vector<const void*>{address(4), address(5)}));
  EXPECT_EQ(record_.lists_built.size(), 1U);
  run({entry(3, 2), entry(2, 3)});
  config::set("deny", "wide");
  run({entry(2, 2), entry(3, 3)});
  EXPECT_EQ(record_.lists_built.size(), 3U);
}

TEST_F(List, RunsOneByOneWhereTheBackEndHasNoLists) {
  record_.builds_lists = false;
  run({entry(2, 2), entry(3, 3)});
  EXPECT_EQ(record_.runs, 2);
}

TEST_F(List, AMistakeAnywhereStopsEveryEntry) {
  record_.builds_lists = false;
  EXPECT_REFUSED(run({entry(2, 2), entry(3, 3, {.beta = 2})}), invalid_argument, "multiply 1 of the list",
                 "beta");
  const Call host;
  EXPECT_REFUSED(run({entry(2, 3), {host.a, host.b, host.out}}), invalid_argument, "multiply 1", "cpu",
                 "cuda:0");
  EXPECT_REFUSED(run({entry(2, 2), entry(3, 3), entry(4, 2)}), invalid_argument,
                 "shares memory with the out");
  EXPECT_REFUSED(run({entry(2, 2), entry(2, 3, {.c = on_gpu(dense(2, {4}))})}), invalid_argument,
                 "out of multiply 0", "the c of multiply 1");
  record_.on_build = [](const Request& request) {
    if (request.problem.m == 3) fail(ErrorCode::compile_failed, "the log");
  };
  EXPECT_REFUSED(run({entry(2, 2), entry(3, 3)}), compile_failed, "multiply 1", "the log");
  EXPECT_EQ(record_.runs, 0);
}

TEST_F(List, OutsMayBeSlicesOfOneArray) {
  std::vector<Multiply> slices = {entry(2, 2), entry(2, 2), entry(2, 2)};
  for (std::size_t i = 0; i < slices.size(); ++i) slices[i].out = on_gpu(strided(2, {2, 4}, {100, 1}, 4 * i));
  EXPECT_NO_THROW(run(slices));
  // Only the first out reaches this far, past the end of the others.
  slices[0].out.strides[0] = 200;
  slices[2].options.bias = on_gpu(strided(2, {4}, {1}, 203));
  EXPECT_REFUSED(run(slices), invalid_argument, "out of multiply 0", "bias of multiply 2");
}

}  // namespace
}  // namespace tilemul::test
