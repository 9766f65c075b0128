// The bits of one run on random values, which later runs must repeat. Values are drawn in row-major order
// whatever the storage, so cases that differ only in M, batching or storage agree on their first rows.
#pragma once

#include "conformance/harness/test_context.hpp"

namespace tilemul::conformance {

class Baseline {
 public:
  Baseline(TestContext& context, const Case& spec);

  // The names that explain() lists for it.
  [[nodiscard]] std::vector<std::string> candidates() const;

  // Another case, whose rows are the first of this one's. A single row is held to the oracle too.
  void expect_repeated_by(const Case& spec) const;
  void expect_repeated_by_list(const std::vector<Case>& cases) const;

  // Some of this case's rows, multiplied on their own.
  void expect_rows_repeat(std::int64_t first, std::int64_t count) const;

  // Each of its groups, multiplied by matmul().
  void expect_groups_repeat() const;

 private:
  void expect_part_repeats(const Call& call, std::int64_t first_row, std::int64_t first_column) const;
  void compare(const Trial& trial, const Outputs& out, const std::string& kernel, std::int64_t first_row,
               std::int64_t first_column) const;

  TestContext& context_;
  Trial trial_;
  Outputs out_;
  std::string kernel_;
  std::vector<reference::HostArray> results_;
};

}  // namespace tilemul::conformance
