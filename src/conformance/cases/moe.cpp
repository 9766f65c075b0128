// moe(), mlp() and their backward passes. The small tier shares its few kernels between its cases.
#include "conformance/cases/formats.hpp"
#include "conformance/harness/moe_trial.hpp"
#include "core/text.hpp"

namespace tilemul::conformance {
namespace {

using enum DType;
using enum Activation;

constexpr int of_inputs = of_x | of_weights;

void check_all(TestContext& context, const std::vector<MoeCase>& cases) {
  for (const MoeCase& spec : cases)
    context.spawn([&context, spec] { context.record("moe", MoeTrial(context.target(), spec).check()); });
}

// Hopper copies the tokens of wide experts that have many rows.
MoeCase copying_case(bool is_quantized) {
  MoeCase spec{.name = "copied tokens", .tokens = 130, .experts = 2, .columns = 24, .width = 2048};
  if (!is_quantized) return spec;
  spec.name = "copied tokens in FP8";
  spec.columns = 139;
  spec.width = 512;
  spec.format = scaled(e4m3, {128, 128});
  spec.quantize_input = true;
  return spec;
}

void small_moe_forward(TestContext& context) {
  check_all(
      context,
      {{.name = "plain"},
       {.name = "one token", .tokens = 1},
       {.name = "a warp of choices", .tokens = 8, .top_k = 4, .experts = 4},
       {.name = "a warp of choices and one", .tokens = 11},
       {.name = "a warp for one expert", .tokens = 8, .top_k = 4, .ids = Ids::last_expert},
       {.name = "few choices, all skipped", .tokens = 2, .ids = Ids::skipped},
       {.name = "few choices of most experts", .tokens = 3, .experts = max_experts, .columns = 8, .width = 8},
       {.name = "no tokens", .tokens = 0},
       {.name = "no choices", .top_k = 0},
       {.name = "all skipped", .ids = Ids::skipped},
       {.name = "one expert takes all", .tokens = 150, .ids = Ids::last_expert},
       {.name = "one expert", .experts = 1},
       {.name = "more choices than a batch", .tokens = 5, .top_k = 11, .id_dtype = int64},
       {.name = "blocks that count for themselves", .tokens = 400, .columns = 8, .width = 8},
       {.name = "histograms", .tokens = 2800, .columns = 8, .width = 8, .max_sms = 3},
       {.name = "most experts", .tokens = 50, .experts = max_experts, .columns = 8, .width = 8},
       {.name = "int4", .columns = 96, .width = 64, .format = packed(PackedFormat::int4, 32)},
       {.name = "FP8",
        .columns = 144,
        .width = 256,
        .format = scaled(e4m3, {128, 128}),
        .quantize_input = true,
        .max_sms = 1}});
}

void small_moe_backward(TestContext& context) {
  check_all(context, {{.name = "all gradients", .has_biases = true, .wanted = of_all},
                      {.name = "gathered in the loads", .wanted = of_inputs},
                      {.name = "sorted copies",
                       .tokens = 5,
                       .columns = 16,
                       .width = 1024,
                       .has_biases = true,
                       .wanted = of_all},
                      {.name = "all skipped", .ids = Ids::skipped, .has_biases = true, .wanted = of_all},
                      {.name = "no tokens", .tokens = 0, .has_biases = true, .wanted = of_all},
                      {.name = "awkward",
                       .columns = 27,
                       .width = 13,
                       .dtype = float16,
                       .id_dtype = int64,
                       .other_dtype = bfloat16,
                       .is_transposed = true,
                       .storage = scattered,
                       .activation = swiglu_clamped,
                       .gate_layout = GateLayout::interleaved,
                       .has_biases = true,
                       .wanted = of_all}});
}

void check_mlps(TestContext& context, std::vector<MoeCase> cases) {
  for (MoeCase& spec : cases) spec = as_mlp(spec);
  check_all(context, cases);
}

// Each epilogue program takes an OpenCL driver seconds to compile, so these cases share two.
void small_moe_in_opencl(TestContext& context) {
  const MoeCase trained{
      .name = "all gradients", .tokens = 110, .columns = 136, .has_biases = true, .wanted = of_all};
  std::vector<MoeCase> cases(4, trained);
  cases[1].name = "FP8";
  cases[1].fp8_training = true;
  cases[2].name = "FP8, rounded first";
  cases[2].fp8_training = cases[2].rounds_first = true;
  cases[2].storage = scattered;
  cases[3].name = "no tokens";
  cases[3].tokens = 0;
  cases.push_back({.name = "one token", .tokens = 1});
  cases.push_back({.name = "all skipped", .ids = Ids::skipped, .id_dtype = int64});
  check_all(context, cases);
}

// The call fails at once, or else it poisons the one token and the next call fails.
void small_moe_bad_ids(TestContext& context) {
  const MoeCase spec{.name = "bad ids", .id_dtype = int64};
  const MoeTrial trial(context.target(), spec);
  const DeviceArray out = trial.make_out(spec.tokens);
  const auto run_good = [&] { trial.run(out.view(), 0); };
  constexpr std::int64_t token = 20;
  for (const double bad : {-2.0, 5.0, 0x1p32}) {
    std::vector<double> values = trial.reference().ids;
    values[token * spec.top_k + 1] = bad;
    const Axes shape{spec.tokens, spec.top_k};
    const DeviceArray ids(context.target().device, {{int64, shape, values}, shape, {}}, {}, Access::read);
    const auto run_bad = [&] { trial.run(out.view(), 0, ids.view()); };
    const auto alone = own_device();
    std::string error = error_of([&] {
      const config::Patch checked("check_indices", true);
      run_bad();
    });
    if (!error.starts_with("ids[20, 1] is ")) throw Violation(concat("a bad id, checked, gave: ", error));
    if (!context.on_cpu()) run_bad();
    if (context.target().device.kind == DeviceKind::cuda) {
      static_cast<void>(out.read());
      error = error_of(run_good);
      if (error.find("ids[20]") == std::string::npos)
        throw Violation(concat("the call after a bad id gave: ", error));
    }
    if (!context.on_cpu()) {
      MoeReference::Result expected = trial.reference().forward().out;
      std::fill_n(expected.begin() + token * spec.columns, spec.columns, Noisy{std::nan("")});
      trial.judge("out", out, expected);
    }
    context.record("moe");
  }
}

void check_invariance(TestContext& context, MoeCase spec) {
  spec.reduction = Reduction::batch_invariant;
  context.spawn([&context, spec] {
    const MoeTrial trial(context.target(), spec);
    const auto rows_from = [&](std::int64_t first, std::int64_t tokens) {
      const DeviceArray out = trial.make_out(tokens);
      const auto shared = share_device();
      trial.run(out.view(), first);
      return reference::values_of(out.read().elements.view());
    };
    const std::vector<double> all = rows_from(0, spec.tokens);
    for (const auto& [first, tokens] : {std::pair(3, 1), {11, 9}}) {
      const std::vector<double> some = rows_from(first, tokens);
      if (!std::equal(some.begin(), some.end(), all.begin() + first * spec.columns))
        throw Violation(concat(spec.name, ": ", tokens, " tokens alone have other bits than among all"));
    }
    context.record("moe");
  });
}

void small_moe_invariance(TestContext& context) {
  check_invariance(context, {.name = "plain", .tokens = 150});
  // On two SMs, the sort's kernel quantises a few tokens but not all of them.
  check_invariance(context, {.name = "FP8",
                             .columns = 139,
                             .width = 128,
                             .format = scaled(e4m3, {128, 128}),
                             .quantize_input = true,
                             .max_sms = 2});
}

void moe_invariance(TestContext& context) {
  const MoeCase large{.name = "long K", .tokens = 300, .columns = 1024, .width = 384};
  check_invariance(context, large);
  MoeCase quantized = large;
  quantized.format = scaled(e4m3, {128, 128});
  quantized.quantize_input = true;
  check_invariance(context, quantized);
  check_invariance(context, copying_case(true));
  quantized.format = packed(PackedFormat::mxfp4);
  if (context.on_cpu()) check_invariance(context, quantized);
}

// With so many rows to an expert, Hopper rounds the weights to FP8. The last unit of a row is not whole.
MoeCase requantizing_case(const char* name, const Format& format) {
  return {.name = name,
          .tokens = 683,
          .experts = 2,
          .columns = 88,
          .width = 40,
          .format = format,
          .quantize_input = true};
}

void small_moe_copies(TestContext& context) {
  check_all(context, {copying_case(false), copying_case(true)});
  if (context.target().device.kind != DeviceKind::cuda) return;
  check_all(context, {requantizing_case("int4 with zeros", with_zeros(packed(PackedFormat::int4, 32))),
                      requantizing_case("nvfp4", packed(PackedFormat::nvfp4))});
}

void small_mlp(TestContext& context) {
  check_mlps(context, {{.name = "plain"},
                       {.name = "all gradients", .has_biases = true, .wanted = of_all},
                       {.name = "no tokens", .tokens = 0, .has_biases = true, .wanted = of_all}});
}

void add_activations_and_gradients(const TestContext& context, std::vector<MoeCase>& cases) {
  for (const Activation activation : {none, relu, gelu, gelu_tanh, silu, swiglu, geglu, swiglu_clamped}) {
    cases.push_back({.name = std::string(name(activation)),
                     .dtype = context.on_cpu() ? float32 : float16,
                     .activation = activation,
                     .has_biases = true,
                     .wanted = of_all});
  }
  for (int wanted = 1; wanted < of_all; wanted *= 2)
    cases.push_back({.name = concat("gradient ", wanted), .has_biases = true, .wanted = wanted});
}

void moe_options(TestContext& context) {
  std::vector<MoeCase> cases{
      {.name = "chunks", .tokens = 66000, .top_k = 8, .columns = 2, .width = 1, .id_dtype = int64},
      {.name = "no width", .width = 0, .has_biases = true, .wanted = of_all},
      {.name = "linear experts", .activation = none, .wanted = of_x},
      {.name = "no columns", .columns = 0},
      {.name = "one row",
       .tokens = 1,
       .top_k = 1,
       .ids = Ids::last_expert,
       .has_biases = true,
       .wanted = of_all},
      {.name = "many experts",
       .tokens = 1500,
       .top_k = 6,
       .experts = 1030,
       .columns = 16,
       .width = 8,
       .wanted = of_inputs | of_down},
      {.name = "several tiles",
       .tokens = 300,
       .columns = 264,
       .width = 136,
       .has_biases = true,
       .wanted = of_all}};
  add_activations_and_gradients(context, cases);
  check_all(context, cases);
}

std::vector<MoeCase> format_cases(const TestContext& context) {
  std::vector<MoeCase> cases;
  const auto add = [&cases](const char* name, const Format& format, bool quantizes, int wanted = of_inputs) {
    cases.push_back({.name = name,
                     .columns = 160,
                     .width = 192,
                     .format = format,
                     .has_biases = cases.size() % 2 == 0,
                     .quantize_input = quantizes,
                     .wanted = wanted});
  };
  add("int4 with zeros", with_zeros(packed(PackedFormat::int4, 32)), false);
  add("int8", packed(PackedFormat::int8), false, 0);
  add("mxfp4", packed(PackedFormat::mxfp4), false);
  add("nvfp4", packed(PackedFormat::nvfp4), false, 0);
  add("2:4", sparse(), false);
  add("FP8 weights", scaled(e4m3, {128, 128}), false, 0);
  add("FP8 by blocks", scaled(e4m3, {128, 128}), true);
  add("FP8 by rows", scaled(e4m3, per_row), true, 0);
  add("2:4 in FP8", sparse(scaled(e4m3, per_row)), true, 0);
  add("int8 by rows", scaled(int8, per_row), true, 0);
  cases.push_back(cases.back());
  cases.back().tokens = 2;
  cases.back().storage = scattered;
  if (!context.on_cpu()) return cases;
  add("int4 by int8", with_zeros(packed(PackedFormat::int4, 64)), true);
  add("mxfp4 by int8", packed(PackedFormat::mxfp4), true, 0);
  cases.push_back(cases.back());
  cases.back().tokens = 2;
  return cases;
}

void moe_formats(TestContext& context) { check_all(context, format_cases(context)); }
void mlp_formats(TestContext& context) { check_mlps(context, format_cases(context)); }

void mlp_options(TestContext& context) {
  std::vector<MoeCase> cases{{.name = "no width", .width = 0, .has_biases = true, .wanted = of_all},
                             {.name = "no columns", .columns = 0, .has_biases = true, .wanted = of_all},
                             {.name = "one token", .tokens = 1, .has_biases = true, .wanted = of_all},
                             {.name = "several tiles",
                              .tokens = 300,
                              .columns = 264,
                              .width = 136,
                              .wanted = of_x | of_gate_up | of_down},
                             {.name = "awkward",
                              .columns = 27,
                              .width = 13,
                              .dtype = float16,
                              .other_dtype = bfloat16,
                              .is_transposed = true,
                              .storage = scattered,
                              .gate_layout = GateLayout::interleaved,
                              .has_biases = true,
                              .wanted = of_all}};
  add_activations_and_gradients(context, cases);
  check_mlps(context, cases);
  MoeCase large = as_mlp({.name = "long K", .tokens = 300, .columns = 1024, .width = 384});
  check_invariance(context, large);
  large.format = scaled(e4m3, {128, 128});
  large.quantize_input = true;
  check_invariance(context, large);
  large.format = packed(PackedFormat::int4, 128);
  if (context.on_cpu()) check_invariance(context, large);
}

}  // namespace

std::vector<Test> small_moe_tests() {
  return {{"small_moe_forward", small_moe_forward},
          {"small_moe_backward", small_moe_backward},
          {"small_moe_copies", small_moe_copies},
          {"small_moe_invariance", small_moe_invariance},
          {"small_moe_bad_ids", small_moe_bad_ids},
          {"small_moe_in_fp8", small_moe_in_fp8},
          {"small_route", small_route},
          {"small_mlp", small_mlp}};
}

std::vector<Test> opencl_moe_tests() {
  return {{"small_moe_in_opencl", small_moe_in_opencl},
          {"small_moe_bad_ids", small_moe_bad_ids},
          {"small_route", small_route}};
}

std::vector<Test> moe_tests() {
  return {{"moe_options", moe_options}, {"moe_formats", moe_formats}, {"moe_invariance", moe_invariance},
          {"moe_in_fp8", moe_in_fp8},   {"mlp_options", mlp_options}, {"mlp_formats", mlp_formats}};
}

}  // namespace tilemul::conformance
