// The arguments of a multiply as one value, and the plain multiplies that a grouped one stands for. Nothing
// here reads an element, so the views may be on any device.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "reference/case.hpp"
#include "tilemul/groups.hpp"

namespace tilemul::reference {

// The arguments of matmul() or grouped_matmul(), less the output.
struct Call {
  Operand a;
  Operand b;
  Options options;
  std::optional<Groups> groups{};
};

// Of a grouped call, from the ranks of its operands.
[[nodiscard]] Form form_of(const Call& call);
[[nodiscard]] Axes grouped_product_shape(const Call& call);

// Some rows (axis -2) or columns (-1) of a dense or Scaled operand. `first` must start a block.
[[nodiscard]] Operand slice(const Operand& operand, int axis, std::int64_t first, std::int64_t count);

// One group's product, and where it lies in the result seen as one matrix, with the groups' rows end to end.
struct Share {
  Call call;
  std::int64_t first_row = 0;
  std::int64_t first_column = 0;
};

// `ends` holds the offsets, or the counts. The call gathers no rows.
[[nodiscard]] std::vector<Share> divide(const Call& call, std::span<const double> ends);

}  // namespace tilemul::reference
