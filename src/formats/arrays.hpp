// What the functions that describe arrays share with those that fill them.
#pragma once

#include "core/shapes.hpp"
#include "tilemul/convert.hpp"

namespace tilemul::formats {

void check_matrix_shape(const char* subject, const Axes& shape);

[[nodiscard]] std::int64_t group_size_of(const Packing& packing);

}  // namespace tilemul::formats
