// The builders of formats.hpp, and its plainer checks. The others lie with their dense counterparts.
#include "conformance/cases/formats.hpp"

#include <algorithm>
#include <numeric>

#include "conformance/harness/planning.hpp"
#include "core/format_table.hpp"

namespace tilemul::conformance {
namespace {

using reference::Side;

bool a_is_the_weight(const Case& spec) {
  return spec.a_format.sparse || spec.a_format.packed ||
         size_bytes(spec.element_dtype(Side::a)) < size_bytes(spec.element_dtype(Side::b));
}

Case with_extents(Case spec, std::int64_t batch_size, std::int64_t features, std::int64_t k) {
  if (a_is_the_weight(spec)) std::swap(batch_size, features);
  if (spec.m == 1) spec.m = batch_size;
  if (spec.n == 1) spec.n = is_gated(spec.activation) ? round_up(features, 2) : features;
  if (spec.k == 1) spec.k = k;
  return spec;
}

}  // namespace

Format scaled(DType dtype, Block block, DType scale_dtype, const Storage& storage) {
  return {.dtype = dtype, .scale = Scaling{block, scale_dtype, storage}};
}

Format packed(PackedFormat format, std::int64_t group_size, DType scale_dtype) {
  const FormatTraits traits = traits_of(format);
  return {.packed = format,
          .scale = Scaling{{1, traits.group_size != 0 ? traits.group_size : group_size},
                           traits.scale != no_dtype ? traits.scale : scale_dtype,
                           column_major},
          .row_scale = traits.has_row_scale ? std::optional(Scaling{per_row}) : std::nullopt};
}

Format with_zeros(Format format, const Storage& storage) {
  format.zeros = storage;
  return format;
}

Format with_order(Format format, const Storage& storage) {
  format.order = storage;
  return format;
}

Format times_power_of_two(Format format, int exponent) {
  (format.row_scale ? format.row_scale : format.scale).value().exponent = exponent;
  return format;
}

Format sparse(Format format) {
  format.sparse = true;
  return format;
}

Format across_k(Format format) {
  format.along_k = false;
  return format;
}

Case with_formats(Case spec, const Format& a, const Format& b) {
  spec.a_format = a;
  spec.b_format = b;
  return spec;
}

Case by_tensors(const Case& spec) {
  return with_formats(spec, scaled(e4m3, per_tensor), scaled(e4m3, per_tensor));
}
Case by_rows(const Case& spec) { return with_formats(spec, scaled(e4m3, per_row), scaled(e4m3, per_row)); }
Case by_blocks(const Case& spec) {
  return with_formats(spec, scaled(e4m3, {1, 128}), scaled(e4m3, {128, 128}));
}

Case grouped(Case spec, Form form, std::vector<std::int64_t> sizes, std::int64_t uncovered) {
  const std::int64_t total = std::reduce(sizes.begin(), sizes.end()) + uncovered;
  if (form == Form::ragged_m) spec.m = total;
  if (form == Form::ragged_n) spec.n = total;
  if (form == Form::ragged_k) spec.k = total;
  if (form == Form::masked) spec.m = (sizes.empty() ? 0 : std::ranges::max(sizes)) + uncovered;
  spec.groups = {.form = form, .sizes = std::move(sizes)};
  return spec;
}

Case compact(Case spec) {
  for (Format* format : {&spec.a_format, &spec.b_format}) {
    if (format->scale) format->scale->compact = true;
  }
  return spec;
}

Case gathered(Case spec, std::int64_t source_rows, const List& rows) {
  spec.groups.value().rows = rows;
  spec.groups->source_rows = source_rows;
  return spec;
}

Case weighted(Case spec, const List& row_weights) {
  spec.groups.value().row_weights = row_weights;
  return spec;
}

std::vector<Case> edge_shapes(std::initializer_list<int> depths) {
  std::vector<Case> cases{
      {.m = 1, .n = 1, .k = 1},
      {.m = 37, .n = 43, .k = 0, .bias = Addend{}},
      {.m = 0, .n = 43, .k = 75},
      {.m = 37, .n = 0, .k = 75},
      {.m = 9, .n = 75, .k = 171, .a_batch = {3}},
      {.m = 9, .n = 75, .k = 171, .a_batch = {2, 1}, .b_batch = {3}},
  };
  for (const int k : depths) cases.push_back({.m = 5, .n = 75, .k = k});
  for (const int n : {63, 64, 129}) cases.push_back({.m = 5, .n = n, .k = 171});
  return cases;
}

Case for_target(const TestContext& context, Case spec) {
  spec.tf32 = spec.tf32 || (spec.dtype == DType::float32 && !context.on_cpu());
  return spec;
}

void check_bad_indices(TestContext& context, const Case& spec, void (*spoil)(Call&)) {
  context.spawn([&context, spec, spoil] {
    const Trial trial(context.target(), spec, Fill::integers);
    Call call = trial.call();
    if (spoil != nullptr) spoil(call);
    const char* const subject = !spec.groups                  ? "order"
                                : spec.wild_indices           ? "rows"
                                : spec.has_form(Form::masked) ? "counts"
                                                              : "offsets";
    context.expect_caught(trial, call, subject,
                          !spec.wild_indices || (!spec.groups && spec.b_format.along_k));
    const config::Patch checking(
        {{"check_indices", true, config::Scope::cuda}, {"check_indices", true, config::Scope::xpu}});
    context.expect_refused(trial, call, subject);
  });
}

void check_each(TestContext& context, const std::vector<Case>& cases) {
  for (std::size_t turn = 0; turn < cases.size(); ++turn) {
    const Case spec = for_target(context, cases[turn]);
    context.check(context.on_cpu() || turn % 3 == 2 ? spec : with_whole_lines(spec));
  }
}

void check_batch_sizes(TestContext& context, const std::vector<Case>& cases) {
  std::vector<Case> sized;
  for (const Case& spec : cases) {
    if (context.on_cpu()) {
      for (const int batch_size : {1, 6, 141}) sized.push_back(with_extents(spec, batch_size, 171, 299));
      continue;
    }
    constexpr int batch_sizes[] = {270, 13, 141, 37, 1};
    const std::size_t turn = sized.size();
    sized.push_back(with_extents(spec, batch_sizes[turn % std::size(batch_sizes)], 299, 651));
    // With few SMs each block takes several tiles. With all of them K is likely to be split.
    if (turn % 4 != 3) sized.back().max_sms = 4;
  }
  check_each(context, sized);
}

void check_warp_kernels(TestContext& context, const std::string& prefix, std::int64_t k,
                        std::vector<Case> cases) {
  for (Case& spec : cases) {
    if (spec.m == 1) spec.m = spec.kernel.find("swapped") == std::string::npos ? 77 : 21;
    if (spec.n == 1) spec.n = 86;
    if (spec.k == 1) spec.k = k;
    spec.max_sms = 2;
    spec.kernel = prefix + spec.kernel;
    context.check_if_served(spec);
  }
}

void check_workspace(TestContext& context, const std::vector<Case>& cases) {
  for (const Case& spec : cases) {
    context.spawn([&context, spec = for_target(context, spec)] {
      const Plan plan = plan_for(context.target(), spec);
      expect_bounded_workspace(plan, spec);
      context.record(plan.kernel());
    });
  }
}

void check_far(TestContext& context, std::vector<Case> cases) {
  context.spawn([&context, cases = std::move(cases)] {
    for (const Case& spec : cases) {
      try {
        context.check_now(spec, Fill::integers);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::out_of_memory) throw;
        context.record_skip();
      }
    }
  });
}

}  // namespace tilemul::conformance
