// The verbs: views become a Problem, the Problem finds its Plan, and the Plan runs.
#include "tilemul/matmul.hpp"

#include "core/text.hpp"
#include "tilemul/plan.hpp"

namespace tilemul {

void matmul(const Operand& a, const Operand& b, const MutableView& out, const Options& options,
            Stream stream) {
  const Description call = describe(a, b, out, options);
  Plan::cached(call.problem, call.options, stream).run_with_scratch(call.arguments, stream);
}

void linear(const Operand& x, const Operand& w, const MutableView& out, const Options& options,
            Stream stream) {
  const Axes x_shape = x.shape();
  const Axes w_shape = w.shape();
  const int x_rank = x_shape.size();
  const int w_rank = w_shape.size();
  if (x_rank == 0 || w_rank == 0 || x_shape[x_rank - 1] != w_shape[w_rank - 1]) {
    fail(ErrorCode::invalid_argument, "x has shape ", axes_text(x_shape), " and w has shape ",
         axes_text(w_shape), ", but both must end in K; for a weight of shape [K, N], use matmul()");
  }
  matmul(x, w_rank > 1 ? w.transposed() : w, out, options, stream);
}

}  // namespace tilemul
