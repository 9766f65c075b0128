// A result of any rank is compared as one matrix, with its batches' rows end to end.
#include "conformance/harness/baseline.hpp"

#include <algorithm>
#include <cstring>

#include "conformance/harness/list_trial.hpp"
#include "conformance/harness/planning.hpp"
#include "core/arrays.hpp"
#include "core/text.hpp"

namespace tilemul::conformance {

using reference::columns_in;
using reference::rows_in;

Baseline::Baseline(TestContext& context, const Case& spec)
    : context_(context),
      trial_(context.target(), spec, Fill::random),
      out_(trial_.make_output()),
      kernel_(trial_.run(trial_.call(), out_, Api::plan)),
      results_(trial_.collect(out_, kernel_)) {}

std::vector<std::string> Baseline::candidates() const {
  const config::Patch settings(settings_for(context_.target(), trial_.spec().max_sms));
  return names_in(explain(out_.bound(trial_.call(), trial_.spec()), out_.view()));
}

void Baseline::expect_repeated_by(const Case& spec) const {
  const Trial trial(context_.target(), spec, Fill::random);
  const Outputs out = trial.make_output();
  const std::string kernel = trial.run(trial.call(), out, Api::matmul);
  compare(trial, out, kernel, 0, 0);
  if (spec.m == 1) trial.judge(out, kernel);
}

void Baseline::expect_repeated_by_list(const std::vector<Case>& cases) const {
  const ListTrial list(context_.target(), cases, Fill::random);
  for (std::size_t i = 0; i < cases.size(); ++i)
    compare(list.trials[i], list.outputs[i], list.label(i), 0, 0);
}

void Baseline::expect_rows_repeat(std::int64_t first, std::int64_t count) const {
  Call call = trial_.call();
  call.a = reference::slice(call.a, -2, first, count);
  if (call.options.c) call.options.c = reference::slice(*call.options.c, -2, first, count);
  expect_part_repeats(call, first, 0);
}

void Baseline::expect_groups_repeat() const {
  trial_.judge(out_, kernel_);
  for (const reference::Share& share :
       reference::divide(trial_.call(), trial_.spec().groups.value().ends())) {
    expect_part_repeats(share.call, share.first_row, share.first_column);
  }
}

void Baseline::expect_part_repeats(const Call& call, std::int64_t first_row,
                                   std::int64_t first_column) const {
  const Axes shape{rows_in(call.a.shape()),
                   columns_in(call.b.shape()) / (is_gated(call.options.activation) ? 2 : 1)};
  if (reference::element_count(shape) == 0) return;
  const Outputs out(context_.target().device, {{results_[0].dtype, shape, {}}});
  compare(trial_, out, trial_.run(call, out, Api::plan), first_row, first_column);
}

void Baseline::compare(const Trial& trial, const Outputs& out, const std::string& kernel,
                       std::int64_t first_row, std::int64_t first_column) const {
  const std::vector<reference::HostArray> parts = trial.collect(out, kernel);
  for (std::size_t i = 1; i < parts.size(); ++i) {
    if (std::ranges::mismatch(parts[i].bytes, results_[i].bytes).in1 != parts[i].bytes.end())
      trial.violated(kernel, concat(output_name(i), " has other bits than ", kernel_, " gave it"));
  }
  const reference::HostArray& part = parts[0];
  const std::int64_t size = size_bytes(part.dtype);
  const std::int64_t row_bytes = columns_in(part.shape) * size;
  const std::int64_t rows = std::ssize(part.bytes) / row_bytes;
  std::int64_t different = 0;
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t at = ((first_row + row) * columns_in(results_[0].shape) + first_column) * size;
    const std::byte& wanted = results_[0].bytes.at(static_cast<std::size_t>(at));
    if (std::memcmp(part.bytes.data() + row * row_bytes, &wanted, static_cast<std::size_t>(row_bytes)) != 0)
      ++different;
  }
  if (different != 0) {
    trial.violated(kernel, concat(different, " of the ", rows, " rows from [", first_row, ", ", first_column,
                                  "] on have other bits than ", kernel_, " gave them in a result of ",
                                  reference::to_string(results_[0].shape)));
  }
  context_.record(kernel);
}

}  // namespace tilemul::conformance
