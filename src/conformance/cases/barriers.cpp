// Each way in which a GPU kernel's threads hand shared memory to each other, on the least work in which rings
// wrap round and a block takes a second tile. Even the small tier is too much for a race checker.
#include "conformance/cases/formats.hpp"

namespace tilemul::conformance {
namespace {

using enum Activation;
using enum DType;

// Rings of two stages, or of three in the portable family, get one step more than they hold.
void check_all(Exam& exam, std::vector<Case> cases) {
  for (Case& spec : cases) {
    if (spec.max_sms == 0) spec.max_sms = 1;
    exam.check(spec, Fill::integers);
  }
}

Case int4_weights(Case spec) {
  spec.b_format = with_zeros(packed(PackedFormat::int4, 64));
  return spec;
}

Case two_experts(const Case& spec) { return gathered(grouped(spec, Form::ragged_m, {9, 3}), 10); }

void barriers_of_rings(Exam& exam) {
  check_all(
      exam,
      {
          {.m = 72, .n = 32, .k = 139, .bias = Addend{}, .kernel = "sm90_cooperative_128x16x64_stages2"},
          {.m = 9, .n = 48, .k = 139, .c = full, .kernel = "sm90_pingpong_64x16x64_stages2"},
          {.m = 72,
           .n = 32,
           .k = 139,
           .max_sms = 2,
           .kernel = "sm90_cooperative_64x16x64_cluster2x1_stages2"},
          {.m = 8,
           .n = 72,
           .k = 139,
           .b_format = sparse(),
           .kernel = "sm90_cooperative_64x8x64_stages2_swapped"},
          grouped({.m = 9,
                   .n = 16,
                   .a = column_major,
                   .b = row_major,
                   .kernel = "sm90_cooperative_64x64x64_stages2"},
                  Form::ragged_k, {75, 11}),
      });
}

void barriers_of_joins(Exam& exam) {
  check_all(
      exam,
      {
          {.m = 9, .n = 32, .k = 267, .kernel = "sm90_cooperative_64x16x128_stages2_join1x2"},
          {.m = 9, .n = 48, .k = 267, .max_sms = 2, .kernel = "sm90_cooperative_64x16x64_stages2_join2x1"},
          {.m = 9, .n = 32, .k = 267, .kernel = "sm90_cooperative_64x16x64_stages2_split2"},
      });
}

void barriers_of_loaders(Exam& exam) {
  const Format lines = scaled(e4m3, {1, 128}, float32, column_major);
  check_all(
      exam,
      {
          by_blocks({.m = 9, .n = 32, .k = 267, .kernel = "sm90_cooperative_64x16x128_stages2"}),
          with_formats({.m = 8, .n = 32, .k = 267, .kernel = "sm90_cooperative_64x16x128_stages2"}, lines,
                       lines),
          int4_weights({.m = 8, .n = 72, .k = 267, .kernel = "sm90_cooperative_64x8x128_stages2_swapped"}),
          two_experts({.n = 16, .k = 139, .kernel = "sm90_cooperative_64x16x64_stages2"}),
      });
}

void barriers_of_portable(Exam& exam) {
  check_all(exam,
            {
                {.m = 21, .n = 48, .k = 203, .activation = swiglu, .kernel = "sm80_32x32x64_stages3"},
                {.m = 8, .n = 32, .k = 395, .kernel = "sm80_16x8x128_stages3_swapped_join1x2"},
                by_blocks({.m = 21, .n = 32, .k = 395, .kernel = "sm80_32x16x128_stages3"}),
                int4_weights({.m = 8, .n = 48, .k = 203, .kernel = "sm80_32x8x64_stages3_swapped"}),
                {.m = 8, .n = 48, .k = 203, .b_format = sparse(), .kernel = "sm80_32x8x64_stages3_swapped"},
                {.m = 9, .n = 16, .k = 107, .dtype = float32, .kernel = "sm80_16x8x32_stages3"},
                two_experts({.n = 16, .k = 203, .kernel = "sm80_16x16x64_stages3"}),
            });
}

}  // namespace

std::vector<Test> barrier_tests() {
  return {{"barriers_of_rings", barriers_of_rings},
          {"barriers_of_joins", barriers_of_joins},
          {"barriers_of_loaders", barriers_of_loaders},
          {"barriers_of_portable", barriers_of_portable}};
}

}  // namespace tilemul::conformance
