// The small tier for the sm120 family: each shape of box, and each kind of block scale.
#include "conformance/cases/formats.hpp"

namespace tilemul::conformance {
namespace {

using enum Activation;
using enum DType;
using enum Form;

// A GPU without TMA skips them all, and one without the block-scaled mma.sync skips some.
void check_all(TestContext& context, std::vector<Case> cases) {
  check_warp_kernels(context, "sm120_", 608, std::move(cases));
}

void small_sm120_boxes(TestContext& context) {
  check_all(context,
            {
                {.m = 267, .n = 141, .k = 203, .kernel = "256x128x64_stages2"},
                {.m = 136,
                 .n = 144,
                 .k = 139,
                 .a = column_major,
                 .b = row_major,
                 .activation = swiglu,
                 .kernel = "128x32x32_stages4"},
                {.k = 1103,
                 .b_batch = {2},
                 .activation = geglu,
                 .kernel = "32x16x256_stages3_swapped_join1x2_split2"},
                {.b_format = packed(PackedFormat::int4), .kernel = "64x16x128_stages2_swapped"},
                gathered(grouped({.k = 139, .kernel = "64x32x64_stages3"}, ragged_m, {70, 0, 3, 37}, 5), 50),
            });
}

void small_sm120_float8(TestContext& context) {
  const Format mxfp8 = scaled(e4m3, {1, 32}, e8m0);
  check_all(context,
            {
                by_rows({.k = 395, .kernel = "64x32x64_stages3"}),
                by_blocks({.n = 150, .kernel = "64x64x128_stages2"}),
                {.k = 395,
                 .a_format = scaled(e5m2, {1, 32}, e8m0, scattered),
                 .b_format = mxfp8,
                 .activation = swiglu,
                 .kernel = "32x16x256_stages2_swapped_join1x2"},
                {.a_format = scaled(e4m3, per_row),
                 .b_format = scaled(e4m3, {128, 128}, e8m0),
                 .kernel = "64x64x128_stages3_split2"},
                grouped({.m = 43, .a_format = mxfp8, .b_format = mxfp8, .kernel = "32x32x128_stages3"},
                        ragged_k, {70, 0, 3, 37}),
            });
}

void small_sm120_float4(TestContext& context) {
  const Format mxfp4 = packed(PackedFormat::mxfp4);
  const Format nvfp4 = packed(PackedFormat::nvfp4);
  check_all(
      context,
      {
          with_formats({.kernel = "64x64x256_stages2"}, mxfp4, mxfp4),
          with_formats({.m = 141, .n = 150, .kernel = "128x128x256_stages2"}, nvfp4, nvfp4),
          with_formats({.k = 2272, .activation = swiglu, .kernel = "16x16x1024_stages2_swapped_join1x2"},
                       nvfp4, nvfp4),
          gathered(
              grouped(with_formats({.kernel = "32x32x256_stages3"}, nvfp4, nvfp4), ragged_m, {70, 0, 3}, 5),
              50),
      });
}

}  // namespace

std::vector<Test> small_sm120_tests() {
  return {{"small_sm120_boxes", small_sm120_boxes},
          {"small_sm120_float8", small_sm120_float8},
          {"small_sm120_float4", small_sm120_float4}};
}

}  // namespace tilemul::conformance
