// The small tier for the sm80 family, which every GPU runs: each method, loader and store once or twice.
#include "conformance/cases/formats.hpp"

namespace tilemul::conformance {
namespace {

using enum Activation;
using enum DType;
using enum Form;

// A GPU with little shared memory skips the largest tiles.
void check_all(TestContext& context, std::vector<Case> cases) {
  check_warp_kernels(context, "sm80_", 395, std::move(cases));
}

void small_sm80_dense(TestContext& context) {
  check_all(
      context,
      {
          {.m = 141, .n = 267, .k = 203, .kernel = "128x256x64_stages3"},
          {.m = 141, .n = 390, .k = 203, .activation = swiglu, .kernel = "128x192x64_stages3"},
          {.m = 267,
           .n = 142,
           .k = 139,
           .b = row_major,
           .activation = swiglu,
           .kernel = "256x128x32_stages4"},
          {.m = 141, .n = 267, .k = 203, .kernel = "256x128x32_stages4_swapped_split2"},
          {.m = 3, .n = 5, .k = 7, .kernel = "128x256x64_stages3"},
          {.dtype = float16,
           .a = column_major,
           .b = row_major,
           .out = column_major,
           .kernel = "64x64x64_stages3"},
          {.n = 80, .b = row_major, .c = full, .activation = geglu, .kernel = "32x8x128_stages4_swapped"},
          {.k = 1103, .bias = Addend{}, .activation = swiglu, .kernel = "16x16x256_stages3_swapped_join1x4"},
          {.k = 651, .a_batch = {2}, .dtype = int8, .c_is_out = true, .kernel = "32x32x128_stages3_split2"},
          {.out = scattered, .kernel = "64x32x64_stages3_streamk"},
          {.k = 139, .dtype = float32, .tf32 = true, .kernel = "64x32x32_stages3"},
      });
}

void small_sm80_wide_floats(TestContext& context) {
  check_all(
      context,
      {
          {.m = 141, .n = 139, .k = 107, .dtype = float32, .b = row_major, .kernel = "128x128x32_stages3"},
          {.dtype = float32,
           .bias = Addend{},
           .activation = swiglu,
           .kernel = "32x16x128_stages3_swapped_join1x4"},
          {.k = 75,
           .dtype = float64,
           .c = full,
           .alpha = {0.3, float64},
           .beta = 0.7,
           .activation = geglu,
           .kernel = "64x64x16_stages3"},
          {.dtype = float64,
           .out_dtype = float32,
           .a = off_by_one,
           .activation = gelu_tanh,
           .kernel = "32x16x32_stages3_swapped_split3"},
          grouped({.k = 75, .dtype = float32, .kernel = "32x32x32_stages3"}, ragged_m, {40, 0, 3, 17}, 5),
          {.k = 139, .dtype = float32, .b_format = sparse(), .kernel = "32x32x32_stages3"},
      });
}

void small_sm80_scaled(TestContext& context) {
  check_all(
      context,
      {
          by_tensors({.fast_accum = true, .kernel = "64x32x128_stages3"}),
          by_rows({.bias = Addend{}, .activation = swiglu, .kernel = "32x16x256_stages3_swapped_join1x2"}),
          by_blocks({.n = 150, .out_dtype = e4m3, .out_scale = {0.25}, .kernel = "64x64x128_stages3_band1"}),
          {.a_format = scaled(e5m2, {1, 32}, e8m0),
           .b_format = scaled(e4m3, {1, 32}, e8m0),
           .activation = geglu,
           .gate_layout = GateLayout::interleaved,
           .kernel = "32x16x256_stages3_swapped_join1x2"},
          {.a_format = scaled(int8, {7, 64}, float16, off_by_one),
           .b_format = scaled(int8, {100, 256}),
           .kernel = "32x32x128_stages3_split2"},
          by_blocks({.m = 205, .kernel = "64x192x128_stages2_swapped"}),
          by_blocks({.k = 779, .kernel = "16x8x512_stages3_swapped_join1x4"}),
      });
}

void small_sm80_weights(TestContext& context) {
  using enum PackedFormat;
  check_all(
      context,
      {
          {.m = 70, .n = 150, .b_format = packed(int4), .kernel = "128x64x64_stages3_swapped"},
          {.dtype = float16,
           .b_format = with_order(with_zeros(packed(int4, 32, float16), scattered)),
           .kernel = "64x16x256_stages3_swapped"},
          {.k = 779,
           .b_format = packed(int4, 256),
           .activation = swiglu,
           .kernel = "32x8x256_stages3_swapped_join1x4"},
          {.a_format = with_zeros(packed(PackedFormat::int8, 64, float32)),
           .kernel = "64x32x64_stages3_split2"},
          {.b_format = packed(nvfp4), .kernel = "64x8x128_stages3_swapped"},
          {.b_format = scaled(e4m3, {128, 128}), .kernel = "32x16x128_stages3_swapped_join1x2"},
          {.b_format = sparse(), .activation = swiglu, .kernel = "64x32x64_stages3_swapped"},
          {.k = 523,
           .dtype = DType::int8,
           .b_format = sparse(),
           .kernel = "32x16x256_stages3_swapped_join1x2"},
          {.k = 139, .dtype = float32, .a_format = sparse(), .tf32 = true, .kernel = "64x32x32_stages3"},
          {.dtype = e4m3, .b_format = sparse(), .kernel = "32x16x128_stages3_swapped"},
          {.a_format = scaled(e4m3, {1, 128}),
           .b_format = sparse(scaled(e4m3, per_row)),
           .kernel = "32x16x128_stages3_swapped"},
      });
}

void small_sm80_groups(TestContext& context) {
  const std::vector<std::int64_t> sizes{70, 0, 3, 37};
  check_all(context,
            {
                weighted(gathered(grouped({.k = 139, .activation = swiglu, .kernel = "64x32x64_stages3"},
                                          ragged_m, sizes, 5),
                                  50)),
                gathered(grouped(by_blocks({.kernel = "32x16x128_stages3_swapped"}), ragged_m, sizes), 50),
                grouped({.m = 43, .k = 139, .kernel = "32x32x64_stages3"}, ragged_n, sizes, 5),
                grouped({.m = 43, .a = column_major, .b = row_major, .kernel = "32x32x64_stages3"}, ragged_k,
                        sizes, 5),
                grouped({.m = 43,
                         .a_format = scaled(e4m3, {1, 32}),
                         .b_format = scaled(e4m3, {16, 32}),
                         .kernel = "32x32x128_stages3"},
                        ragged_k, sizes),
                grouped(by_rows({.m = 43, .kernel = "32x32x128_stages3"}), ragged_k, sizes),
                grouped({.b_format = packed(PackedFormat::mxfp4),
                         .bias = per_group,
                         .kernel = "64x16x128_stages3_swapped"},
                        masked, sizes, 2),
            });
}

}  // namespace

std::vector<Test> small_sm80_tests() {
  return {{"small_sm80_dense", small_sm80_dense},
          {"small_sm80_wide_floats", small_sm80_wide_floats},
          {"small_sm80_scaled", small_sm80_scaled},
          {"small_sm80_weights", small_sm80_weights},
          {"small_sm80_groups", small_sm80_groups}};
}

}  // namespace tilemul::conformance
