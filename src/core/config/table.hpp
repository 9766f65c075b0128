// The table of settings.
#pragma once

#include <cstddef>
#include <map>
#include <span>

#include "core/settings.hpp"
#include "tilemul/config.hpp"

namespace tilemul::config {

// Each comment says what get() returns.
enum class Type : std::uint8_t {
  flag,                // bool
  count,               // std::int64_t, never negative
  path,                // std::string
  patterns,            // std::vector<std::string>
  choice,              // std::string, one of the row's choices
  reduction,           // std::string, the name of a Reduction
  optional_reduction,  // The same, or std::monostate.
};

struct Row {
  std::string_view name;
  Type type;
  Value default_value;
  std::vector<Scope> scopes;
  std::string_view help;
  std::vector<std::string_view> choices{};
};

[[nodiscard]] std::span<const Row> rows();

// A setting in one of its scopes. The row is an index into rows().
struct Slot {
  std::size_t row;
  Scope scope;

  auto operator<=>(const Slot&) const = default;
};

// The values that one source gives, each in the form that get() returns.
using Layer = std::map<Slot, Value>;

// An unknown name, or a scope that the setting lacks, is an error.
[[nodiscard]] Slot find_slot(std::string_view setting, Scope scope);

// "deny" or "cuda.deny".
[[nodiscard]] std::string qualified_name(Slot slot);
// "TILEMUL_DENY" or "TILEMUL_CUDA_DENY".
[[nodiscard]] std::string environment_variable(Slot slot);

// Any accepted spelling of a value, in the form that get() returns. Errors call the setting `subject`.
[[nodiscard]] Value normalize(const Row& row, const Value& value, std::string_view subject);

// Stores a normalised value in the row's field.
void assign(Settings& settings, std::size_t row, const Value& value);

// A bad value, or a TILEMUL_ variable that is no setting, is an error.
[[nodiscard]] Layer read_environment();

}  // namespace tilemul::config
