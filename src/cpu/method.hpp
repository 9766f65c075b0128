// The ways to run a product with one instruction set: when each applies, and roughly what it costs.
//
// Nothing here knows the number of threads, so that neither the choice nor the bits can depend on it.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "core/backend.hpp"
#include "cpu/recipe.hpp"

namespace tilemul::cpu {

inline constexpr std::array all_methods{Method{Path::packed, false},  Method{Path::packed, true},
                                        Method{Path::rows, false},    Method{Path::rows, true},
                                        Method{Path::dots, false},    Method{Path::dots, true},
                                        Method{Path::columns, false}, Method{Path::columns, true}};

[[nodiscard]] std::string kernel_name(std::string_view isa, Method method);

// Empty if the recipe, which is for this request, may serve it.
[[nodiscard]] std::string_view objection(const Request& request, const InstructionSet& isa,
                                         const Recipe& recipe);

// Of a product or a tile, oriented as the recipe's problem is.
struct Extents {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
};

// The time that one core takes for a tile of the result.
[[nodiscard]] double tile_cycles(const Recipe& recipe, Extents tile);

// The same for one matrix of any size.
[[nodiscard]] double product_cycles(const Recipe& recipe, Extents product);

// The same for the whole problem, if its groups are equal and full.
[[nodiscard]] double total_cycles(const Recipe& recipe);

}  // namespace tilemul::cpu
