// What the functions that describe arrays share with those that fill them.
#pragma once

#include "tilemul/convert.hpp"

namespace tilemul::formats {

[[nodiscard]] inline Axes with_columns(Axes shape, std::int64_t columns) {
  shape[shape.size() - 1] = columns;
  return shape;
}

void check_matrix_shape(const char* subject, const Axes& shape);

[[nodiscard]] std::int64_t group_size_of(const Packing& packing);

}  // namespace tilemul::formats
