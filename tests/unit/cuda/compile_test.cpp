// Kernels compile through NVRTC with no spill and no notice from ptxas, such as that it serialised the
// wgmmas. No GPU is needed. For each variant this takes the widest tile that the planner admits under each
// division of labour, since that has the fewest registers to spare. TILEMUL_TEST_ALL_CANDIDATES=1 takes every
// tile.
#include <gtest/gtest.h>

#include <cstdlib>
#include <map>

#include "../../conformance/sanitizer_forms.hpp"
#include "complaints.hpp"
#include "cuda/common/host/panel.hpp"
#include "cuda/common/host/program.hpp"
#include "cuda/sm90/host/candidates.hpp"
#include "requests.hpp"

namespace tilemul::cuda::sm90 {
namespace {

using test::complaints_about;

struct Variant {
  const char* name;
  DType input;
  void (*adjust)(Problem& problem);
};

void PrintTo(const Variant& variant, std::ostream* stream) { *stream << variant.name; }

Layout along_columns(DType dtype) { return {.dtype = dtype, .alignment_bytes = 16, .column_stride = 1}; }
Layout scattered(DType dtype) {
  return {.dtype = dtype, .alignment_bytes = 4, .row_stride = 3, .column_stride = 12289};
}

// The strides of scales and positions do not change a kernel.
Encoding scaled(Block block, DType dtype = DType::float32) {
  Encoding encoding;
  encoding.block = block;
  encoding.scale = along_columns(dtype);
  return encoding;
}

void scale_by_blocks(Problem& problem) {
  problem.a_encoding = scaled({1, 128});
  problem.b_encoding = scaled({128, 128});
}

void pack(Problem& problem, PackedFormat format, std::int64_t group_size, DType scale) {
  problem.b.dtype = DType::uint8;
  problem.b_encoding = scaled({group_size, 1}, scale);
  problem.b_encoding.storage = Storage::packed;
  problem.b_encoding.format = format;
}

// As in dy @ w.
void pack_across_k(Problem& problem, PackedFormat format, std::int64_t group_size, DType scale) {
  pack(problem, format, group_size, scale);
  std::swap(problem.b.row_stride, problem.b.column_stride);
  problem.b_encoding.along_k = false;
  problem.b_encoding.block = {1, group_size};
}

void compress(Problem& problem) {
  problem.b_encoding.storage = Storage::sparse;
  problem.b_encoding.positions = problem.b;
  problem.b_encoding.positions->dtype = DType::uint8;
}

void group(Problem& problem, Grouping::Form form = Grouping::Form::ragged_m) {
  problem.batch_axes = 1;
  problem.batch_shape[0] = 8;
  (form == Grouping::Form::ragged_m ? problem.b : problem.out).batch_strides[0] = problem.n * problem.k;
  problem.grouping.emplace().form = form;
}

void gather_and_gate(Problem& problem) {
  group(problem);
  problem.grouping->rows.emplace();
  problem.grouping->row_weights = Layout{.row_stride = 1};
  problem.bias = along_columns(DType::bfloat16);
  problem.activation = Activation::swiglu;
}

std::vector<Variant> format_variants() {
  constexpr DType float8 = DType::float8_e4m3fn;
  return {{"fp8_rows", float8,
           [](Problem& problem) {
             problem.a_encoding = scaled({1, whole_axis});
             problem.b_encoding = scaled({whole_axis, 1});
           }},
          {"fp8_blocks", float8, scale_by_blocks},
          {"int4", DType::bfloat16,
           [](Problem& problem) { pack(problem, PackedFormat::int4, 128, DType::bfloat16); }},
          {"int4_zeros", DType::float16,
           [](Problem& problem) {
             pack(problem, PackedFormat::int4, 32, DType::float16);
             problem.b_encoding.zeros = along_columns(DType::uint8);
           }},
          {"nf4", DType::bfloat16,
           [](Problem& problem) { pack(problem, PackedFormat::nf4, 64, DType::float32); }},
          {"nf4_backward", DType::bfloat16,
           [](Problem& problem) { pack_across_k(problem, PackedFormat::nf4, 64, DType::float32); }},
          {"int4_zeros_backward", DType::float16,
           [](Problem& problem) {
             pack_across_k(problem, PackedFormat::int4, 32, DType::float16);
             problem.b_encoding.zeros = along_columns(DType::uint8);
           }},
          {"mxfp4_experts", DType::bfloat16,
           [](Problem& problem) {
             pack(problem, PackedFormat::mxfp4, 32, DType::float8_e8m0fnu);
             gather_and_gate(problem);
           }},
          {"nf4_experts", DType::bfloat16,
           [](Problem& problem) {
             pack(problem, PackedFormat::nf4, 64, DType::float32);
             group(problem);
           }},
          {"fp8_by_int4", float8,
           [](Problem& problem) {
             problem.a_encoding = scaled({1, whole_axis});
             pack(problem, PackedFormat::int4, 128, DType::bfloat16);
             problem.b_encoding.zeros = along_columns(DType::uint8);
           }},
          {"fp8_by_mxfp4_experts", float8,
           [](Problem& problem) {
             problem.a_encoding = scaled({1, 128});
             pack(problem, PackedFormat::mxfp4, 32, DType::float8_e8m0fnu);
             gather_and_gate(problem);
           }},
          {"fp8_weights", DType::bfloat16,
           [](Problem& problem) {
             problem.b.dtype = float8;
             problem.b_encoding = scaled({128, 128});
           }},
          {"sparse", DType::bfloat16, compress},
          {"sparse_fp8", float8, compress},
          {"experts", DType::bfloat16, [](Problem& problem) { group(problem); }},
          {"fp8_blocks_experts", float8,
           [](Problem& problem) {
             scale_by_blocks(problem);
             gather_and_gate(problem);
           }},
          {"gradient", DType::bfloat16, [](Problem& problem) { group(problem, Grouping::Form::ragged_k); }},
          {"gathered_gradient", DType::bfloat16,
           [](Problem& problem) {
             group(problem, Grouping::Form::ragged_k);
             problem.grouping->rows.emplace();
             std::swap(problem.a.row_stride, problem.a.column_stride);
             std::swap(problem.b.row_stride, problem.b.column_stride);
           }},
          {"fp8_compact_gradient", float8, [](Problem& problem) {
             group(problem, Grouping::Form::ragged_k);
             scale_by_blocks(problem);
             problem.grouping->skips_blocks = {true, true};
           }}};
}

std::vector<Variant> variants() {
  return {{"plain", DType::bfloat16, [](Problem& /*problem*/) {}},
          {"transposed_gelu", DType::float16,
           [](Problem& problem) {
             std::swap(problem.a.row_stride, problem.a.column_stride);
             std::swap(problem.b.row_stride, problem.b.column_stride);
             std::swap(problem.out.row_stride, problem.out.column_stride);
             problem.bias = along_columns(DType::float16);
             problem.activation = Activation::gelu;
           }},
          {"scaled_swiglu_unaligned", DType::bfloat16,
           [](Problem& problem) {
             problem.out.alignment_bytes = 2;
             problem.bias = along_columns(DType::float32);
             problem.alpha.kind = problem.out_scale.kind = ScalarForm::Kind::array;
             problem.activation = Activation::swiglu_clamped;
           }},
          {"residual", DType::bfloat16, [](Problem& problem) { problem.c = problem.out; }},
          {"accumulator", DType::bfloat16,
           [](Problem& problem) {
             problem.out.dtype = DType::float32;
             problem.c = problem.out;
           }},
          {"tf32_residual", DType::float32, [](Problem& problem) { problem.c = problem.out; }},
          {"scattered_addends", DType::bfloat16,
           [](Problem& problem) {
             problem.c = problem.bias = scattered(DType::float32);
             problem.activation = Activation::geglu;
           }},
          {"int8", DType::int8, [](Problem& /*problem*/) {}},
          {"int8_epilogue", DType::int8, [](Problem& problem) {
             problem.out.dtype = DType::int8;
             problem.bias = along_columns(DType::int32);
             problem.c = scattered(DType::int32);
             problem.alpha.kind = problem.out_scale.kind = ScalarForm::Kind::number;
             problem.activation = Activation::relu;
           }}};
}

class Kernels : public testing::TestWithParam<Variant> {};

TEST_P(Kernels, EachCompilesCleanly) {
  Request request = test::linear_request(4096, 4096, 4096, GetParam().input);
  GetParam().adjust(request.problem);
  const Task task = family.lower(request, test::h200());
  const bool all_candidates =
      std::getenv("TILEMUL_TEST_ALL_CANDIDATES") != nullptr;  // NOLINT(concurrency-mt-unsafe)

  std::map<std::string, KernelConfig> chosen;
  for (const CandidateConfig& item : candidates(task)) {
    for (const KernelConfig& config : configs_of(item, task)) {
      const KernelTraits traits = traits_of(task, config);
      if (!traits.refusal.empty()) continue;
      const std::string labour = config.splits_k()           ? "split"
                                 : traits.constants.pingpong ? "pingpong"
                                                             : std::to_string(traits.constants.consumers);
      KernelConfig& widest = chosen.try_emplace(all_candidates ? name(config) : labour, config).first->second;
      if (config.tile_m * config.tile_n >= widest.tile_m * widest.tile_n) widest = config;
    }
  }
  ASSERT_GE(chosen.size(), 2U);
  for (const auto& [labour, config] : chosen) {
    EXPECT_EQ(complaints_about(program_of(config, traits_of(task, config), task.code)), "") << name(config);
  }
  EXPECT_EQ(complaints_about(finish_program(task)), "");
  EXPECT_EQ(complaints_about(repack_program(repacking_of(task, task.a))), "");
}

INSTANTIATE_TEST_SUITE_P(Hopper, Kernels, testing::ValuesIn(variants()), testing::PrintToStringParamName());

INSTANTIATE_TEST_SUITE_P(Formats, Kernels, testing::ValuesIn(format_variants()),
                         testing::PrintToStringParamName());

// Otherwise only racecheck's run, on a GPU, would compile this form.
TEST(Kernel, InWhichEveryLaneArrivesCompilesCleanly) {
  Request request = test::linear_request(64, 4096, 4096, DType::float8_e4m3fn);
  scale_by_blocks(request.problem);
  const KernelConfig config = parse_kernel_name("sm90_cooperative_64x32x256_cluster2x1_join1x2");
  const Task task = family.lower(request, test::h200());
  Program program = program_of(config, traits_of(task, config), task.code);
  program.source = conformance::every_lane_arrives + program.source +
                   "static_assert(tilemul::device::sm90::warp_arrivals == 32);\n";
  EXPECT_EQ(complaints_about(program), "");
}

// And only synccheck's would compile this one.
TEST(Kernel, WhoseLoadersWaitForTheirCopiesCompilesCleanly) {
  Request request = test::linear_request(512, 4096, 4096);
  gather_and_gate(request.problem);
  const KernelConfig config = parse_kernel_name("sm90_cooperative_128x128x64");
  const Task task = family.lower(request, test::h200());
  Program program = program_of(config, traits_of(task, config), task.code);
  program.source.insert(0, conformance::loaders_wait_for_copies);
  EXPECT_EQ(complaints_about(program), "");
}

TEST(Kernel, StarvedOfRegistersCompilesWithComplaints) {
  const Task task = family.lower(test::linear_request(4096, 4096, 4096), test::h200());
  const KernelConfig config = parse_kernel_name("sm90_cooperative_256x160x64");
  KernelTraits traits = traits_of(task, config);
  traits.constants.consumer_registers = 168;
  EXPECT_NE(complaints_about(program_of(config, traits, task.code)), "");
}

}  // namespace
}  // namespace tilemul::cuda::sm90
