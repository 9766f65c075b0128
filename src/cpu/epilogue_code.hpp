// A multiply's epilogue program, made ready for one method and instruction set when the plan is made.
#pragma once

#include <vector>

#include "cpu/recipe.hpp"

namespace tilemul::cpu {

struct EpilogueCode {
  // What a call passes, in the order of Chunk::arrays. A number is read from its slot, as an array would be.
  struct Array {
    int slot;
    std::optional<Layout> layout;
  };

  // A matrix or its scales, and what stands there where no group does.
  struct Stored {
    Access access;
    std::int64_t block_columns = 1;
    std::uint32_t gap_bits = 0;
  };

  struct Reduced {
    Access access;
    ResultForm::Kind kind;
    bool is_along;  // Whether it leaves a value for each of the kernel's rows.
    int parts_per_segment;
    bool has_gaps;  // Whether groups divide the axis that remains.
  };

  static constexpr std::size_t max_arrays = Epilogue::max_arguments + 2 * Epilogue::max_results;
  static constexpr std::size_t max_reductions = 2 * Epilogue::max_results;
  static constexpr std::size_t max_values = 2 + Epilogue::max_operations + 4 * Epilogue::max_results;

  DType real;  // Of the arithmetic.
  std::int64_t real_bytes;
  // The first `shared_passes` give the same for every row, and so run once for all the chunks of a column.
  std::vector<Pass> passes;
  std::size_t shared_passes;
  std::vector<Array> arrays;
  std::vector<Stored> stored;
  std::vector<Reduced> reductions;
  Access first_matrix;  // All zeros if it stores none.

  std::int64_t chunk_columns;  // A multiple of segment_columns.
  std::int64_t chunk_bytes;    // Of one value.
  std::int64_t buffers_bytes;
  bool copies_sums;  // Whether all it does is store them, with their own type, in contiguous rows.
};

[[nodiscard]] EpilogueCode make_epilogue_code(const Recipe& recipe);

}  // namespace tilemul::cpu
