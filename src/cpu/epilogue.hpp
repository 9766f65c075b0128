// Runs an EpilogueCode: over the sums of each tile while they are still in the cache, over what no group
// covers, and at last over the partial results of its reductions.
#pragma once

#include <array>

#include "cpu/product.hpp"

namespace tilemul::cpu {

// Finished sums, and where in the result they belong. Their padding reaches to a whole vector.
struct Strip {
  std::byte* sums;
  std::int64_t stride;
  std::int64_t up_offset;
  DType dtype;
  std::int64_t first_row;
  std::int64_t first_column;
  std::int64_t rows;
  std::int64_t columns;
};

// For one matrix of the batch.
class TileEpilogue {
 public:
  TileEpilogue(const Product& product, std::int64_t batch, std::byte* scratch);
  TileEpilogue(const TileEpilogue&) = delete;
  TileEpilogue& operator=(const TileEpilogue&) = delete;

  // The strips of a column come from the top down.
  void finish(const Strip& strip);

  [[nodiscard]] std::byte* address(const Access& access, std::int64_t row, std::int64_t column) const {
    return arrays_[access.array] + access.offset + row * access.row_stride + column * access.column_stride;
  }

 private:
  const EpilogueCode& code_;
  Chunk chunk_;
  std::array<std::byte*, EpilogueCode::max_arrays> arrays_;
  std::array<Partials, EpilogueCode::max_reductions> partials_;
  std::array<ValueRows, EpilogueCode::max_values> values_;
};

// For a tile of a gap.
void clear_tile(const Product& product, std::int64_t batch, Range rows, Range columns);

// What Product::partials needs: for this product, and for any that a schedule's whole problem is cut into.
[[nodiscard]] std::int64_t partials_bytes(const Product& product);
[[nodiscard]] std::int64_t most_partials_bytes(const Schedule& schedule);

// After all of the product's tiles. It may be a gap, or have no rows or no columns.
void finish_reductions(const Product& product);

}  // namespace tilemul::cpu
