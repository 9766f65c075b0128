// The tests of the suite, by subject, and what their cases share.
#pragma once

#include <vector>

#include "conformance/harness/test_context.hpp"
#include "core/arithmetic.hpp"

namespace tilemul::conformance {

using reference::Addend;
using reference::Along;
using reference::column_major;
using reference::Extent;
using reference::Order;
using reference::Pitch;
using reference::row_major;
using reference::Storage;

inline constexpr Addend full{.extent = Extent::full};

[[nodiscard]] std::vector<Test> small_tests();
[[nodiscard]] std::vector<Test> shape_tests();
[[nodiscard]] std::vector<Test> epilogue_tests();
[[nodiscard]] std::vector<Test> program_tests();
[[nodiscard]] std::vector<Test> small_program_tests();
[[nodiscard]] std::vector<Test> small_program_path_tests();
[[nodiscard]] std::vector<Test> extreme_tests();
[[nodiscard]] std::vector<Test> reproducibility_tests();
[[nodiscard]] std::vector<Test> kernel_tests();
[[nodiscard]] std::vector<Test> small_format_tests();
[[nodiscard]] std::vector<Test> small_sm80_tests();
[[nodiscard]] std::vector<Test> small_sm100_tests();
[[nodiscard]] std::vector<Test> small_sm120_tests();
[[nodiscard]] std::vector<Test> float4_tests();
[[nodiscard]] std::vector<Test> scaled_tests();
[[nodiscard]] std::vector<Test> packed_tests();
[[nodiscard]] std::vector<Test> eight_bit_packed_tests();
[[nodiscard]] std::vector<Test> sparse_tests();
[[nodiscard]] std::vector<Test> grouped_tests();
[[nodiscard]] std::vector<Test> list_tests();
[[nodiscard]] std::vector<Test> random_tests();
[[nodiscard]] std::vector<Test> fallback_tests();
[[nodiscard]] std::vector<Test> vendor_tests();
[[nodiscard]] std::vector<Test> xe_tests();
[[nodiscard]] std::vector<Test> small_moe_tests();
[[nodiscard]] std::vector<Test> opencl_moe_tests();
[[nodiscard]] std::vector<Test> moe_tests();
[[nodiscard]] std::vector<Test> small_loss_tests();
[[nodiscard]] std::vector<Test> loss_tests();

void small_route(TestContext& context);
void small_moe_in_fp8(TestContext& context);
void moe_in_fp8(TestContext& context);
void small_compact_scales(TestContext& context);
void small_gathers_along_k(TestContext& context);

// Each row of the format table, at few rows and more, and along either axis. Every target runs it.
void small_every_format(TestContext& context);

// Every input dtype that the target serves.
[[nodiscard]] inline std::vector<DType> all_dtypes(const TestContext& context) {
  std::vector<DType> dtypes{DType::bfloat16, DType::int8, DType::float32, DType::float16};
  if (context.on_cpu()) dtypes.push_back(DType::float64);
  return dtypes;
}

// The case for another input dtype. On a GPU float32 is taken as tf32, and float64 keeps its width.
[[nodiscard]] inline Case retyped(const TestContext& context, Case spec, DType dtype) {
  spec.dtype = dtype;
  if (dtype == DType::float64) spec.out_dtype = dtype;
  spec.tf32 = dtype == DType::float32 && !context.on_cpu();
  return spec;
}

// The case with its output's lines lengthened to an odd multiple of 8 elements, or of 16 for bytes. They stay
// ragged for a tile, but a GPU can now store them through TMA, which clips a line only at multiples of 16
// bytes. The number of lines stays as it was, and so do lines shorter than that unit.
[[nodiscard]] inline Case with_whole_lines(Case spec) {
  const bool along_m = spec.out.order == Order::column_major;
  std::int64_t& extent = along_m ? spec.m : spec.n;
  const int unit =
      (size_bytes(spec.result_dtype()) == 1 ? 16 : 8) * (!along_m && spec.splits_product() ? 2 : 1);
  if (extent >= unit) extent = (divide_up(extent, unit) | 1) * unit;
  return spec;
}

// The CPU runs each case in every dtype. On a GPU each would be a new kernel to compile, so it runs bfloat16,
// and the others take turns, with whole lines.
inline void check_dtypes(TestContext& context, const std::vector<Case>& cases) {
  const std::vector<DType> dtypes = all_dtypes(context);
  for (std::size_t turn = 0; turn < cases.size(); ++turn) {
    for (std::size_t i = 0; i < dtypes.size(); ++i) {
      const Case spec = retyped(context, cases[turn], dtypes[i]);
      if (context.on_cpu() || i == 0) {
        context.check(spec);
      } else if (i == 1 + turn % (dtypes.size() - 1)) {
        context.check(with_whole_lines(spec));
      }
    }
  }
}

}  // namespace tilemul::conformance
