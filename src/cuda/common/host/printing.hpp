// Structs of constants as source text, for a kernel's template argument. Only numbers and the members' names
// are printed, never a user's text.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "core/text.hpp"
#include "cuda/common/device/expand_interface.cuh"

namespace tilemul::cuda {

template <class T>
std::string print(const T& value) {
  if constexpr (std::is_array_v<T>) {
    // Trailing entries that are all zeros are left to the compiler.
    const std::string unused = print(std::remove_extent_t<T>{});
    std::vector<std::string> entries;
    for (const auto& entry : value) entries.push_back(print(entry));
    while (!entries.empty() && entries.back() == unused) entries.pop_back();
    return concat('{', join(entries), '}');
  } else if constexpr (std::is_enum_v<T>) {
    return concat("Enumerator{", static_cast<int>(value), '}');
  } else if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else {
    static_assert(std::is_integral_v<T>, "list this struct's members with TILEMUL_PRINT_MEMBERS");
    return concat(value, sizeof value == 8 ? "ULL" : "");
  }
}

// `names` is the members' names, with a comma and a space between them.
template <class... Members>
std::string print_members(std::string_view names, const Members&... members) {
  const auto next_name = [&names] {
    const std::string_view first = names.substr(0, names.find(','));
    names.remove_prefix(std::min(first.size() + 2, names.size()));
    return first;
  };
  return concat('{', join(std::array{concat('.', next_name(), " = ", print(members))...}), '}');
}

// No member can be forgotten or misplaced: the structured binding checks their number, and the kernel's
// compiler the names and the order of the designated initialisers.
#define TILEMUL_PRINT_MEMBERS(Struct, ...)           \
  template <>                                        \
  inline std::string print(const Struct& value) {    \
    const auto& [__VA_ARGS__] = value;               \
    return print_members(#__VA_ARGS__, __VA_ARGS__); \
  }

TILEMUL_PRINT_MEMBERS(device::EpilogueInput, access, element, kind, paired, index)
TILEMUL_PRINT_MEMBERS(device::EpilogueOutput, kind, element, paired, reduced, array, scale, power_of_two,
                      block_m, block_n)
TILEMUL_PRINT_MEMBERS(device::EpilogueConfig, sum, number, paired, gathers, a_scale, b_scale, input_count,
                      result_count, array_count, inputs, results)
TILEMUL_PRINT_MEMBERS(device::Clearing, count, bytes)
TILEMUL_PRINT_MEMBERS(device::Folding, kind, number)
TILEMUL_PRINT_MEMBERS(device::Decoding, code, layout, scaled, has_zeros, scale, result, mn_major,
                      has_row_scale, table_offset_bytes)
TILEMUL_PRINT_MEMBERS(device::Tiling, tile_m, tile_n, cluster_m, cluster_n)
TILEMUL_PRINT_MEMBERS(device::SchedulerConfig, tiling, tile_k, cluster_k, splits, ragged)
TILEMUL_PRINT_MEMBERS(device::Repacking, element, gathers_rows, gathers_depth, pads_groups)
TILEMUL_PRINT_MEMBERS(formats::MatrixFormat, arrangement, element, scale, has_zeros, has_row_scale, has_order,
                      transposed)
TILEMUL_PRINT_MEMBERS(device::Expansion, copy, format, skips_blocks)

}  // namespace tilemul::cuda
