// Seeded cases that cross formats, groups, epilogues, storage and reduction modes. A design fixes all that a
// GPU compiles in, and is then run at several sizes. TILEMUL_TEST_CASES and TILEMUL_TEST_SEED choose how many
// cases there are, and which.
#include <charconv>
#include <cstdlib>
#include <random>

#include "conformance/cases/formats.hpp"
#include "core/text.hpp"

namespace tilemul::conformance {
namespace {

using enum Activation;
using enum DType;
using reference::Side;

// The standard fixes the generator's output, so a seed gives the same cases everywhere.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : generator_(seed) {}

  std::int64_t below(std::int64_t limit) {
    return static_cast<std::int64_t>(generator_() % static_cast<std::uint64_t>(limit));
  }
  bool one_in(int odds) { return below(odds) == 0; }

  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

 private:
  std::mt19937_64 generator_;
};

DType any_float(Dice& dice) { return dice.among({bfloat16, float16, float32}); }
DType any_fp8(Dice& dice) { return dice.among({e4m3, e5m2}); }

// Most arrays lie plainly, so that most cases reach the fast paths.
Storage any_storage(Dice& dice, Storage storage = {}) {
  if (dice.one_in(3))
    storage.order = dice.among({Order::row_major, Order::column_major, Order::rows_outermost});
  if (dice.one_in(4)) storage.pitch = dice.among({Pitch::dense, Pitch::padded, Pitch::odd});
  if (dice.one_in(8)) storage.offset = dice.among({1, 2, 4});
  if (dice.one_in(12)) storage.step = dice.among({2, 3});
  if (dice.one_in(12))
    storage.reversed = dice.among({Along::rows, Along::columns, Along::batches, Along::all});
  return storage;
}

Storage any_input_storage(Dice& dice, const Storage& usual = {}) {
  Storage storage = any_storage(dice, usual);
  if (dice.one_in(20)) storage.repeated = dice.among({Along::rows, Along::columns, Along::batches});
  return storage;
}

Format any_scaled(Dice& dice, DType dtype) {
  const Block block{dice.among<std::int64_t>({whole_axis, 1, 1, 1, 128, 32, 24, 7}),
                    dice.among<std::int64_t>({whole_axis, whole_axis, 128, 128, 32, 64, 256, 96, 20})};
  const DType scale_dtype = dice.one_in(5) ? e8m0 : any_float(dice);
  return scaled(dtype, block, scale_dtype, any_input_storage(dice));
}

Format any_packed(Dice& dice) {
  using enum PackedFormat;
  const PackedFormat kind =
      dice.among({int4, int4, PackedFormat::int8, PackedFormat::float8_e4m3fn, mxfp4, nvfp4});
  const auto group_size = dice.among<std::int64_t>({32, 64, 128, 256, whole_axis});
  Format format = packed(kind, group_size, any_float(dice));
  format.scale->storage = any_input_storage(dice, column_major);
  if ((kind == int4 || kind == PackedFormat::int8) && dice.one_in(2))
    format.zeros = any_input_storage(dice, column_major);
  if (format.row_scale && dice.one_in(2)) format.row_scale->block = per_tensor;
  return format;
}

// Packed and Sparse operands never lie along a ragged axis.
bool may_be_stored(const Case& spec, Side side) {
  if (!spec.groups || spec.has_form(Form::batched)) return true;
  return !spec.has_form(Form::ragged_k) && spec.has_form(Form::ragged_n) == (side == Side::a);
}

void draw_operands(Dice& dice, Case& spec) {
  const Side side = dice.one_in(4) ? Side::a : Side::b;
  Format& weight = side == Side::a ? spec.a_format : spec.b_format;
  Format& other = side == Side::a ? spec.b_format : spec.a_format;
  spec.a = any_input_storage(dice);
  spec.b = any_input_storage(dice, column_major);
  const bool is_storable = may_be_stored(spec, side);
  if (dice.one_in(2)) {
    spec.dtype = any_float(dice);
    if (dice.one_in(5)) {
      weight.sparse = is_storable;
    } else if (dice.one_in(4)) {
      weight = any_scaled(dice, dice.one_in(2) ? int8 : any_fp8(dice));
    } else if (is_storable && !dice.one_in(3)) {
      weight = any_packed(dice);
    } else if (dice.one_in(4)) {
      spec.dtype = float64;
    }
  } else {
    spec.dtype = dice.one_in(3) ? int8 : any_fp8(dice);
    for (Format* format : {&weight, &other}) {
      format->dtype = spec.dtype == int8 ? int8 : any_fp8(dice);
      if (!dice.one_in(3)) *format = any_scaled(dice, *format->dtype);
    }
    weight.sparse = is_storable && dice.one_in(4);
    if (weight.sparse && weight.scale) weight.scale->block.columns = whole_axis;
    spec.fast_accum = dice.one_in(3);
  }
  if (!weight.packed && !weight.sparse) return;
  weight.along_k = !dice.one_in(6);
  Storage& storage = side == Side::a ? spec.a : spec.b;
  storage = {.pitch = dice.among({Pitch::aligned, Pitch::padded})};
  const bool has_two_axes = (side == Side::a ? spec.a_shape() : spec.b_shape()).size() == 2;
  if (weight.packed && has_two_axes && dice.one_in(4)) weight.order = Storage{};
}

void draw_batches(Dice& dice, Case& spec) {
  if (dice.one_in(2)) {
    using enum Form;
    spec.groups = {
        .form = dice.among({ragged_m, ragged_m, ragged_m, ragged_n, ragged_k, ragged_k, masked, batched}),
        .offsets = {dice.among({int32, int64}), any_storage(dice)}};
    if (spec.has_form(ragged_m) && dice.one_in(3))
      spec.groups->rows = {dice.among({int32, int64}), any_storage(dice)};
  } else if (dice.one_in(3)) {
    spec.a_batch = dice.among<Axes>({{}, {3}, {2, 1}, {2, 3}});
    spec.b_batch = dice.among<Axes>({{}, {1}, {3}});
  }
}

Addend any_addend(Dice& dice, const Case& spec, Extent extent) {
  const DType dtype = is_integer(spec.result_dtype()) ? dice.among({int32, int8}) : any_float(dice);
  return {extent, dtype, any_input_storage(dice)};
}

reference::Factor any_factor(Dice& dice, const Case& spec) {
  if (!dice.one_in(3)) return {};
  if (is_integer(spec.result_dtype())) return {dice.among({-1.0, 3.0})};
  const double value = dice.among({0.5, -2.0, 0.3});
  return {value, dice.one_in(2) ? std::optional(any_float(dice)) : std::nullopt};
}

void draw_epilogue(Dice& dice, Case& spec) {
  using enum Extent;
  if (spec.dtype != float64 && dice.one_in(2))
    spec.out_dtype = dice.one_in(5) ? any_fp8(dice) : any_float(dice);
  if (spec.result_dtype() == int32 && dice.one_in(3)) spec.out_dtype = int8;
  const bool is_whole = is_integer(spec.result_dtype());
  spec.out = any_storage(dice);
  if (dice.one_in(2)) {
    const Activation activation =
        dice.among({relu, gelu, gelu_tanh, silu, swiglu, swiglu, geglu, swiglu_clamped});
    spec.activation = is_whole || (is_gated(activation) && spec.has_form(Form::ragged_n)) ? relu : activation;
    if (is_gated(spec.activation) && dice.one_in(2)) spec.gate_layout = GateLayout::interleaved;
  }
  if (dice.one_in(2)) {
    spec.bias = any_addend(dice, spec,
                           spec.groups ? dice.among({row, groups}) : dice.among({row, row, column, scalar}));
  }
  if (dice.one_in(3)) {
    spec.c_is_out = !is_gated(spec.activation) && dice.one_in(2);
    if (!spec.c_is_out) spec.c = any_addend(dice, spec, dice.among({row, column, matrix, Extent::full}));
    spec.beta = dice.among({1.0, -2.0, 0.0});
  }
  spec.alpha = any_factor(dice, spec);
  spec.out_scale = any_factor(dice, spec);
  if ((spec.has_form(Form::ragged_m) || spec.has_form(Form::masked)) && !is_whole && dice.one_in(3)) {
    spec.groups->row_weights = {any_float(dice), any_input_storage(dice)};
  }
}

Case any_design(Dice& dice, const Exam& exam) {
  Case spec;
  draw_batches(dice, spec);
  draw_operands(dice, spec);
  draw_epilogue(dice, spec);
  spec.reduction =
      dice.among({Reduction::deterministic, Reduction::batch_invariant, Reduction::reduced_precision});
  spec.max_sms = dice.among({0, 0, 2, 5});
  return for_target(exam, spec);
}

// Often tiny, often at or beside a multiple of a tile, and now and then zero.
std::int64_t any_extent(Dice& dice, std::int64_t limit) {
  if (dice.one_in(4)) return dice.below(18);
  const std::int64_t extent = 1 + dice.below(limit);
  if (dice.one_in(2)) return extent;
  const std::int64_t multiple = round_up(extent, dice.among({8, 16, 64}));
  return multiple + dice.among({0, 0, -1, 1});
}

Case at_any_size(Dice& dice, Case spec) {
  const std::int64_t limit = spec.groups || spec.a_batch.size() + spec.b_batch.size() > 0 ? 140 : 280;
  spec.m = any_extent(dice, limit);
  spec.n = round_up(any_extent(dice, limit), is_gated(spec.activation) ? 2 : 1);
  spec.k = any_extent(dice, 2 * limit);
  if (!spec.groups) return spec;
  Partition groups = *spec.groups;
  groups.sizes.resize(static_cast<std::size_t>(dice.below(6)));
  for (std::int64_t& size : groups.sizes) size = dice.one_in(4) ? 0 : any_extent(dice, limit);
  groups.source_rows = 1 + dice.below(limit);
  spec = grouped(spec, groups.form, groups.sizes, dice.one_in(2) ? 0 : any_extent(dice, limit));
  spec.groups = groups;
  return spec;
}

std::uint64_t from_environment(const char* variable, std::uint64_t fallback) {
  const char* const text = std::getenv(variable);
  if (text == nullptr || *text == '\0') return fallback;
  const std::string_view digits = text;
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (error != std::errc() || end != digits.end()) {
    fail(ErrorCode::invalid_argument, variable, " is '", digits, "'; give a whole number");
  }
  return value;
}

// To spare a GPU's compiler, a design keeps the kernel of its first size wherever that can serve.
void check_design(Exam& exam, std::uint64_t seed, std::uint64_t sizes) {
  Dice dice(seed);
  const Case design = any_design(dice, exam);
  std::string kernel;
  for (std::uint64_t turn = 0; turn < sizes; ++turn) {
    const Case spec = at_any_size(dice, design);
    const Fill fill = turn % 2 == 0 ? Fill::integers : Fill::random;
    if (!exam.on_cpu() && !kernel.empty() && exam.force(Trial(exam.target(), spec, fill), kernel)) continue;
    const std::string chosen = exam.check_now(spec, fill);
    if (spec.k > 0 && reference::element_count(spec.out_shape()) > 0) kernel = chosen;
  }
}

void random_cases(Exam& exam) {
  const std::uint64_t sizes = exam.on_cpu() ? 2 : 10;
  const std::uint64_t count = from_environment("TILEMUL_TEST_CASES", exam.on_cpu() ? 1000 : 200);
  Dice seeds(from_environment("TILEMUL_TEST_SEED", 0));
  for (std::uint64_t first = 0; first < count; first += sizes) {
    exam.spawn([&exam, seed = seeds.below(std::int64_t{1} << 62), own = std::min(sizes, count - first)] {
      check_design(exam, static_cast<std::uint64_t>(seed), own);
    });
  }
}

}  // namespace

std::vector<Test> random_tests() { return {{"random_cases", random_cases}}; }

}  // namespace tilemul::conformance
