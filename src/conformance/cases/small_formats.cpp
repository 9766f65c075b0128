// The small tier for Scaled, Packed and Sparse operands, groups and lists: one case for each path through the
// GPU's kernels. Shapes take turns between many rows and few, so that tiles are both swapped and not.
#include "conformance/cases/formats.hpp"
#include "core/format_table.hpp"

namespace tilemul::conformance {
namespace {

using enum Activation;
using enum DType;
using enum Form;

constexpr GateLayout interleaved = GateLayout::interleaved;

// Two cases in three have whole lines, so that both stores are covered.
void check_all(TestContext& context, std::vector<Case> cases) {
  for (std::size_t turn = 0; turn < cases.size(); ++turn) {
    Case spec = for_target(context, cases[turn]);
    if (spec.m == 1) spec.m = turn % 2 == 0 ? 141 : 13;
    if (spec.n == 1) spec.n = 150;
    if (spec.k == 1) spec.k = 395;
    if (spec.max_sms == 0) spec.max_sms = 2;
    context.check(turn % 3 == 2 ? spec : with_whole_lines(spec));
  }
}

Case blocks(Block a, Block b, const Case& spec = {}) {
  return with_formats(spec, scaled(e4m3, a), scaled(e4m3, b));
}

void small_scaled(TestContext& context) {
  check_all(context,
            {
                by_tensors({.fast_accum = true}),
                by_rows({.bias = Addend{}, .activation = swiglu}),
                {.a_format = scaled(int8, per_row, bfloat16, scattered),
                 .b_format = scaled(int8, {24, whole_axis}),
                 .out_dtype = float32},
                by_blocks({.n = 299}),
                by_blocks({.n = 300, .out_dtype = e4m3, .activation = swiglu, .out_scale = {0.25}}),
                {.a_format = scaled(e5m2, {1, 32}, e8m0),
                 .b_format = scaled(e4m3, {1, 32}, e8m0),
                 .activation = geglu,
                 .gate_layout = interleaved},
                {.a_format = scaled(int8, {7, 64}, float16, off_by_one), .b_format = scaled(int8, {100, 64})},
                blocks({1, 256}, {1, 256}, {.n = 43, .k = 1103, .b = row_major, .max_sms = 4}),
                blocks({1, 24}, {16, 100}),
                by_rows({.k = 0, .bias = Addend{}}),
            });
}

void small_packed(TestContext& context) {
  using enum PackedFormat;
  check_all(context,
            {
                {.b_format = packed(int4)},
                {.dtype = float16, .b_format = with_order(with_zeros(packed(int4, 32, float16), scattered))},
                {.a_format = with_zeros(packed(PackedFormat::int8, 256, float32)), .bias = Addend{}},
                {.b_format = packed(PackedFormat::int8, whole_axis), .bias = Addend{}, .activation = swiglu},
                {.dtype = float16, .b_format = packed(PackedFormat::float8_e4m3fn, 64)},
                {.b_format = packed(mxfp4),
                 .bias = Addend{},
                 .activation = swiglu_clamped,
                 .gate_layout = interleaved},
                {.n = 43, .k = 1103, .b_format = packed(nvfp4), .max_sms = 4},
                {.b_format = scaled(e4m3, {128, 128})},
                {.dtype = float16, .b_format = scaled(DType::int8, per_row), .b = row_major},
                {.b_format = across_k(with_zeros(packed(int4, 64)))},
                {.k = 139, .dtype = float32, .b_format = packed(nvfp4)},
            });
}

// As in a backward pass.
void small_packed_across_k(TestContext& context) {
  using enum PackedFormat;
  const Format int4_codes = across_k(packed(int4));
  check_all(
      context,
      {
          {.b_format = int4_codes},
          {.dtype = float16, .b_format = across_k(with_zeros(packed(int4, 32, float16), scattered))},
          {.a_format = across_k(with_zeros(packed(PackedFormat::int8, 256, float32))), .bias = Addend{}},
          {.b_format = across_k(packed(PackedFormat::float8_e4m3fn, whole_axis)), .a = column_major},
          {.b_format = across_k(packed(mxfp4))},
          {.n = 43, .k = 1103, .b_format = across_k(packed(nvfp4)), .max_sms = 4},
          {.b_format = across_k(packed(nf4, 64, float32))},
      });
  for (const char* kernel :
       {"sm90_cooperative_192x64x64_swapped", "sm90_cooperative_256x64x64_cluster1x2_swapped",
        "sm90_cooperative_64x32x256_swapped_join2x2"})
    check_all(context, {{.m = 139, .n = 395, .k = 651, .b_format = int4_codes, .kernel = kernel}});
}

void small_eight_bit_packed(TestContext& context) {
  using enum PackedFormat;
  const Format rows = scaled(e4m3, per_row);
  const Format runs = scaled(e4m3, {1, 128}, float32, column_major);
  check_all(
      context,
      {
          {.a_format = rows, .b_format = packed(int4)},
          {.a_format = scaled(DType::int8, per_row), .b_format = with_order(with_zeros(packed(int4, 256)))},
          gathered(grouped({.n = 140, .a_format = runs, .b_format = packed(mxfp4), .activation = swiglu},
                           ragged_m, {9, 0, 30}, 2),
                   7),
          {.a_format = scaled(e4m3, {1, 64}), .b_format = packed(nvfp4)},
      });
  for (Format weights : {with_zeros(packed(int4)), packed(mxfp4)}) {
    weights.has_outlier = true;
    context.check(
        with_formats({.m = 11, .n = 70, .k = 203, .out_dtype = float32, .max_sms = 2}, runs, weights),
        Fill::random);
  }
}

void small_sparse(TestContext& context) {
  check_all(context, {
                         {.b_format = sparse(), .bias = Addend{}},
                         {.dtype = float16, .b_format = sparse(), .activation = swiglu},
                         {.k = 139, .dtype = float32, .a_format = sparse(), .b = row_major},
                         {.a_format = scaled(e4m3, per_row), .b_format = sparse(scaled(e4m3, per_row))},
                         {.dtype = int8, .b_format = sparse(), .out_dtype = int8},
                         {.b_format = across_k(sparse())},
                     });
  // Rings of positions, whose turns do and do not run on from tile to tile, and parts of K that start within
  // a turn.
  for (const auto& [k, kernel] : {std::pair{1024, "128x16x64_stages5_swapped"},
                                  {1163, "128x16x128_cluster1x2_stages3_swapped"},
                                  {1163, "128x16x64_stages5_swapped_split3"}}) {
    context.check({.m = 37,
                   .n = 300,
                   .k = k,
                   .b_format = sparse(),
                   .activation = swiglu,
                   .max_sms = 2,
                   .kernel = std::string("sm90_cooperative_") + kernel});
  }
}

Case experts(Form form, Case spec = {}) {
  if (spec.m == 1) spec.m = 77;
  if (spec.n == 1) spec.n = 86;
  if (spec.k == 1) spec.k = 139;
  return grouped(spec, form, {0, 139, 1, 0, 21}, 11);
}

void small_grouped(TestContext& context) {
  check_all(context, {
                         weighted(experts(ragged_m, {.bias = per_group, .activation = swiglu})),
                         experts(ragged_m, by_blocks({.b = row_major, .out = column_major})),
                         experts(ragged_m, {.a = column_major, .b = row_major}),
                         experts(ragged_n, {.bias = per_group}),
                         experts(ragged_n, {.bias = Addend{}}),
                         experts(ragged_n, {.a_format = sparse(), .b = row_major, .out = column_major}),
                         experts(ragged_k),
                         experts(ragged_k,
                                 {.out_dtype = float32, .a = column_major, .b = row_major, .c_is_out = true}),
                         experts(ragged_k, by_blocks()),
                         experts(ragged_k, {.dtype = float32, .a = column_major, .b = row_major}),
                         weighted(experts(masked, by_rows())),
                         experts(ragged_m, {.k = 0, .bias = per_group}),
                     });
}

Case named(const char* kernel, Case spec) {
  spec.kernel = std::string("sm90_") + kernel;
  spec.k = 907;
  spec.max_sms = 3;
  return spec;
}

void small_gathers(TestContext& context) {
  check_all(context,
            {
                gathered(experts(ragged_m), 83),
                gathered(experts(ragged_m, by_blocks({.a = off_by_one})), 83, {int64}),
                gathered(experts(ragged_m, {.b_format = packed(PackedFormat::mxfp4)}), 83),
                gathered(experts(ragged_m, {.n = 392, .kernel = "sm90_cooperative_128x96x64_stages2"}), 83),
                gathered(experts(ragged_m, named("pingpong_64x32x128_stages3", {.c = full})), 83),
                gathered(experts(ragged_m, named("cooperative_64x40x128_stages2_swapped", {})), 83),
                // Over so few terms, rows that were cut to tf32, not rounded, miss the bound.
                gathered(experts(ragged_m, {.k = 2, .dtype = float32}), 83),
            });
}

// Named kernels: cluster split-K and sliced-K, with several tiles for each cluster, and the loaders on short
// tiles and pipelines.
void small_named_formats(TestContext& context) {
  const Case int4{.b_format = with_zeros(packed(PackedFormat::int4, 64))};
  check_all(context, {
                         named("cooperative_64x16x256_swapped_join1x4", int4),
                         named("cooperative_128x16x256_swapped_join3x2",
                               {.b_format = packed(PackedFormat::mxfp4), .activation = swiglu}),
                         named("cooperative_128x32x64_join2x1", {.bias = Addend{}}),
                         named("cooperative_48x112x256", by_blocks({})),
                         named("cooperative_64x32x256_cluster2x1_join1x2", by_blocks({})),
                         named("cooperative_16x64x512", by_blocks({.m = 13})),
                         named("pingpong_64x32x128_stages4_band2", by_blocks({})),
                         named("cooperative_128x96x128_stages4", by_blocks({.c = full})),
                         named("cooperative_128x32x64_stages2_swapped", int4),
                         named("cooperative_128x32x64_cluster1x2_swapped", {.b_format = sparse()}),
                     });
}

// Contiguous scales, on either side of the tile, with edges that TMA can and cannot take.
void small_bulk_scales(TestContext& context) {
  const Format lines = scaled(e4m3, {1, 128}, float32, column_major);
  check_all(context, {
                         named("cooperative_64x32x256_cluster2x1",
                               with_formats({.m = 140}, lines, scaled(e4m3, {128, 128}))),
                         named("cooperative_64x64x128",
                               with_formats({.m = 141, .n = 144, .activation = swiglu}, lines, lines)),
                         named("cooperative_128x32x128_swapped",
                               with_formats({.m = 72, .n = 300, .activation = swiglu}, lines, lines)),
                         grouped(named("cooperative_64x32x128", with_formats({}, lines, lines)), ragged_m,
                                 {68, 0, 71, 65}),
                     });
}

// Groups that end in each of a tile's widths of wgmma, and scales that are read two and four at a time.
void small_low_bit_experts(TestContext& context) {
  using enum PackedFormat;
  const auto with_sizes = [](const char* kernel, Case spec) {
    spec.kernel = std::string("sm90_cooperative_") + kernel;
    return grouped(spec, ragged_m, {16, 17, 0, 65, 48, 1, 49, 8, 9}, 2);
  };
  const Case gated{.n = 280, .k = 203, .b_format = packed(mxfp4), .activation = swiglu, .max_sms = 2};
  Case paired = gated;
  paired.gate_layout = interleaved;
  paired.b_format = with_zeros(packed(int4, 64));
  for (const Case& spec : {
           gathered(with_sizes("256x64x128_swapped", gated), 83),
           with_sizes("128x16x256_swapped_join1x2", paired),
           with_sizes(
               "192x64x128_swapped",
               {.n = 200, .k = 139, .b_format = packed(nf4, 64, DType::float32), .c = full, .max_sms = 2}),
       })
    context.check(with_whole_lines(spec));
}

// The dynamic tile scheduler. Most cases have so many tiles, of a step or two, that its slots are reused.
void small_dynamic_scheduler(TestContext& context) {
  const auto short_tiles = [](const char* kernel, const Case& formats, Form form = ragged_m) {
    Case spec = grouped(named(kernel, formats), form, {70, 0, 3, 131, 64});
    (form == ragged_m ? spec.n : spec.m) = 392;
    spec.k = formats.k == 1 ? 128 : formats.k;
    return spec;
  };
  check_all(context, {
                         short_tiles("cooperative_128x96x128_stages2", by_blocks({})),
                         short_tiles("cooperative_128x96x128_cluster1x2_stages3", by_blocks({})),
                         short_tiles("cooperative_192x64x128_stages4", by_blocks({})),
                         short_tiles("cooperative_128x96x64_cluster1x2_stages3", {.c = full}),
                         short_tiles("cooperative_128x96x128_stages2_swapped_join2x1",
                                     {.k = 256, .b_format = packed(PackedFormat::int4)}),
                         short_tiles("cooperative_128x96x64_stages2", {}, ragged_n),
                         weighted(experts(masked, {.kernel = "sm90_cooperative_128x96x64_cluster2x1"})),
                     });
}

// Weights that 16 bits cannot hold, in some rows or in all, for each decoder and each way of sharing out a
// tile.
void small_extreme_weights(TestContext& context) {
  using enum PackedFormat;
  const auto check = [&](const Format& format, int exponent, Case spec, bool is_a = false) {
    (is_a ? spec.a_format : spec.b_format) = times_power_of_two(format, exponent);
    spec.out_dtype = float32;
    spec.max_sms = 4;
    context.check(spec);
  };
  const Case half{.m = 5, .n = 70, .k = 139, .dtype = float16};
  check(packed(int4, 64, float32), -21, half);
  check(packed(int4, 64, float32), -28, half);
  check(packed(int4, 64, float32), 14, half);
  check(with_zeros(packed(PackedFormat::int8, 32, float16)), 8,
        {.m = 11, .n = 20, .k = 139, .dtype = float16, .a = column_major});
  check(scaled(DType::int8, {1, 64}), -26,
        {.m = 70, .n = 10, .k = 75, .dtype = float16, .activation = swiglu}, true);
  check(scaled(e4m3, {16, 32}), 20, half);
  check(packed(mxfp4), 40, {.m = 3, .n = 140, .k = 75, .activation = swiglu});
  check(packed(mxfp4), -40, gathered(grouped(half, ragged_m, {3, 0, 6}, 2), 7));
  check(across_k(packed(int4, 64, float32)), -28, half);
  check(across_k(packed(nvfp4)), 20, gathered(grouped(half, ragged_m, {3, 0, 6}, 2), 7));
  check(with_order(packed(PackedFormat::float8_e4m3fn, 64, float32)), 20, half);
  check(scaled(DType::int8, {1, 24}), 20, {.m = 70, .n = 10, .k = 75, .dtype = float16, .activation = swiglu},
        true);
  check(scaled(DType::int8, {1, 32}), -28,
        grouped({.m = 5, .n = 70, .dtype = float16}, ragged_k, {37, 0, 70}, 2));
  for (const int exponent : {-104, -117}) check(packed(int4), exponent, {.m = 5, .n = 70, .k = 139});
  for (const char* kernel :
       {"", "sm90_cooperative_64x16x256_swapped_join2x2", "sm90_cooperative_64x16x128_swapped_split2"})
    check(packed(int4), 30, {.m = 3, .n = 20, .k = 1103, .kernel = kernel});
}

void small_bad_indices(TestContext& context) {
  const auto sized = [](Case spec, std::vector<std::int64_t> sizes, DType dtype = int32) {
    spec.groups->sizes = std::move(sizes);
    spec.groups->offsets.dtype = dtype;
    return spec;
  };
  for (const Case& spec : std::vector<Case>{
           sized(with_whole_lines(experts(ragged_m)), {10, 10, -15, 24}),
           sized(experts(ragged_m, {.dtype = int8}), {5, std::int64_t{1} << 32, 5}, int64),
           sized(experts(ragged_n), {-5, 37, 9}),
           sized(experts(masked), {37, 400, 9}),
           sized(experts(ragged_k), {10, 10, -15, 24}),
           sized(experts(ragged_k, {.dtype = int8, .out_dtype = int8, .out = column_major}), {37, 9, 400}),
           gathered(experts(ragged_m, {.wild_indices = true}), 83, {int64}),
           {.m = 5,
           .n = 70,
           .k = 139,
           .b_format = with_order(packed(PackedFormat::int4)),
           .wild_indices = true},
           {.m = 5,
           .n = 70,
           .k = 139,
           .b_format = across_k(with_order(packed(PackedFormat::int4))),
           .wild_indices = true},
       }) {
    check_bad_indices(context, spec);
  }
  // The longest group outruns its scales.
  check_bad_indices(context, experts(ragged_k, by_blocks()), [](Call& call) {
    View& scale = std::get<Scaled>(call.a).scale;
    scale = reference::slice(scale, -1, 1, 1);
  });
}

void small_list(TestContext& context) {
  context.check_list({{.m = 141, .n = 72, .k = 139, .bias = Addend{}, .alpha = {0.5}, .max_sms = 2},
                      {.m = 0, .n = 72, .k = 139, .bias = Addend{}, .alpha = {2}},
                      {.m = 77, .n = 136, .k = 75, .bias = Addend{}, .alpha = {-2}}});
}

}  // namespace

void small_every_format(TestContext& context) {
  for (int row = 0; row < row_count<PackedFormat>; ++row) {
    const Format format = packed(static_cast<PackedFormat>(row), 64);
    context.check({.m = 3, .n = 40, .k = 203, .b_format = format, .max_sms = 4});
    context.check({.m = 20, .n = 70, .k = 40, .b_format = across_k(format), .max_sms = 4});
  }
}

std::vector<Test> small_format_tests() {
  return {{"small_scaled", small_scaled},
          {"small_packed", small_packed},
          {"small_packed_across_k", small_packed_across_k},
          {"small_eight_bit_packed", small_eight_bit_packed},
          {"small_sparse", small_sparse},
          {"small_grouped", small_grouped},
          {"small_gathers", small_gathers},
          {"small_gathers_along_k", small_gathers_along_k},
          {"small_compact_scales", small_compact_scales},
          {"small_named_formats", small_named_formats},
          {"small_bulk_scales", small_bulk_scales},
          {"small_low_bit_experts", small_low_bit_experts},
          {"small_dynamic_scheduler", small_dynamic_scheduler},
          {"small_extreme_weights", small_extreme_weights},
          {"small_bad_indices", small_bad_indices},
          {"small_list", small_list}};
}

}  // namespace tilemul::conformance
