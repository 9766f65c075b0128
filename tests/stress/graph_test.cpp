// Graphs that hold the library's own scratch. The Python tests have those that hold a framework's.
#include "conformance/harness/moe_trial.hpp"
#include "runtime/backends.hpp"
#include "stress/layers.hpp"
#include "stress/rig.hpp"

namespace tilemul::test {
namespace {

class Graph : public Rig {};

TEST_P(Graph, ReplaysAfterOtherPlansAndGraphsHaveComeAndGone) {
  constexpr Shape small{9, 40, 75};
  const Layers layers(device(), 0);
  const Layers others(device(), 1);
  const Owned stream = make_stream();
  for (const Manner manner : {Manner::plain, Manner::unaligned, Manner::listed}) {
    // Its plan is made during the capture, by a thread that then ends.
    std::optional<Owned> graph;
    on_threads(1, [&](int /*thread*/) {
      EXPECT_NO_THROW(graph =
                          capture(stream.get(), [&] { layers.multiply(small, manner, stream.get(), 3); }));
    });
    ASSERT_TRUE(graph.has_value());

    for (std::int64_t m = 16; m <= Layers::largest.m; m *= 2) {
      const Shape larger{m, Layers::largest.n, Layers::largest.k};
      const auto multiply_others = [&] { others.multiply(larger, Manner::unaligned, stream.get(), 2); };
      replay(capture(stream.get(), multiply_others), stream.get());
      runtime::forget_plans();
      layers.multiply(small, Manner::plain, stream.get(), 5);
      multiply_others();
      replay(*graph, stream.get());
      EXPECT_TRUE(layers.holds(small, stream.get(), 3));
      EXPECT_TRUE(others.holds(larger, stream.get(), 2));
    }
  }
}

TEST_P(Graph, OneMixtureOfExpertsServesAnyRouting) {
  using conformance::Ids;
  const Owned stream = make_stream();
  Backend& backend = runtime::backend_for(device().kind);
  // The larger has a kernel that counts before the sort.
  for (const std::int64_t tokens : {4, 3000}) {
    const auto trial_with = [&](Ids ids) {
      return conformance::MoeTrial({.name = "cuda", .device = device()},
                                   {.name = "replay", .tokens = tokens, .top_k = 4, .ids = ids});
    };
    const conformance::MoeTrial captured = trial_with(Ids::skipped);
    const conformance::DeviceArray out = captured.make_out(tokens);
    const Owned graph = capture(stream.get(), [&] { captured.run(out.view(), 0, {}, {}, stream.get()); });
    runtime::forget_plans();
    for (const Ids ids : {Ids::uneven, Ids::last_expert, Ids::skipped, Ids::uneven}) {
      // Trials differ only in their ids, and in the weights of skipped ones. Rows of 16 bytes have no gaps.
      const conformance::MoeTrial other = trial_with(ids);
      for (const auto part : {&conformance::MoeTrial::ids, &conformance::MoeTrial::weights})
        backend.copy(device(), const_cast<void*>((captured.*part)().data), (other.*part)().data, 16 * tokens);
      replay(graph, stream.get());
      backend.wait(device(), stream.get());
      EXPECT_NO_THROW(other.judge("out", out, other.reference().forward().out));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, Graph, testing::Values(Where::gpu), testing::PrintToStringParamName());

}  // namespace
}  // namespace tilemul::test
