// The small tier for the sm100 family: each kind of multiply, stage and store once or twice. With two SMs,
// blocks take several tiles, and both the pipeline and the accumulators wrap.
#include "conformance/cases/programs.hpp"

namespace tilemul::conformance {
namespace {

using enum Activation;
using enum DType;
using enum Form;

const std::vector<std::int64_t> sizes{170, 0, 3, 37};

Case completed(Case spec) {
  if (spec.m == 1) spec.m = spec.kernel.find("swapped") == std::string::npos ? 269 : 37;
  if (spec.n == 1) spec.n = spec.kernel.find("swapped") == std::string::npos ? 80 : 272;
  if (spec.k == 1) spec.k = 267;
  spec.max_sms = 2;
  spec.tf32 = spec.dtype == float32;
  spec.kernel = "sm100_" + spec.kernel;
  return spec;
}

// A GPU without tensor memory skips them all, and B300 those of int8. Returns whether it has the family.
bool check_all(TestContext& context, const std::vector<Case>& cases) {
  const Case first = completed(cases.front());
  if (!context.force(Trial(context.target(), first, Fill::integers), first.kernel)) {
    context.record_skip();
    return false;
  }
  for (const Case& spec : cases) {
    if (spec.element_dtype(reference::Side::a) == int8) {
      context.check_if_served(completed(spec));
    } else {
      context.check(completed(spec));
    }
  }
  return true;
}

Case by_powers_of_two(const Case& spec) {
  return with_formats(spec, scaled(e4m3, {1, 32}, e8m0), scaled(e4m3, {1, 32}, e8m0));
}

void small_sm100_dense(TestContext& context) {
  check_all(context, {
                         {.m = 3, .n = 5, .k = 7, .kernel = "128x16x64"},
                         {.n = 264, .k = 139, .kernel = "128x256x64_stages2"},
                         {.dtype = float16,
                          .a = column_major,
                          .b = row_major,
                          .out = column_major,
                          .kernel = "128x48x128_stages2"},
                         {.n = 416,
                          .bias = Addend{},
                          .c = full,
                          .activation = swiglu,
                          .kernel = "256x16x64_stages3_swapped"},
                         {.k = 75, .dtype = float32, .out = scattered, .kernel = "128x32x32_stages3_streamk"},
                         {.k = 651,
                          .a_batch = {2},
                          .dtype = int8,
                          .c_is_out = true,
                          .kernel = "128x48x128_stages3_swapped_split2"},
                     });
}

// Odd numbers of tiles leave the second block wholly outside the result.
void small_sm100_pairs(TestContext& context) {
  check_all(context,
            {
                {.n = 136, .c = full, .kernel = "128x64x64_cluster2x1_stages3"},
                {.n = 288,
                 .k = 139,
                 .b = row_major,
                 .activation = swiglu,
                 .kernel = "128x192x64_cluster2x1_stages2"},
                grouped(by_rows({.kernel = "128x32x128_cluster2x1_stages2_swapped"}), ragged_m, sizes, 5),
            });
}

void small_sm100_scaled(TestContext& context) {
  const bool has_family = check_all(
      context, {
                   by_rows({.bias = Addend{}, .activation = swiglu, .kernel = "128x64x128_stages3"}),
                   by_blocks({.n = 150, .k = 395, .kernel = "128x128x128_stages2"}),
                   {.a_format = scaled(int8, {7, 64}, float16, off_by_one),
                    .b_format = scaled(int8, {100, 256}),
                    .activation = geglu,
                    .kernel = "256x16x128_stages3_swapped"},
                   by_powers_of_two({.m = 141, .n = 400, .k = 395, .kernel = "128x256x128_stages3"}),
                   {.n = 416,
                    .a_format = scaled(e5m2, {1, 32}, e8m0, scattered),
                    .b_format = scaled(e4m3, {16, 64}, e8m0),
                    .activation = swiglu,
                    .kernel = "256x16x128_stages2_swapped"},
               });
  // FP8 is not promoted, so this fails on a GPU whose sums are as short as Hopper's.
  if (has_family) {
    context.check(
        completed(
            {.m = 3, .n = 5, .k = 1 << 15, .dtype = e4m3, .out_dtype = float32, .kernel = "128x16x512"}),
        Fill::constant);
  }
}

void small_sm100_float4(TestContext& context) {
  const auto in = [](PackedFormat format, const Case& spec) {
    return with_formats(spec, packed(format), packed(format));
  };
  check_all(
      context,
      {
          in(PackedFormat::mxfp4, {.m = 141, .n = 200, .k = 544, .kernel = "128x192x256_stages2"}),
          in(PackedFormat::nvfp4,
             gathered(
                 grouped({.n = 272, .k = 352, .activation = swiglu, .kernel = "256x48x256_stages3_swapped"},
                         ragged_m, {70, 0, 3}),
                 50)),
      });
}

void small_sm100_groups(TestContext& context) {
  const Case gradient{.m = 72, .n = 136, .a = column_major, .b = row_major, .kernel = "128x64x64_stages3"};
  check_all(context,
            {
                weighted(gathered(grouped({.k = 139, .activation = swiglu, .kernel = "128x64x64_stages4"},
                                          ragged_m, sizes, 5),
                                  50)),
                gathered(grouped(by_blocks({.kernel = "128x32x128_stages2_swapped"}), ragged_m, sizes), 50),
                grouped({.m = 43, .k = 139, .kernel = "128x48x64_stages3"}, ragged_n, sizes, 5),
                grouped(by_rows({.bias = per_group, .kernel = "128x48x128_stages2"}), masked, sizes, 2),
                gathered(grouped(gradient, ragged_k, sizes, 5), 83),
                grouped(by_powers_of_two({.m = 43, .kernel = "128x48x128_stages2"}), ragged_k, sizes),
            });
}

void small_sm100_programs(TestContext& context) {
  check_all(
      context,
      {
          with_program({.k = 75, .kernel = "128x96x64_stages2"}, residual_in_place()),
          with_program({.k = 75, .kernel = "128x32x64_cluster2x1_stages2_swapped"}, reductions()),
          with_program({.n = 208, .k = 75, .kernel = "128x128x64_stages2"}, quantized(e4m3, {128, 128})),
      });
}

}  // namespace

std::vector<Test> small_sm100_tests() {
  return {{"small_sm100_dense", small_sm100_dense},   {"small_sm100_pairs", small_sm100_pairs},
          {"small_sm100_scaled", small_sm100_scaled}, {"small_sm100_float4", small_sm100_float4},
          {"small_sm100_groups", small_sm100_groups}, {"small_sm100_programs", small_sm100_programs}};
}

}  // namespace tilemul::conformance
