// Epilogue programs, crossed with everything else. On a GPU each crossing is a kernel to compile, so
// the programs take turns.
#include <memory>

#include "conformance/cases/programs.hpp"
#include "conformance/harness/baseline.hpp"
#include "conformance/harness/planning.hpp"

namespace tilemul::conformance {
namespace {

using enum DType;
using enum Form;
using enum GateLayout;

bool is_paired(const Program& program) {
  const EpilogueProgram& lowered = *program.epilogue.program();
  return lowered.product || lowered.results[0].pairing;
}

std::vector<Program> model_programs() {
  return {residual_and_norm(),
          rope(interleaved),
          swiglu_keeping_input(halves),
          soft_cap(),
          swiglu_backward(interleaved),
          quantized(e4m3, {1, 128}),
          column_sums(),
          row_scale(),
          swiglu_keeping_input(interleaved),
          reductions(),
          rope(halves),
          swiglu_backward(halves),
          residual_in_place()};
}

// A ragged N cannot be paired, and a float64 product is not quantised.
bool suits(const Program& program, const Case& spec) {
  return !(spec.has_form(ragged_n) && is_paired(program)) &&
         !(spec.dtype == float64 && program.name.starts_with("quantized"));
}

// Each case takes the next `count` programs. The CPU compiles nothing, and so takes more.
void cross(TestContext& context, const std::vector<Case>& cases, std::size_t count) {
  const std::vector<Program> programs = model_programs();
  std::size_t turn = 0;
  for (const Case& spec : cases) {
    for (std::size_t i = 0; i < std::min(context.on_cpu() ? 2 * count + 1 : count, programs.size()); ++i) {
      const Program& program = programs[turn++ % programs.size()];
      if (suits(program, spec)) context.check(for_target(context, with_program(spec, program)));
    }
  }
}

Case sized(Case spec, std::int64_t m = 141, std::int64_t n = 272, std::int64_t k = 139) {
  spec.m = m;
  spec.n = n;
  spec.k = k;
  return spec;
}

void programs_of_models(TestContext& context) {
  cross(context, {sized({.max_sms = 3}, 270, 560)}, model_programs().size());
  cross(context, {sized({}, 1, 560, 523), sized({}, 6, 152, 1103), sized({}, 5, 8, 3)}, 4);
  context.check(with_program(sized({}), mixed_types()));
  context.check(with_program(sized({}, 77, 151), mixed_types()));
  // Half of the columns are an odd number.
  context.check(with_program(sized({.out_dtype = float32}, 77, 150), swiglu_keeping_input(halves)));
  context.check(with_program(sized({}, 77, 75), swiglu_backward(halves)));
}

void programs_with_formats(TestContext& context) {
  const Format int4 = packed(PackedFormat::int4);
  const Case wide = sized({}, 141, 272, 299);
  cross(context,
        {sized({.dtype = float16}), sized({.dtype = float32}), sized({.dtype = float64}),
         sized({.dtype = int8}), by_tensors(wide), by_rows(wide), by_blocks(wide),
         with_formats(wide, {}, int4), with_formats(sized({}, 5, 272, 523), {}, with_zeros(int4)),
         with_formats(wide, {}, across_k(packed(PackedFormat::mxfp4))),
         with_formats(wide, {}, scaled(int8, per_row)), with_formats(wide, {}, sparse()),
         with_formats(wide, sparse(), {})},
        2);
}

void programs_with_groups(TestContext& context) {
  const Case base = sized({.max_sms = 3}, 77, 144);
  const std::vector<Case> forms{grouped(base, ragged_m, {37, 0, 141, 1, 70}, 9),
                                grouped(base, ragged_n, {40, 0, 139, 1}, 12),
                                grouped(base, ragged_k, {70, 0, 5}, 3), grouped(base, masked, {141, 0, 3}, 2),
                                grouped(base, batched, {0, 0})};
  cross(context, forms, 2);
  cross(context,
        {gathered(forms[0], 50), by_blocks(forms[0]), with_formats(forms[3], {}, packed(PackedFormat::int4))},
        1);
  for (const Case& spec : forms) {
    context.check(with_program(spec, with_argument(reductions(), 0, {.extent = Extent::groups})));
    // Blocks of several rows, or columns, take their scale from more than one group.
    context.check(with_program(spec, quantized(e4m3, {128, 128}, true)));
    if (context.on_cpu()) context.check(with_program(spec, mixed_types()));
  }
  context.check(with_program(forms[0], swiglu_quantized(halves, {1, 128})));
}

void programs_with_batches_and_strides(TestContext& context) {
  const Case batched = sized({.a_batch = {2, 1}, .b_batch = {3}}, 37, 72, 75);
  cross(context,
        {batched, sized({.a_batch = {3}}, 37, 72, 75), sized({.a_batch = {5}}, 1, 72, 75),
         sized({.out = column_major}, 144), sized({.b = row_major, .out = scattered})},
        2);
  for (const Storage& storage : {column_major, scattered, Storage{.repeated = Along::rows}}) {
    for (Program program : {residual_and_norm(), swiglu_backward(halves), rope(halves)}) {
      for (Argument& argument : program.arguments) argument.storage = storage;
      program.lines = scattered;
      context.check(with_program(sized({}, 144), program));
    }
  }
  context.check(with_program(batched, mixed_types()));
  context.check(with_program(sized({.a_batch = {3}}, 37, 72, 75), quantized(int8, {128, 1})));
  context.check(with_program(sized({.vectors = reference::Vectors::a}, 1), residual_and_norm()));
  context.check_list({with_program(sized({}), residual_and_norm()),
                      with_program(sized({}, 77), residual_and_norm()), sized({}),
                      with_program(sized({}), column_sums())});
}

void programs_that_quantize(TestContext& context) {
  const Case spec = sized({.max_sms = 3}, 270, 400);
  bool keeps_values = false;
  for (const Block block :
       {Block{1, 128}, {128, 1}, {128, 128}, {1, 32}, per_row, per_tensor, {whole_axis, 1}, {3, 50}}) {
    context.check(with_program(spec, quantized(e4m3, block, keeps_values = !keeps_values)));
    if (context.on_cpu())
      context.check(with_program(sized({}, 6, 151), quantized(int8, block, !keeps_values)));
  }
  for (const Program& program :
       {quantized(int8, {1, 128}, true, bfloat16), quantized(e5m2, {1, 32}, true, e8m0),
        quantized(e4m3, {128, 128}, false, float32, true), swiglu_quantized(halves, {1, 128}),
        swiglu_quantized(interleaved, {128, 128})}) {
    context.check(with_program(spec, program));
  }
  context.check(with_program(spec, quantized(e4m3, {1, 128}, true)), Fill::non_finite);
  context.check(with_program(by_blocks(sized({}, 13, 512, 1103)), swiglu_quantized(halves, {1, 128})));
  context.check(with_program(sized({.out = column_major}, 272), quantized(e4m3, {128, 1}, true)));
}

void programs_with_special_values(TestContext& context) {
  for (const Program& program : special_values()) {
    context.check(with_program(sized({.out_dtype = float32}, 37, 152, 27), program), Fill::integers);
    if (context.on_cpu())
      context.check(with_program(sized({.dtype = float64}, 37, 43, 27), program), Fill::integers);
  }
  context.check(with_program(sized({}), reductions()), Fill::non_finite);
}

void programs_with_empty_products(TestContext& context) {
  cross(context, {sized({}, 141, 272, 0)}, 5);
  for (const Case& spec :
       {sized({}, 0, 72), sized({}, 37, 0), sized({}, 37, 72, 0), sized({.a_batch = {0}}),
        grouped(sized({}), ragged_m, {0, 0}), grouped(sized({}), ragged_m, {}, 5),
        grouped(sized({}, 1, 0), ragged_m, {3, 2}, 1), grouped(sized({}, 0), ragged_n, {3, 2}, 1)}) {
    context.check(with_program(spec, reductions()), Fill::integers);
    context.check(with_program(spec, quantized(e4m3, per_row)), Fill::integers);
  }
}

void programs_on_candidates(TestContext& context) {
  force_candidates(
      context,
      {with_program({}, residual_in_place()), with_program({}, reductions()),
       with_program({}, swiglu_keeping_input(halves)), with_program({}, quantized(e4m3, {1, 128}, true))},
      2);
}

void programs_repeat_their_bits(TestContext& context) {
  for (const Case& format : {Case{}, by_blocks(), with_formats({}, {}, packed(PackedFormat::int4))}) {
    Case layer = with_program(sized(format, context.on_cpu() ? 77 : 270, 1112, 651), reductions(-1));
    layer.reduction = Reduction::batch_invariant;
    context.spawn([&context, layer] {
      const auto baseline = std::make_shared<const Baseline>(context, layer);
      std::vector<Case> cases{sized(layer, 1, layer.n, layer.k), sized(layer, 37, layer.n, layer.k), layer,
                              layer};
      cases[2].max_sms = 3;
      cases[3].out = column_major;
      for (const std::string& kernel : sample(baseline->candidates(), context.on_cpu() ? 8 : 3, 1))
        cases.emplace_back(layer).kernel = kernel;
      for (const Case& spec : cases) context.spawn([baseline, spec] { baseline->expect_repeated_by(spec); });
    });
  }
  check_repeats(context, {with_program({}, reductions())});
}

void programs_at_random(TestContext& context) {
  Rng rng = seeded_rng();
  for (std::int64_t count = cases_to_draw(context.on_cpu() ? 150 : 24); count > 0; --count) {
    Case spec{.m = rng.among({1, 6, 37, 141}),
              .n = rng.among({6, 86, 144, 272}),
              .k = rng.among({0, 27, 139, 523})};
    spec.max_sms = rng.among({0, 3});
    spec.out = rng.among({row_major, row_major, row_major, column_major, scattered});
    spec = rng.among({spec, spec, spec, by_rows(spec), with_formats(spec, {}, packed(PackedFormat::int4))});
    if (rng.one_in(3) && spec.a_format.scale == std::nullopt && !spec.b_format.packed) {
      spec = grouped(spec, rng.among({ragged_m, ragged_n, ragged_k, masked}), {26, 0, 70, 2}, 4);
    } else if (rng.one_in(5)) {
      spec.a_batch = {2};
    }
    context.check(with_program(spec, any_program(rng, !spec.has_form(ragged_n), true)));
  }
}

void programs_with_bad_indices(TestContext& context) {
  context.spawn([&context] {
    const Trial trial(context.target(), with_program(sized({.wild_indices = true}), rope(interleaved)),
                      Fill::integers);
    context.expect_caught(trial, trial.call(), "argument 2", false);
  });
}

}  // namespace

std::vector<Test> program_tests() {
  return {{"programs_of_models", programs_of_models},
          {"programs_with_formats", programs_with_formats},
          {"programs_with_groups", programs_with_groups},
          {"programs_with_batches_and_strides", programs_with_batches_and_strides},
          {"programs_that_quantize", programs_that_quantize},
          {"programs_with_special_values", programs_with_special_values},
          {"programs_with_empty_products", programs_with_empty_products},
          {"programs_on_candidates", programs_on_candidates},
          {"programs_repeat_their_bits", programs_repeat_their_bits},
          {"programs_at_random", programs_at_random},
          {"programs_with_bad_indices", programs_with_bad_indices}};
}

}  // namespace tilemul::conformance
