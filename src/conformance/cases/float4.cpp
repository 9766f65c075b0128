// FP4 activations times FP4 weights. Tensor cores take them as they are only where K is whole units, so each
// test has both kinds of K.
#include "conformance/cases/formats.hpp"
#include "conformance/harness/planning.hpp"

namespace tilemul::conformance {
namespace {

using enum Activation;
using enum Form;

std::vector<Case> in_both_formats(const std::vector<Case>& cases) {
  std::vector<Case> both;
  for (const PackedFormat format : {PackedFormat::mxfp4, PackedFormat::nvfp4}) {
    for (const Case& spec : cases) both.push_back(with_formats(spec, packed(format), packed(format)));
  }
  return both;
}

void float4_shapes(TestContext& context) {
  check_each(context,
             in_both_formats({{.m = 1, .n = 150, .k = 608},
                              {.m = 5, .n = 150, .k = 395, .out_dtype = DType::float32},
                              {.m = 267, .n = 150, .k = 608, .out_dtype = DType::float32},
                              {.m = 141, .n = 3, .k = 7},
                              {.m = 5, .n = 9, .k = 0},
                              {.m = 21, .n = 43, .k = 96, .a_batch = {3}},
                              {.m = 21, .n = 43, .k = 96, .a_batch = {2}, .b_batch = {2}},
                              {.m = 37, .n = 86, .k = 288, .a = {.pitch = Pitch::padded}},
                              {.m = 77, .n = 86, .k = 288, .bias = Addend{}, .activation = swiglu}}));
}

void float4_grouped(TestContext& context) {
  const std::vector<std::int64_t> sizes{70, 0, 1, 37};
  check_each(context, in_both_formats(
                          {grouped({.n = 86, .k = 288}, ragged_m, sizes, 5),
                           gathered(grouped({.n = 86, .k = 288, .activation = swiglu}, ragged_m, sizes), 50),
                           gathered(grouped({.n = 43, .k = 139}, ragged_m, {1, 2, 0}), 9),
                           grouped({.n = 43, .k = 288}, masked, sizes, 2)}));
}

// The names come from a model's sizes. They run on a K of whole units too, or they would be refused.
void float4_candidates(TestContext& context) {
  for (Case spec : in_both_formats({{.m = 16, .n = 4096, .k = 4096}, {.m = 4096, .n = 4096, .k = 4096}})) {
    const std::vector<std::string> kernels = sample(candidates_for(context.target(), spec), 4, 0);
    spec.m = spec.m == 16 ? 13 : 267;
    spec.n = 278;
    spec.k = 1632;
    spec.max_sms = 4;
    for (const std::string& kernel : kernels) {
      spec.kernel = kernel;
      context.check_if_served(spec);
    }
  }
}

}  // namespace

std::vector<Test> float4_tests() {
  return {{"float4_shapes", float4_shapes},
          {"float4_grouped", float4_grouped},
          {"float4_candidates", float4_candidates}};
}

}  // namespace tilemul::conformance
