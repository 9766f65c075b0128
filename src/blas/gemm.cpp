// The BLAS's real GEMM routines, with 32-bit integers, for programs that preload or link this library.
//
// Where the BLAS's rules differ from matmul()'s, they hold here: alpha = 0 reads neither A nor B, and a bad
// argument is reported to the program's xerbla_. No exception leaves these functions.
#include <algorithm>
#include <cstdio>
#include <exception>
#include <limits>
#include <type_traits>

#include "tilemul/plan.hpp"

extern "C" [[gnu::weak]] void xerbla_(const char* routine, const int* position, std::size_t routine_length);

namespace tilemul::blas {
namespace {

enum class Operation { plain, transposed, invalid };

// The values of CBLAS's enumerations.
constexpr int row_major = 101;
constexpr int column_major = 102;
constexpr int no_transpose = 111;
constexpr int transpose = 112;
constexpr int conjugate_transpose = 113;

Operation from_letter(char letter) {
  if (letter == 'N' || letter == 'n') return Operation::plain;
  const bool transposes = letter == 'T' || letter == 't' || letter == 'C' || letter == 'c';
  return transposes ? Operation::transposed : Operation::invalid;
}

Operation from_enumeration(int value) {
  if (value == no_transpose) return Operation::plain;
  return value == transpose || value == conjugate_transpose ? Operation::transposed : Operation::invalid;
}

// Column-major, as in Fortran.
struct Operand {
  const void* data;
  Operation operation;
  int leading;

  [[nodiscard]] bool fits(int rows, int columns) const {
    return leading >= std::max(1, operation == Operation::plain ? rows : columns);
  }

  [[nodiscard]] Layout layout(DType dtype, int rows, int columns) const {
    const bool plain = operation == Operation::plain;
    return {.dtype = dtype,
            .alignment_bytes = size_bytes(dtype),
            .row_stride = rows <= 1 ? 0 : (plain ? 1 : leading),
            .column_stride = columns <= 1 ? 0 : (plain ? leading : 1)};
  }
};

template <class Real>
struct Gemm {
  int m;
  int n;
  int k;
  Real alpha;
  Operand a;
  Operand b;
  Real beta;
  Real* c;
  int c_leading;

  static constexpr bool single = std::is_same_v<Real, float>;
  static constexpr const char* routine = single ? "SGEMM " : "DGEMM ";

  static void report(int position) {
    if (xerbla_ != nullptr) return xerbla_(routine, &position, 6);
    std::fprintf(stderr, "tilemul: argument %d of %shas an illegal value, so nothing was done\n", position,
                 routine);
  }

  // In the Fortran routine's list. 0 if all is well.
  [[nodiscard]] int first_bad_argument() const {
    if (a.operation == Operation::invalid) return 1;
    if (b.operation == Operation::invalid) return 2;
    if (m < 0) return 3;
    if (n < 0) return 4;
    if (k < 0) return 5;
    if (!a.fits(m, k)) return 8;
    if (!b.fits(k, n)) return 10;
    return c_leading < std::max(1, m) ? 13 : 0;
  }

  // The problem is written out, because describe() would spend time on overlap, which is the caller's affair.
  void multiply() const {
    constexpr DType dtype = single ? DType::float32 : DType::float64;
    const int depth = alpha == 0 ? 0 : k;
    Problem problem;
    problem.m = m;
    problem.n = n;
    problem.k = depth;
    problem.a = a.layout(dtype, m, depth);
    problem.b = b.layout(dtype, depth, n);
    problem.out = Operand{c, Operation::plain, c_leading}.layout(dtype, m, n);
    if (beta != 0) problem.c = problem.out;
    problem.alpha.kind = ScalarForm::Kind::number;
    Plan::cached(problem).run_with_scratch({.a = a.data,
                                            .b = b.data,
                                            .out = c,
                                            .c = beta != 0 ? c : nullptr,
                                            .alpha = {.number = depth == 0 ? 1 : alpha},
                                            .beta = beta});
  }

  void run() const noexcept {
    if (const int position = first_bad_argument(); position != 0) return report(position);
    if (m == 0 || n == 0 || ((alpha == 0 || k == 0) && beta == 1)) return;
    try {
      multiply();
    } catch (const std::exception& error) {
      // The BLAS cannot return a failure, and stale values must not pass for a result.
      std::fprintf(stderr, "tilemul: %sfailed, and its result is NaN: %s\n", routine, error.what());
      for (std::int64_t column = 0; column < n; ++column) {
        std::fill_n(c + column * c_leading, m, std::numeric_limits<Real>::quiet_NaN());
      }
    }
  }

  // A row-major product is the column-major one of the transposes, in the other order.
  void run_in(int order) {
    if (order != row_major && order != column_major) return report(0);
    if (order == row_major) {
      std::swap(m, n);
      std::swap(a, b);
    }
    run();
  }
};

}  // namespace

extern "C" {

void sgemm_(const char* trans_a, const char* trans_b, const int* m, const int* n, const int* k,
            const float* alpha, const float* a, const int* lda, const float* b, const int* ldb,
            const float* beta, float* c, const int* ldc) {
  Gemm<float>{*m,    *n, *k,  *alpha, {a, from_letter(*trans_a), *lda}, {b, from_letter(*trans_b), *ldb},
              *beta, c,  *ldc}
      .run();
}

void dgemm_(const char* trans_a, const char* trans_b, const int* m, const int* n, const int* k,
            const double* alpha, const double* a, const int* lda, const double* b, const int* ldb,
            const double* beta, double* c, const int* ldc) {
  Gemm<double>{*m,    *n, *k,  *alpha, {a, from_letter(*trans_a), *lda}, {b, from_letter(*trans_b), *ldb},
               *beta, c,  *ldc}
      .run();
}

void cblas_sgemm(int order, int trans_a, int trans_b, int m, int n, int k, float alpha, const float* a,
                 int lda, const float* b, int ldb, float beta, float* c, int ldc) {
  Gemm<float>{m,    n, k,  alpha, {a, from_enumeration(trans_a), lda}, {b, from_enumeration(trans_b), ldb},
              beta, c, ldc}
      .run_in(order);
}

void cblas_dgemm(int order, int trans_a, int trans_b, int m, int n, int k, double alpha, const double* a,
                 int lda, const double* b, int ldb, double beta, double* c, int ldc) {
  Gemm<double>{m,    n, k,  alpha, {a, from_enumeration(trans_a), lda}, {b, from_enumeration(trans_b), ldb},
               beta, c, ldc}
      .run_in(order);
}

}  // extern "C"

}  // namespace tilemul::blas
