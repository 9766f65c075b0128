// How a grouped multiply divides its operands. The arrays are on the operands' device, and are read when the
// kernel runs.
//
//   Form      a          b          out        Given     Group g, where s = [offsets[g - 1], offsets[g])
//   ragged M  [T, K]     [G, K, N]  [T, N]     offsets   out[s, :] = a[s, :] @ b[g]
//   ragged N  [G, M, K]  [K, T]     [M, T]     offsets   out[:, s] = a[g] @ b[:, s]
//   ragged K  [M, T]     [T, N]     [G, M, N]  offsets   out[g] = a[:, s] @ b[s, :]
//   masked    [G, M, K]  [G, K, N]  [G, M, N]  counts    out[g, :counts[g]] = a[g, :counts[g]] @ b[g]
//   batched   [G, M, K]  [G, K, N]  [G, M, N]  neither   out[g] = a[g] @ b[g]
//
// What no group covers of `out` is set to zero. `c` broadcasts against the product, as ever. A `bias` with
// two axes has one line for each group: it is [G, M] for ragged N, and else [G, N]. With one axis, it lies
// along the product's columns.
#pragma once

#include <optional>

#include "tilemul/view.hpp"

namespace tilemul {

struct Groups {
  std::optional<View> offsets{};  // int32 or int64 [G]: where each group ends. The first starts at 0.
  std::optional<View> counts{};   // int32 or int64 [G].
  // int32 or int64 [T]. For ragged M, a stands for a[rows], and for ragged K, b stands for b[rows]. That
  // operand may have any number of rows. Such a b is dense, and has at least 16 bits.
  std::optional<View> rows{};
  // For ragged M, [T], or masked, [G, M]: multiplies each row of the result, after out_scale and before
  // rounding.
  std::optional<View> row_weights{};
};

}  // namespace tilemul
