// The rules of the BLAS that Netlib's testers do not notice.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <limits>
#include <vector>

extern "C" void cblas_dgemm(int order, int trans_a, int trans_b, int m, int n, int k, double alpha,
                            const double* a, int lda, const double* b, int ldb, double beta, double* c,
                            int ldc);

namespace {

using Values = std::vector<double>;
constexpr double poison = std::numeric_limits<double>::quiet_NaN();

// Row-major and 2 x 2.
Values gemm(double alpha, const Values& a, const Values& b, double beta, Values c, int k = 2) {
  cblas_dgemm(101, 111, 111, 2, 2, k, alpha, a.data(), 2, b.data(), 2, beta, c.data(), 2);
  return c;
}

TEST(Blas, ZeroBetaNeverReadsC) {
  EXPECT_EQ(gemm(2, {1, 2, 3, 4}, {5, 6, 7, 8}, 0, Values(4, poison)), Values({38, 44, 86, 100}));
}

TEST(Blas, ZeroAlphaNeverReadsTheOperands) {
  EXPECT_EQ(gemm(0, Values(4, poison), Values(4, poison), 3, {1, 2, 3, 4}), Values({3, 6, 9, 12}));
  EXPECT_EQ(gemm(0, {}, {}, 0, Values(4, poison)), Values(4, 0));
}

TEST(Blas, AnEmptySumIgnoresAlpha) {
  EXPECT_EQ(gemm(poison, {}, {}, 2, {1, 2, 3, 4}, 0), Values({2, 4, 6, 8}));
}

// The update of LU factorisation, with a K of several blocks.
TEST(Blas, BlocksOfOneMatrixMayInterleave) {
  constexpr int k = 700;
  constexpr int rest = 50;
  constexpr int size = k + rest;
  Values matrix(std::size_t{size} * size, 2);
  double* const corner = &matrix[k * size + k];
  cblas_dgemm(102, 111, 111, rest, rest, k, -1, &matrix[k], size, corner - k, size, 1, corner, size);
  for (int i = 0; i < size * size; ++i)
    ASSERT_EQ(matrix[i], i / size >= k && i % size >= k ? 2 - 4 * k : 2) << i;
}

TEST(Blas, WithoutXerblaABadArgumentIsReportedAndNothingIsWritten) {
  testing::internal::CaptureStderr();
  EXPECT_EQ(gemm(1, {}, {}, 0, {1, 2, 3, 4}, -1), Values({1, 2, 3, 4}));
  EXPECT_NE(testing::internal::GetCapturedStderr().find("argument 5 of DGEMM"), std::string::npos);
}

TEST(Blas, AFailureIsReportedAndLeavesNaN) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, which has not read the settings yet.
  const auto multiply = [] {
    setenv("TILEMUL_DENY", "*", 1);
    std::exit(std::isnan(gemm(1, Values(4, 1), Values(4, 1), 0, Values(4, 0))[3]) ? 0 : 1);
  };
  EXPECT_EXIT(multiply(), testing::ExitedWithCode(0), "DGEMM failed.*deny");
}

}  // namespace
