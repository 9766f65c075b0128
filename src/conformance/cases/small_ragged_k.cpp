// Along a ragged K: compact scales, and rows that are gathered.
#include "conformance/cases/formats.hpp"

namespace tilemul::conformance {
namespace {

using enum DType;

// Groups that are empty, of one row, of whole blocks and of several steps, and then a tail.
Case groups_of(Case spec) {
  if (spec.m == 1) spec.m = 72;
  if (spec.n == 1) spec.n = 136;
  spec.max_sms = 2;
  return grouped(spec, Form::ragged_k, {0, 139, 1, 0, 128, 300, 21}, 11);
}

// As a weight's gradient has them.
Case gathering(Case spec, const List& rows = {}) {
  spec.a = column_major;
  spec.b = row_major;
  return gathered(groups_of(spec), 83, rows);
}

}  // namespace

void small_compact_scales(TestContext& context) {
  const Format lines = scaled(e4m3, {1, 128}, float32, column_major);
  for (const Case& spec : std::vector<Case>{
           with_formats({}, lines, scaled(e4m3, {128, 128})),
           with_formats({.kernel = "sm90_cooperative_64x32x256"}, lines, lines),
           with_formats({.kernel = "sm80_32x32x128_stages3"}, scaled(e4m3, {1, 32}), lines),
           with_formats({.m = 5}, scaled(e4m3, per_row), scaled(e4m3, {16, 24})),
       }) {
    context.check(for_target(context, compact(groups_of(spec))));
  }
}

void small_gathers_along_k(TestContext& context) {
  for (const Case& spec : std::vector<Case>{
           gathering({.out = column_major}),
           gathering({.n = 200, .kernel = "sm90_cooperative_128x192x64_cluster1x2_stages3"},
                     {int64, scattered}),
           gathering({.m = 200, .kernel = "sm90_pingpong_128x192x64_cluster2x1_swapped"}),
           gathering({.kernel = "sm90_pingpong_64x16x128_stages2_swapped"}),
           gathering({.dtype = float16, .kernel = "sm80_32x32x64_stages3"}, {int64}),
           // These are copied first.
           gathering({.m = 5, .n = 13, .dtype = float32}),
           gathering({.m = 5,
           .n = 16,
           .dtype = float16,
           .a_format = scaled(int8, {1, 32}),
           .activation = Activation::swiglu}),
       }) {
    context.check(for_target(context, spec));
  }
  for (Case spec : std::vector<Case>{
           gathering({.out = column_major, .wild_indices = true}),
           gathering({.dtype = float16, .wild_indices = true, .kernel = "sm80_32x32x64_stages3"}, {int64}),
           gathering({.m = 5, .n = 13, .dtype = float32, .wild_indices = true}),
       }) {
    if (context.target().device.kind != DeviceKind::cuda) spec.kernel.clear();
    check_bad_indices(context, for_target(context, spec));
  }
}

}  // namespace tilemul::conformance
