// While a CUDA kernel compiles, another takes its place if it cuts K alike. So the tile must not change the
// bits of split-K, cluster split-K or sliced-K either.
#include "conformance/cases/formats.hpp"
#include "conformance/harness/baseline.hpp"
#include "conformance/harness/planning.hpp"

namespace tilemul::conformance {
namespace {

using enum DType;

void small_fallbacks(TestContext& context) {
  const std::string best = candidates_for(context.target(), {}).front();
  const std::string prefix = best.substr(0, best.find('_'));
  struct Pair {
    const char* first;
    const char* second;
    Case layer{};
  };
  const std::vector<Pair> pairs{
      {"sm90_cooperative_128x64x64_split3", "sm90_cooperative_64x48x64_swapped_split3"},
      {"sm90_cooperative_128x32x128_join2x1", "sm90_cooperative_64x16x128_swapped_join2x1"},
      {"sm90_cooperative_64x32x256_join1x2", "sm90_cooperative_64x16x256_swapped_join1x2", by_blocks()},
      {"sm90_cooperative_64x32x256_swapped_join2x2",
       "sm90_cooperative_128x16x256_swapped_join2x2",
       {.b_format = packed(PackedFormat::int4)}},
      {"sm80_64x64x64_split3", "sm80_32x128x64_swapped_split3"},
      {"sm80_32x32x128_join1x2", "sm80_16x64x128_join1x2"},
      {"sm100_128x64x64_cluster2x1_split3", "sm100_128x48x64_swapped_split3"},
      {"sm120_64x64x64_split3", "sm120_32x128x64_swapped_split3"}};
  for (Pair pair : pairs) {
    const std::string_view kernel = pair.first;
    if (!kernel.starts_with(prefix) && !(prefix == "sm90" && kernel.starts_with("sm80"))) continue;
    pair.layer.m = 77;
    pair.layer.n = 144;
    pair.layer.k = 1152;
    pair.layer.out_dtype = float32;
    context.spawn([&context, pair]() mutable {
      pair.layer.kernel = pair.first;
      const Baseline baseline(context, pair.layer);
      pair.layer.kernel = pair.second;
      baseline.expect_repeated_by(pair.layer);
    });
  }
}

}  // namespace

std::vector<Test> fallback_tests() { return {{"small_fallbacks", small_fallbacks}}; }

}  // namespace tilemul::conformance
