// The verbs.
#pragma once

#include <string>
#include <vector>

#include "tilemul/options.hpp"

namespace tilemul {

// out = activation(alpha * a @ b + beta * c + bias) * out_scale, queued on `stream` of the operands' device.
void matmul(const View& a, const View& b, const MutableView& out, const Options& options = {},
            Stream stream = {});

// The same with x @ w.T, for a weight of shape [N, K].
void linear(const View& x, const View& w, const MutableView& out, const Options& options = {},
            Stream stream = {});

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
[[nodiscard]] Explanation explain(const View& a, const View& b, const MutableView& out,
                                  const Options& options = {});

// A few lines for people: the choice, the runners-up, and the refusals grouped by reason.
[[nodiscard]] std::string to_string(const Explanation& explanation);

}  // namespace tilemul
