// What cuBLASLt is asked for, and when. The conformance suite runs it on a GPU.
#include <gtest/gtest.h>

#include "cuda/cublaslt/offer.hpp"
#include "cuda/requests.hpp"
#include "tilemul/error.hpp"

#if __has_include(<cublasLt.h>)
#include <cublasLt.h>
#endif

namespace tilemul::cuda::cublaslt {
namespace {

using test::linear_request;

std::string refusal_of(const Request& request) {
  try {
    static_cast<void>(translate(request));
    return "none";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::unsupported);
    return error.what();
  }
}

TEST(CublasLt, TakesALinearLayerAsItsTranspose) {
  const Product product = translate(linear_request(5, 48, 64));
  EXPECT_TRUE(product.is_swapped);
  EXPECT_EQ(product.a.transposition, abi::Transposition::transposed);
  EXPECT_EQ(product.b.transposition, abi::Transposition::none);
  const auto extents = [](const Matrix& matrix) {
    return std::array{matrix.rows, matrix.columns, matrix.pitch};
  };
  using Extents = std::array<std::int64_t, 3>;
  EXPECT_EQ(extents(product.a), (Extents{64, 48, 64}));
  EXPECT_EQ(extents(product.b), (Extents{64, 5, 64}));
  EXPECT_EQ(extents(product.d), (Extents{48, 5, 48}));
}

TEST(CublasLt, MapsTheReductionModes) {
  Request request = linear_request(256, 256, 256);
  EXPECT_EQ(translate(request).reduction_mask, abi::reduce_in_compute_type);
  request.reduction = Reduction::reduced_precision;
  EXPECT_EQ(translate(request).reduction_mask, abi::reduce_in_compute_type | abi::reduce_in_output_type);
  request.reduction = Reduction::batch_invariant;
  EXPECT_NE(refusal_of(request).find("batch_invariant"), std::string::npos);
}

TEST(CublasLt, UsesTf32OnlyIfPermitted) {
  Request request = linear_request(256, 256, 256, DType::float32);
  EXPECT_EQ(translate(request).compute, abi::Compute::tf32);
  request.tf32 = false;
  EXPECT_EQ(translate(request).compute, abi::Compute::float32);
}

TEST(CublasLt, RefusesWhatItWouldIgnoreOrGetWrong) {
  const auto expect_refused = [](const char* words, void (*change)(Request&), DType dtype = DType::bfloat16) {
    Request request = linear_request(256, 256, 256, dtype);
    change(request);
    EXPECT_NE(refusal_of(request).find(words), std::string::npos) << words << ": " << refusal_of(request);
  };
  expect_refused("max_sms", [](Request& request) { request.settings.max_sms = 8; });
  expect_refused("activations", [](Request& request) { request.problem.activation = Activation::relu; });
  expect_refused("out_scale",
                 [](Request& request) { request.problem.out_scale.kind = ScalarForm::Kind::number; });
  expect_refused("epilogue program", [](Request& request) { request.problem.epilogue.emplace(); });
  expect_refused("grouped", [](Request& request) { request.problem.grouping.emplace(); });
  expect_refused("Sparse", [](Request& request) { request.problem.b_encoding.storage = Storage::sparse; });
  expect_refused("strides of a", [](Request& request) { request.problem.a.row_stride = 0; });
  expect_refused("strides of b", [](Request& request) { request.problem.b.row_stride = -1; });
  expect_refused("bias lies", [](Request& request) { request.problem.bias = {DType::bfloat16, 16, 1, 0}; });
  expect_refused(
      "wrap", [](Request& request) { request.problem.k = 1 << 17; }, DType::int8);
  expect_refused(
      "takes scales",
      [](Request& request) {
        request.problem.a_encoding.block = {1, 128};
        request.problem.a_encoding.scale = {DType::float32, 16, 2, 1};
      },
      DType::float8_e4m3fn);
  expect_refused(
      "aligned",
      [](Request& request) {
        request.problem.a_encoding.scale = {DType::float32, 4};
      },
      DType::float8_e4m3fn);
}

class FakeLibrary final : public Library {
 public:
  Steps build(int /*device*/, const Product& /*product*/) override {
    ++builds;
    if (is_missing) throw Error(ErrorCode::unsupported, "missing");
    return {};
  }

  bool is_missing = false;
  int builds = 0;
};

// The candidates' names, beside one kernel of our own.
std::string ranked(Library& library, const Request& request, int compute_capability) {
  Hardware gpu = test::h200();
  gpu.compute_capability = compute_capability;
  Ranking ranking{{{"ours"}}, {}};
  offer(library, request, gpu, Search::exhaustive, ranking);
  EXPECT_EQ(ranking.candidates.size() + ranking.refusals.size(), 2);
  std::string names;
  for (const Candidate& candidate : ranking.candidates) names += candidate.kernel + " ";
  return names;
}

TEST(CublasLt, ComesFirstForLargeProductsOnTensorMemoryGpus) {
  FakeLibrary library;
  for (const int compute_capability : {100, 101, 103, 110}) {
    EXPECT_EQ(ranked(library, linear_request(4096, 4096, 4096), compute_capability), "cublaslt ours ");
    EXPECT_EQ(ranked(library, linear_request(16, 4096, 4096), compute_capability), "ours ");
  }
  library.is_missing = true;
  EXPECT_EQ(ranked(library, linear_request(4096, 4096, 4096), 100), "ours ");
}

TEST(CublasLt, IsNotOpenedElsewhereUnlessAskedFor) {
  FakeLibrary library;
  Request request = linear_request(4096, 4096, 4096);
  for (const int compute_capability : {80, 89, 90, 120})
    EXPECT_EQ(ranked(library, request, compute_capability), "ours ");
  EXPECT_EQ(library.builds, 0);
  request.settings.allow = {"cublas*"};
  EXPECT_EQ(ranked(library, request, 90), "ours cublaslt ");
}

TEST(CublasLt, AbiMatchesTheHeader) {
#if defined(CUBLAS_VERSION) && CUBLAS_VERSION >= 120900
  using namespace abi;
  const auto same = [](auto ours, auto theirs) {
    EXPECT_EQ(static_cast<long>(ours), static_cast<long>(theirs));
  };
  same(Status::allocation_failed, CUBLAS_STATUS_ALLOC_FAILED);
  same(Transposition::transposed, CUBLAS_OP_T);
  same(Compute::float32, CUBLAS_COMPUTE_32F);
  same(Compute::float64, CUBLAS_COMPUTE_64F);
  same(Compute::int32, CUBLAS_COMPUTE_32I);
  same(Compute::tf32, CUBLAS_COMPUTE_32F_FAST_TF32);
  same(Epilogue::bias, CUBLASLT_EPILOGUE_BIAS);
  same(ScaleMode::outer_vector, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
  same(Type::float32, CUDA_R_32F);
  same(Type::float64, CUDA_R_64F);
  same(Type::float16, CUDA_R_16F);
  same(Type::bfloat16, CUDA_R_16BF);
  same(Type::int8, CUDA_R_8I);
  same(Type::int32, CUDA_R_32I);
  same(Type::float8_e4m3fn, CUDA_R_8F_E4M3);
  same(Type::float8_e5m2, CUDA_R_8F_E5M2);
  same(reduce_in_compute_type, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  same(reduce_in_output_type, CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE);
  same(LayoutAttribute::batch_count, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
  same(LayoutAttribute::batch_stride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
  same(OperationAttribute::transpose_a, CUBLASLT_MATMUL_DESC_TRANSA);
  same(OperationAttribute::transpose_b, CUBLASLT_MATMUL_DESC_TRANSB);
  same(OperationAttribute::epilogue, CUBLASLT_MATMUL_DESC_EPILOGUE);
  same(OperationAttribute::bias_pointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
  same(OperationAttribute::bias_type, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE);
  same(OperationAttribute::a_scale_pointer, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER);
  same(OperationAttribute::b_scale_pointer, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER);
  same(OperationAttribute::a_scale_mode, CUBLASLT_MATMUL_DESC_A_SCALE_MODE);
  same(OperationAttribute::b_scale_mode, CUBLASLT_MATMUL_DESC_B_SCALE_MODE);
  same(OperationAttribute::fast_accum, CUBLASLT_MATMUL_DESC_FAST_ACCUM);
  same(PreferenceAttribute::max_workspace_bytes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
  same(PreferenceAttribute::reduction_mask, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
  same(PreferenceAttribute::a_alignment_bytes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
  same(PreferenceAttribute::b_alignment_bytes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES);
  same(PreferenceAttribute::c_alignment_bytes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES);
  same(PreferenceAttribute::d_alignment_bytes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
  same(sizeof(Choice), sizeof(cublasLtMatmulHeuristicResult_t));
  same(offsetof(Choice, workspace_bytes), offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));
#else
  GTEST_SKIP() << "cublasLt.h, of 12.9 or later, is not installed";
#endif
}

}  // namespace
}  // namespace tilemul::cuda::cublaslt
