// Every form of grouped multiply, for every kind of operand.
#include "conformance/cases/formats.hpp"
#include "conformance/harness/baseline.hpp"

namespace tilemul::conformance {
namespace {

using enum Activation;
using enum DType;
using enum Form;
using Sizes = std::vector<std::int64_t>;

// Groups that are empty, of one row, within a tile and across several, at odd offsets, and then a tail.
Case experts(Form form, Case spec = {}) {
  if (spec.m == 1) spec.m = 77;
  if (spec.n == 1) spec.n = 150;
  if (spec.k == 1) spec.k = 171;
  if (spec.max_sms == 0) spec.max_sms = 4;
  return grouped(spec, form, {0, 37, 1, 0, form == masked ? 139 : 270, 9}, 11);
}

void grouped_forms(TestContext& context) {
  std::vector<Case> cases;
  for (const Form form : {ragged_m, ragged_n, ragged_k, masked, batched}) {
    for (const DType dtype : all_dtypes(context)) {
      if (context.on_cpu() || dtype == bfloat16 || form == ragged_m ||
          (form == ragged_k && dtype != float16)) {
        cases.push_back(experts(form, {.dtype = dtype}));
      }
    }
  }
  check_each(context, cases);
}

void grouped_layouts(TestContext& context) {
  std::vector<Case> cases;
  for (const Form form : {ragged_m, ragged_n, ragged_k}) {
    cases.push_back(experts(form, {.a = column_major, .b = row_major}));
    cases.push_back(experts(form, {.b = row_major, .out = column_major}));
    cases.push_back(experts(form, {.a = column_major, .out = off_by_one}));
    cases.push_back(experts(form, {.a = off_by_one, .b = scattered}));
  }
  cases.push_back(experts(ragged_k, {.dtype = float32, .a = column_major, .b = row_major}));
  cases.push_back(experts(ragged_m, {.b = {.order = Order::column_major, .repeated = Along::batches}}));
  cases.push_back(experts(masked, {.a = column_major, .b = row_major, .out = column_major}));
  cases.push_back(experts(masked, {.a = {.order = Order::rows_outermost}, .out = scattered}));
  for (const List& offsets : {List{int64}, List{int32, off_by_one}, List{int64, scattered}}) {
    for (const Form form : {ragged_m, masked}) cases.emplace_back(experts(form)).groups->offsets = offsets;
  }
  check_each(context, cases);
}

// All the sizes of a form share one kernel on a GPU, or a few.
void grouped_sizes(TestContext& context) {
  Sizes many;
  for (int group = 0; group < 4099; ++group) many.push_back(group * group % 7 % 4);
  const std::vector<Sizes> patterns{
      {}, {0}, {0, 0, 0, 0}, {141}, {8, 8, 0, 16}, {128, 64, 0}, {1, 1, 1, 1, 1}, {127, 129, 2}};
  for (const Form form : {ragged_m, ragged_n, ragged_k, masked}) {
    const Case spec{.m = 40, .n = 40, .k = 75, .bias = per_group};
    for (const Sizes& sizes : patterns) {
      for (const int uncovered : {0, 139}) context.check(grouped(spec, form, sizes, uncovered));
    }
    context.check(grouped({.m = 3, .n = 8, .k = 5, .bias = per_group}, form, many, 2), Fill::integers);
  }
  for (const Form form : {ragged_m, masked}) {
    context.check(grouped({.n = 40, .k = 0, .bias = per_group}, form, {5, 0, 9}, 3));
    context.check(grouped({.n = 0, .k = 75}, form, {5, 0, 9}, 3));
  }
  context.check(grouped({.n = 256, .k = 0}, ragged_m, {0, 0, 0, 0}, 224));
  context.check(grouped({.m = 40, .k = 0, .bias = per_group}, ragged_n, {5, 0, 9}, 3));
  context.check(grouped(by_blocks({.m = 40, .n = 40}), ragged_k, {0, 0, 0}));
  context.check(grouped(by_blocks({.m = 40, .n = 40}), ragged_k, Sizes(128, 9)));
  if (!context.on_cpu())
    context.check(grouped({.n = 1040, .k = 136}, ragged_m, {700, 3, 0, 1301, 256, 77}, 300));
}

void grouped_epilogues(TestContext& context) {
  constexpr GateLayout interleaved = GateLayout::interleaved;
  std::vector<Case> cases;
  for (const Form form : {ragged_m, ragged_n, ragged_k, masked}) {
    cases.push_back(experts(
        form, {.bias = Addend{}, .c = full, .alpha = {0.5, float32}, .beta = -2, .activation = gelu}));
    // The weight gradient accumulates like this, and an empty group's must stay as it was.
    cases.push_back(experts(form, {.out_dtype = float32, .c_is_out = true}));
    if (form != ragged_n) cases.push_back(experts(form, {.bias = per_group, .activation = swiglu}));
  }
  cases.push_back(experts(batched, {.bias = per_group, .activation = relu}));
  cases.push_back(experts(ragged_m, {.bias = Addend{Extent::groups, float32, scattered},
                                     .activation = swiglu_clamped,
                                     .gate_layout = interleaved}));
  cases.push_back(
      experts(ragged_m, {.out_dtype = e4m3, .c = Addend{Extent::row, bfloat16}, .out_scale = {2, float32}}));
  cases.push_back(
      experts(ragged_m, {.dtype = int8, .out_dtype = int8, .bias = Addend{Extent::groups, int32}}));
  cases.push_back(weighted(experts(ragged_m, {.bias = per_group, .activation = swiglu, .out_scale = {0.5}})));
  cases.push_back(weighted(experts(ragged_m, {.out = column_major}), {float16, scattered}));
  cases.push_back(weighted(experts(masked, {.out_dtype = float32}), {bfloat16, off_by_one}));
  check_each(context, cases);
}

void grouped_scales(TestContext& context) {
  std::vector<Case> cases;
  for (const Form form : {ragged_m, ragged_n, ragged_k, masked}) {
    cases.push_back(experts(form, by_rows()));
    cases.push_back(experts(form, by_blocks({.out_dtype = float32})));
  }
  for (const Form form : {ragged_m, ragged_k}) {
    cases.push_back(experts(
        form,
        {.a_format = scaled(e5m2, per_tensor), .b_format = scaled(e4m3, per_tensor), .fast_accum = true}));
    cases.push_back(experts(form, {.a_format = scaled(int8, {1, 64}, bfloat16, column_major),
                                   .b_format = scaled(int8, per_row)}));
    cases.push_back(experts(
        form, {.a_format = scaled(e4m3, {1, 32}, e8m0), .b_format = scaled(e4m3, {1, 32}, e8m0, scattered)}));
    cases.push_back(experts(form, {.a_format = scaled(e4m3, {48, 100}), .b_format = {e4m3}}));
    cases.push_back(experts(form, by_blocks({.a = column_major, .b = row_major})));
  }
  // Blocks of rows count from the start of the array, and so straddle groups.
  cases.push_back(
      experts(ragged_m, {.a_format = scaled(e4m3, {128, 128}), .b_format = scaled(e4m3, {1, 128})}));
  cases.push_back(
      experts(ragged_n, {.a_format = scaled(e4m3, {128, 128}), .b_format = scaled(e4m3, {1, 128})}));
  cases.push_back(experts(ragged_k, {.dtype = e4m3}));
  for (const Case& spec : {by_blocks(), by_blocks({.a = column_major, .b = row_major}), by_rows(),
                           Case{.b_format = scaled(int8, {1, 32})}}) {
    cases.push_back(compact(experts(ragged_k, spec)));
  }
  cases.push_back(
      weighted(experts(ragged_m, by_blocks({.n = 300, .bias = per_group, .activation = swiglu}))));
  cases.emplace_back(experts(ragged_m, by_rows())).b_format.scale->shared = true;
  check_each(context, cases);
}

void grouped_weights(TestContext& context) {
  const Format int4 = with_zeros(packed(PackedFormat::int4, 64));
  std::vector<Case> cases;
  for (const Format& format : {int4, packed(PackedFormat::nvfp4), scaled(e4m3, {128, 128}), sparse()}) {
    cases.push_back(experts(ragged_m, {.b_format = format}));
  }
  for (const Format& format : {int4, sparse()}) {
    cases.push_back(experts(masked, {.b_format = format}));
    cases.push_back(experts(ragged_n, {.a_format = format}));
    cases.push_back(experts(ragged_m, {.b_format = across_k(format)}));
  }
  cases.push_back(weighted(experts(ragged_m, {.b_format = packed(PackedFormat::mxfp4),
                                              .bias = per_group,
                                              .activation = swiglu_clamped,
                                              .gate_layout = GateLayout::interleaved})));
  cases.push_back(experts(ragged_m, {.dtype = float32, .b_format = int4}));
  cases.push_back(
      experts(ragged_m, {.a_format = scaled(e4m3, per_row), .b_format = sparse(scaled(e4m3, per_row))}));
  // The quantised operand is the ragged one.
  cases.push_back(experts(ragged_m, {.a_format = scaled(e4m3, {1, 128})}));
  cases.push_back(experts(ragged_k, {.b_format = scaled(int8, {1, 128})}));
  check_each(context, cases);
}

void grouped_gathers(TestContext& context) {
  std::vector<Case> cases;
  for (const Case& spec : std::vector<Case>{
           {},
           {.k = 192, .bias = per_group, .activation = swiglu},
           {.a = off_by_one},
           {.a = column_major},
           {.dtype = float32},
           by_rows(),
           by_blocks(),
           by_blocks({.a = scattered}),
           {.a_format = scaled(e4m3, {16, 64}, bfloat16, column_major), .b_format = {e4m3}},
           {.b_format = packed(PackedFormat::mxfp4)},
           {.b_format = sparse()},
       }) {
    cases.push_back(gathered(experts(ragged_m, spec), 83));
  }
  cases.push_back(weighted(gathered(experts(ragged_m, {.c = full}), 1031, {int64, scattered})));
  cases.push_back(gathered(experts(ragged_m), 1, {int32, off_by_one}));
  for (const Case& spec : std::vector<Case>{{},
                                            {.a = column_major, .b = row_major, .c = full},
                                            {.m = 1100, .n = 520, .a = column_major, .b = row_major},
                                            {.m = 2, .b = scattered},
                                            {.dtype = float64},
                                            {.dtype = float64, .b = row_major},
                                            {.a_format = scaled(int8, {1, 32}), .b = row_major},
                                            {.b = row_major, .activation = swiglu}}) {
    cases.push_back(gathered(experts(ragged_k, spec), 83));
  }
  cases.push_back(gathered(experts(ragged_k, {.b = row_major}), 1, {int64, off_by_one}));
  cases.push_back(gathered(grouped({.n = 40, .k = 75}, ragged_m, {0, 0}), 5));
  check_each(context, cases);
}

// A NaN or an infinity in one group must not reach its neighbours.
void grouped_non_finite_values(TestContext& context) {
  for (const Form form : {ragged_m, ragged_n, ragged_k, masked}) {
    context.check(with_whole_lines(experts(form)), Fill::non_finite);
  }
  context.check(with_whole_lines(experts(ragged_k, {.a = column_major, .b = row_major})), Fill::non_finite);
}

void grouped_far_offsets(TestContext& context) {
  const Storage far{.far = true};
  const Storage far_columns{.order = Order::column_major, .far = true};
  const Sizes sizes{9, 0, 13, 1, 5, 14, 7};
  check_far(context,
            {grouped({.n = 40, .k = 27, .a = far, .b = far_columns, .out = far}, ragged_m, sizes, 3),
             gathered(grouped({.n = 40, .k = 27, .a = far}, ragged_m, sizes), 23),
             grouped({.m = 37, .n = 40, .a = far_columns, .b = far, .out = far}, ragged_k, sizes, 3)});
}

void grouped_bounded_workspace(TestContext& context) {
  // The first two have more than 2^31 elements in a, and in out.
  check_workspace(context, {grouped(by_blocks({.m = 7168, .n = 768}), ragged_k, Sizes(128, 4096)),
                            gathered(grouped({.n = 7168, .k = 2048}, ragged_m, Sizes(256, 1750)), 56000),
                            grouped({.n = 4096, .k = 7168, .b_format = across_k(packed(PackedFormat::int4))},
                                    ragged_m, Sizes(256, 1))});
}

void grouped_reproducibility(TestContext& context) {
  std::vector<Case> cases{experts(ragged_m, {.bias = per_group, .activation = swiglu}),
                          experts(ragged_n),
                          experts(ragged_k),
                          experts(masked, by_rows()),
                          experts(ragged_m, by_blocks()),
                          experts(ragged_m, {.b_format = packed(PackedFormat::int4)})};
  if (context.on_cpu())
    cases.insert(cases.end(), {experts(ragged_m, {.b_format = sparse()}), experts(ragged_k, by_blocks())});
  for (Case spec : cases) {
    spec.out_dtype = float32;
    spec.reduction = Reduction::batch_invariant;
    spec.groups->sizes = {3, 0, 139};
    if (!spec.has_form(ragged_k)) spec.k = 1103;
    context.spawn([&context, spec] { Baseline(context, spec).expect_groups_repeat(); });
  }
  check_repeats(context, {experts(ragged_m), grouped({}, ragged_k, {3001, 0, 1290})});
}

void grouped_candidates(TestContext& context) {
  force_candidates(context, {experts(ragged_m)}, 3);
  force_candidates(context,
                   {experts(ragged_k, {.a = column_major, .b = row_major}), experts(ragged_m, by_blocks()),
                    gathered(experts(ragged_m), 83), experts(masked), experts(ragged_k, by_blocks()),
                    gathered(experts(ragged_k, {.a = column_major, .b = row_major}), 83)},
                   1);
}

void grouped_bad_indices(TestContext& context) {
  const auto check = [&](const Case& spec, void (*spoil)(Call&) = nullptr) {
    check_bad_indices(context, with_whole_lines(spec), spoil);
  };
  constexpr std::int64_t huge = std::int64_t{1} << 40;
  for (Case spec : {experts(ragged_m), experts(ragged_n), experts(ragged_k), experts(masked),
                    experts(ragged_m, by_blocks({.out_dtype = float32}))}) {
    for (const Sizes& sizes :
         std::vector<Sizes>{{139, -100, 9}, {-5, 37, 9}, {37, 9, 400}, {huge, -2 * huge, huge}}) {
      spec.groups->sizes = sizes;
      check(spec);
    }
  }
  Case wide = experts(ragged_m);
  wide.groups = {.sizes = {5, std::int64_t{1} << 32, 5}, .offsets = {int64}};
  check(wide);
  check(gathered(experts(ragged_m, {.wild_indices = true}), 83));
  check(gathered(experts(ragged_m, by_blocks({.wild_indices = true})), 83, {int64}));
  // The longest group outruns its scales.
  check(experts(ragged_k, by_blocks({.out_dtype = float32})), [](Call& call) {
    View& scale = std::get<Scaled>(call.a).scale;
    scale = reference::slice(scale, -1, 1, 2);
  });
}

}  // namespace

std::vector<Test> grouped_tests() {
  return {{"grouped_forms", grouped_forms},
          {"grouped_layouts", grouped_layouts},
          {"grouped_sizes", grouped_sizes},
          {"grouped_epilogues", grouped_epilogues},
          {"grouped_scales", grouped_scales},
          {"grouped_weights", grouped_weights},
          {"grouped_gathers", grouped_gathers},
          {"grouped_non_finite_values", grouped_non_finite_values},
          {"grouped_far_offsets", grouped_far_offsets},
          {"grouped_bounded_workspace", grouped_bounded_workspace},
          {"grouped_reproducibility", grouped_reproducibility},
          {"grouped_candidates", grouped_candidates},
          {"grouped_bad_indices", grouped_bad_indices}};
}

}  // namespace tilemul::conformance
