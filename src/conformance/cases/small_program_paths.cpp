// The small tier for each way in which an NVIDIA kernel reaches a program's arrays. With two SMs, blocks take
// several tiles, and the planner has the kernel quantise.
#include "conformance/cases/programs.hpp"

namespace tilemul::conformance {
namespace {

using enum DType;
using enum Form;
using enum GateLayout;

void check_paths(TestContext& context, const std::vector<std::pair<Case, Program>>& cases) {
  for (auto [spec, program] : cases) {
    if (spec.m == 1) spec.m = 141;
    if (spec.n == 1) spec.n = 208;
    if (spec.k == 1) spec.k = 75;
    spec.max_sms = 2;
    context.check(with_program(spec, program));
  }
}

Program rope_with_aligned_tables() {
  const Argument table{.dtype = float32, .table_columns = 8};
  return with_argument(with_argument(rope(interleaved), 0, table), 1, table);
}

void small_program_boxes(TestContext& context) {
  check_paths(context,
              {{{.kernel = "sm90_cooperative_128x96x64_stages3"}, rope_with_aligned_tables()},
               {{.kernel = "sm90_cooperative_128x24x64_stages3_swapped"}, rope(interleaved)},
               {{.kernel = "sm90_cooperative_128x80x64_cluster2x1_stages3"}, swiglu_backward(halves)},
               {{.kernel = "sm90_pingpong_64x80x64_stages3"}, swiglu_backward(halves)},
               {{.n = 336, .kernel = "sm90_pingpong_128x160x64_stages4"}, swiglu_backward(halves)},
               {{.kernel = "sm90_pingpong_128x80x64_cluster2x1_stages3"}, residual_in_place()},
               {{.kernel = "sm90_cooperative_64x40x64_stages3_swapped"}, swiglu_backward(interleaved)},
               {{.k = 139, .kernel = "sm90_cooperative_64x32x64_stages3_join2x1"}, residual_in_place()},
               {grouped({.kernel = "sm90_cooperative_128x80x64_stages3"}, ragged_m, {37, 0, 70}, 5),
                swiglu_keeping_input(interleaved)}});
}

void small_program_reductions(TestContext& context) {
  check_paths(
      context,
      {{{.m = 21, .kernel = "sm90_cooperative_8x24x64_stages3"}, reductions()},
       {{.k = 331, .kernel = "sm90_cooperative_64x80x64_stages3_streamk"}, reductions()},
       {{.reduction = Reduction::batch_invariant, .kernel = "sm90_pingpong_128x128x64_stages3"}, soft_cap()},
       {grouped({.m = 77, .kernel = "sm90_cooperative_64x32x64_stages3"}, ragged_n, {40, 0, 9}, 3),
        reductions()},
       {grouped({.n = 72, .kernel = "sm90_cooperative_128x32x64_stages3"}, masked, {70, 0, 3}, 2),
        reductions()},
       {{.m = 37, .n = 43, .k = 27, .a_batch = {2}, .dtype = float64}, reductions()}});
}

void small_program_blocks(TestContext& context) {
  check_paths(context,
              {{{.kernel = "sm90_cooperative_64x96x64_stages3"}, quantized(e5m2, {1, 32}, true, e8m0)},
               {{.kernel = "sm90_cooperative_128x48x64_stages3"}, quantized(int8, {128, 1}, true, bfloat16)},
               {{.kernel = "sm90_pingpong_128x128x64_stages3"}, quantized(e4m3, {128, 128})},
               {grouped({.kernel = "sm90_cooperative_128x32x64_stages3_swapped"}, ragged_m, {37, 0, 70}, 5),
                quantized(e4m3, {1, 128}, true)}});
}

}  // namespace

std::vector<Test> small_program_path_tests() {
  return {{"small_program_boxes", small_program_boxes},
          {"small_program_reductions", small_program_reductions},
          {"small_program_blocks", small_program_blocks}};
}

}  // namespace tilemul::conformance
