// The verbs: views become a Problem, the Problem finds its Plan, and the Plan runs.
#include "tilemul/matmul.hpp"

#include "core/text.hpp"
#include "tilemul/plan.hpp"

namespace tilemul {
namespace {

void run(const Description& call, Stream stream) {
  Plan::cached(call.problem, call.options, stream).run_with_scratch(call.arguments, stream);
}

void check_ends_in_k(const Axes& x, const Axes& w, const char* remedy) {
  if (x.size() == 0 || w.size() == 0 || x[x.size() - 1] != w[w.size() - 1]) {
    fail(ErrorCode::invalid_argument, "x has shape ", axes_text(x), " and w has shape ", axes_text(w),
         ", but both must end in K; for ", remedy);
  }
}

}  // namespace

void matmul(const Operand& a, const Operand& b, const MutableView& out, const Options& options,
            Stream stream) {
  run(describe(a, b, out, options), stream);
}

void linear(const Operand& x, const Operand& w, const MutableView& out, const Options& options,
            Stream stream) {
  const Axes w_shape = w.shape();
  check_ends_in_k(x.shape(), w_shape, "a weight of shape [K, N], use matmul()");
  matmul(x, w_shape.size() > 1 ? w.transposed() : w, out, options, stream);
}

void grouped_matmul(const Operand& a, const Operand& b, const Groups& groups, const MutableView& out,
                    const Options& options, Stream stream) {
  run(describe(a, b, groups, out, options), stream);
}

void grouped_linear(const Operand& x, const Operand& w, const Groups& groups, const MutableView& out,
                    const Options& options, Stream stream) {
  const Axes w_shape = w.shape();
  if (w_shape.size() != 3) {
    fail(ErrorCode::invalid_argument, "w has shape ", axes_text(w_shape),
         ", but must be [G, N, K]; for a ragged N or K, use grouped_matmul()");
  }
  check_ends_in_k(x.shape(), w_shape, "weights of shape [G, K, N], use grouped_matmul()");
  grouped_matmul(x, w.transposed(), groups, out, options, stream);
}

}  // namespace tilemul
