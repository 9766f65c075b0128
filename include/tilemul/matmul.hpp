// The verbs.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tilemul/groups.hpp"
#include "tilemul/operand.hpp"
#include "tilemul/options.hpp"

namespace tilemul {

// out = activation(alpha * a @ b + beta * c + bias) * out_scale, queued on `stream` of the operands' device.
void matmul(const Operand& a, const Operand& b, const MutableView& out, const Options& options = {},
            Stream stream = {});

// The same with x @ w.T, for a weight of shape [N, K].
void linear(const Operand& x, const Operand& w, const MutableView& out, const Options& options = {},
            Stream stream = {});

// One product for each group, in any of the forms of groups.hpp.
void grouped_matmul(const Operand& a, const Operand& b, const Groups& groups, const MutableView& out,
                    const Options& options = {}, Stream stream = {});

// The same for weights of shape [G, N, K].
void grouped_linear(const Operand& x, const Operand& w, const Groups& groups, const MutableView& out,
                    const Options& options = {}, Stream stream = {});

struct Multiply {
  Operand a;
  Operand b;
  MutableView out;
  Options options{};
};

// Independent products on one device. A GPU runs those that can share a kernel in one launch.
void matmul_many(std::span<const Multiply> multiplies, Stream stream = {});

struct Candidate {
  std::string kernel;
  double estimated_seconds = 0;  // The cost model's figure, not a measurement.
};

struct Refusal {
  std::string kernel;  // One name, or a pattern for a whole family.
  std::string reason;
};

struct Explanation {
  std::string problem;
  std::vector<Candidate> candidates;  // The first would run. Each can be forced with Options::kernel.
  std::vector<Refusal> refusals;
};

// What matmul() would do with these arguments. Compiles nothing and touches no element.
[[nodiscard]] Explanation explain(const Operand& a, const Operand& b, const MutableView& out,
                                  const Options& options = {});
[[nodiscard]] Explanation explain(const Operand& a, const Operand& b, const Groups& groups,
                                  const MutableView& out, const Options& options = {});

// A few lines for people: the choice, the runners-up, and the refusals grouped by reason.
[[nodiscard]] std::string to_string(const Explanation& explanation);

}  // namespace tilemul
