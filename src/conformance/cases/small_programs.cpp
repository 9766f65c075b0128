// The small tier for epilogue programs: each kind of argument and result once or twice. With two SMs, blocks
// take several tiles.
#include "conformance/cases/programs.hpp"

namespace tilemul::conformance {
namespace {

using enum DType;
using enum Form;
using enum GateLayout;

// Where the target lacks a kernel, or the kernel refuses the program, that is counted.
void check_small(TestContext& context, const std::vector<std::pair<Case, Program>>& cases) {
  for (auto [spec, program] : cases) {
    if (spec.m == 1) spec.m = 141;
    if (spec.n == 1) spec.n = 144;
    if (spec.k == 1) spec.k = 75;
    spec.max_sms = 2;
    context.check_if_served(with_program(spec, program));
  }
}

void small_programs(TestContext& context) {
  check_small(context,
              {
                  {{.kernel = "sm90_cooperative_128x64x64_stages3"}, residual_in_place()},
                  {{.kernel = "sm90_pingpong_64x48x64_stages3"}, rope(interleaved)},
                  {{.kernel = "sm90_cooperative_128x64x64_stages2"}, swiglu_keeping_input(halves)},
                  {{.kernel = "sm90_pingpong_64x64x64_stages2"}, swiglu_backward(interleaved)},
                  {{.m = 13, .kernel = "sm90_cooperative_64x16x128_stages4_swapped"}, reductions()},
                  {{.m = 37, .k = 331, .kernel = "sm90_cooperative_64x64x64_stages3_split2"}, soft_cap()},
                  {{.m = 77, .n = 75, .out = scattered}, mixed_types()},
                  {{.m = 37, .k = 0}, swiglu_backward(halves)},
              });
}

void small_programs_quantized(TestContext& context) {
  check_small(context, {
                           {{.n = 288}, swiglu_quantized(halves, {1, 128})},
                           {{}, quantized(e4m3, {128, 128}, true)},
                           {{.m = 37}, quantized(int8, per_row)},
                       });
}

void small_programs_with_formats(TestContext& context) {
  check_small(context, {
                           {grouped({}, ragged_m, {37, 0, 70}, 5),
                            with_argument(reductions(), 0, {.extent = Extent::groups})},
                           {by_blocks({.m = 77, .k = 139}), residual_and_norm()},
                           {with_formats({.m = 13, .k = 139}, {}, packed(PackedFormat::int4)),
                            swiglu_keeping_input(interleaved)},
                       });
}

void small_programs_on_sm80(TestContext& context) {
  check_small(context, {
                           {{.m = 77, .kernel = "sm80_64x64x64_stages3"}, reductions()},
                           {{.m = 267, .kernel = "sm80_256x128x32_stages4"}, reductions()},
                           {{.m = 21, .kernel = "sm80_32x8x128_stages4_swapped"}, rope(halves)},
                       });
}

}  // namespace

std::vector<Test> small_program_tests() {
  return {{"small_programs", small_programs},
          {"small_programs_quantized", small_programs_quantized},
          {"small_programs_with_formats", small_programs_with_formats},
          {"small_programs_on_sm80", small_programs_on_sm80}};
}

}  // namespace tilemul::conformance
