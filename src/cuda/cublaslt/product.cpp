// Whether a kernel exists for the types, layouts and alignments is left to cuBLASLt's own heuristic.
#include "cuda/cublaslt/product.hpp"

#include <limits>

#include "core/arithmetic.hpp"
#include "core/text.hpp"

namespace tilemul::cuda::cublaslt {
namespace {

constexpr std::int64_t largest_extent = std::numeric_limits<std::int32_t>::max();
constexpr std::int64_t int8_terms_that_wrap = 1 << 17;
constexpr int vector_bytes = 16;

void require(bool condition, std::string_view reason) {
  if (!condition) fail(ErrorCode::unsupported, reason);
}

abi::Type type_of(DType dtype) {
  switch (dtype) {
    case DType::float64:
      return abi::Type::float64;
    case DType::float32:
      return abi::Type::float32;
    case DType::float16:
      return abi::Type::float16;
    case DType::bfloat16:
      return abi::Type::bfloat16;
    case DType::int8:
      return abi::Type::int8;
    case DType::int32:
      return abi::Type::int32;
    case DType::float8_e4m3fn:
      return abi::Type::float8_e4m3fn;
    case DType::float8_e5m2:
      return abi::Type::float8_e5m2;
    default:
      fail(ErrorCode::unsupported, "it has no type for ", name(dtype));
  }
}

struct Strided {
  Layout layout;
  std::int64_t rows;
  std::int64_t columns;

  [[nodiscard]] Strided transposed() const {
    Strided other{layout, columns, rows};
    std::swap(other.layout.row_stride, other.layout.column_stride);
    return other;
  }

  [[nodiscard]] bool is_column_major() const {
    return (rows == 1 || layout.row_stride == 1) && (columns == 1 || layout.column_stride >= rows);
  }
};

Matrix column_major(const Strided& array, const char* subject) {
  const Layout& layout = array.layout;
  // A single column has no pitch of its own, so it takes one that keeps the fast kernels.
  const std::int64_t pitch = array.columns == 1 ? round_up(array.rows, vector_bytes) : layout.column_stride;
  require(array.is_column_major() && layout.batch_strides[0] >= 0,
          concat("it cannot take the strides of ", subject));
  require(pitch <= largest_extent && array.columns <= largest_extent, "its extents and pitches have 32 bits");
  return {type_of(layout.dtype), array.rows, array.columns, pitch, layout.batch_strides[0],
          layout.alignment_bytes};
}

// Where both readings fit, `usual` is taken. The 8-bit kernels exist only with K contiguous.
Matrix input(const Strided& array, abi::Transposition usual, const char* subject) {
  const bool is_transposed = usual == abi::Transposition::transposed ? array.transposed().is_column_major()
                                                                     : !array.is_column_major();
  Matrix matrix = column_major(is_transposed ? array.transposed() : array, subject);
  if (is_transposed) matrix.transposition = abi::Transposition::transposed;
  return matrix;
}

void require_promises_kept(const Request& request) {
  const Problem& problem = request.problem;
  require(request.reduction != Reduction::batch_invariant,
          "its order of summation changes with M, which \"batch_invariant\" forbids");
  require(request.settings.max_sms == 0, "it takes max_sms only as a hint");
  require(problem.activation == Activation::none, "its activations keep neither our error bound nor NaN");
  require(problem.alpha.kind == ScalarForm::Kind::one && problem.out_scale.kind == ScalarForm::Kind::one,
          "it has no out_scale, and with an alpha of 0 it may skip a NaN");
  require(!is_float8(problem.out.dtype), "it does not say how an FP8 result saturates");
  require(problem.a.dtype != DType::int8 || (problem.out.dtype == DType::int32 && !problem.c &&
                                             !problem.bias && problem.k < int8_terms_that_wrap),
          "its integer sums wrap, so it serves only an int32 result with no c or bias, and K below 2^17");
}

void require_plain(const Problem& problem) {
  require(!problem.epilogue, "it runs no epilogue program");
  require(!problem.grouping, "it has no grouped multiply");
  require(problem.a_encoding.storage == Storage::plain && problem.b_encoding.storage == Storage::plain &&
              size_bytes(problem.a.dtype) == size_bytes(problem.b.dtype),
          "it has no Packed, Sparse or weight-only multiply");
  require(problem.batch_axes <= 1 && problem.batch_count() <= largest_extent,
          "it has one batch axis, of 32 bits");
  require(problem.k > 0, "it has no multiply with K = 0");
  require(!problem.c || problem.c->dtype == problem.out.dtype, "it needs c in out's dtype");
}

abi::ScaleMode scale_mode_of(const Problem& problem) {
  const Encoding& a = problem.a_encoding;
  const Encoding& b = problem.b_encoding;
  for (const Encoding* encoding : {&a, &b}) {
    if (!encoding->scale) continue;
    require(is_float8(problem.a.dtype), "it has no scales for int8");
    require(encoding->scale->dtype == DType::float32 && encoding->scale->batch_strides[0] == 0,
            "its scales are float32, and the same for all batches");
    // Its heuristic accepts less, and then the multiply fails.
    require(encoding->scale->alignment_bytes == vector_bytes, "it needs scales aligned to 16 bytes");
  }
  if (a.block == Block{} && b.block == Block{}) return abi::ScaleMode::scalar;
  const auto is_vector = [](const Encoding& encoding, Block block, std::int64_t count) {
    if (encoding.block != block) return false;
    const Layout& scale = *encoding.scale;
    return count == 1 || scale.row_stride + scale.column_stride == 1;
  };
  require(problem.batch_count() == 1 && is_vector(a, {1, whole_axis}, problem.m) &&
              is_vector(b, {whole_axis, 1}, problem.n),
          "it takes scales for whole tensors, or contiguous ones for the rows of a and the columns of b");
  return abi::ScaleMode::outer_vector;
}

// Its bias is a column, shared by all of D's columns and batches.
Matrix bias_column(Strided bias, const Problem& problem) {
  require(bias.layout.column_stride == 0 && bias.layout.batch_strides[0] == 0,
          "its bias lies along out's contiguous axis");
  const bool is_usual = is_float8(problem.a.dtype) && problem.out.dtype == DType::float32
                            ? bias.layout.dtype == DType::bfloat16
                            : bias.layout.dtype == problem.out.dtype;
  require(is_usual, "it needs bias in out's dtype, or in bfloat16 from FP8 to float32");
  bias.columns = 1;
  return column_major(bias, "bias");
}

}  // namespace

Product translate(const Request& request) {
  const Problem& problem = request.problem;
  require_plain(problem);
  require_promises_kept(request);

  Product product;
  product.is_swapped = Strided{problem.out, problem.m, problem.n}.transposed().is_column_major();
  const auto oriented = [&](const Layout& layout, std::int64_t rows, std::int64_t columns) {
    const Strided array{layout, rows, columns};
    return product.is_swapped ? array.transposed() : array;
  };
  const Strided a = oriented(problem.a, problem.m, problem.k);
  const Strided b = oriented(problem.b, problem.k, problem.n);
  product.batches = problem.batch_count();
  product.a =
      input(product.is_swapped ? b : a, abi::Transposition::transposed, product.is_swapped ? "b" : "a");
  product.b = input(product.is_swapped ? a : b, abi::Transposition::none, product.is_swapped ? "a" : "b");
  product.d = column_major(oriented(problem.out, problem.m, problem.n), "out");
  product.has_c = problem.c.has_value();
  product.c = problem.c ? column_major(oriented(*problem.c, problem.m, problem.n), "c") : product.d;
  if (problem.bias) product.bias = bias_column(oriented(*problem.bias, problem.m, problem.n), problem);
  product.scale_mode = scale_mode_of(problem);
  (product.is_swapped ? product.b : product.a).has_scale = problem.a_encoding.scale.has_value();
  (product.is_swapped ? product.a : product.b).has_scale = problem.b_encoding.scale.has_value();

  const DType dtype = problem.a.dtype;
  if (dtype == DType::float32 && request.tf32) product.compute = abi::Compute::tf32;
  if (dtype == DType::float64 || dtype == DType::int8) {
    product.compute = dtype == DType::int8 ? abi::Compute::int32 : abi::Compute::float64;
    product.scalar_type = dtype == DType::int8 ? abi::Type::int32 : abi::Type::float64;
  }
  product.fast_accum = request.fast_accum && is_float8(dtype);
  // Adding in place is never allowed: it would round the running sum to 16 bits once for each part.
  const bool may_round_parts = request.reduction == Reduction::reduced_precision && size_bytes(dtype) == 2;
  product.reduction_mask = abi::reduce_in_compute_type | (may_round_parts ? abi::reduce_in_output_type : 0);
  return product;
}

}  // namespace tilemul::cuda::cublaslt
