// The ways to run a product with one set of kernels: when each applies, and roughly what it costs.
//
// Nothing here knows the number of threads, so that neither the choice nor the bits can depend on it.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "core/backend.hpp"
#include "cpu/kernels.hpp"

namespace tilemul::cpu {

enum class Path { packed, rows, dots };  // The last two read B in place.

struct Method {
  Path path;
  bool swapped;  // Computes the transpose of the result, as B' @ A'.
};

inline constexpr std::array all_methods{Method{Path::packed, false}, Method{Path::packed, true},
                                        Method{Path::rows, false},   Method{Path::rows, true},
                                        Method{Path::dots, false},   Method{Path::dots, true}};

[[nodiscard]] std::string kernel_name(std::string_view isa, Method method);

// The problem as the method's loops see it.
[[nodiscard]] Problem oriented(Problem problem, Method method);

// Empty if the method serves the request.
[[nodiscard]] std::string_view objection(const Request& request, const KernelSet& kernels, Method method);

// The time that one core takes for a tile of an oriented problem's result.
[[nodiscard]] double tile_cycles(const Problem& problem, const KernelSet& kernels, Path path,
                                 std::int64_t rows, std::int64_t columns);

// The same for all of it.
[[nodiscard]] double total_cycles(const Problem& problem, const KernelSet& kernels, Path path);

}  // namespace tilemul::cpu
