// Between Python values and the library's scalars and names. Only their types are checked here.
#pragma once

#include <string>
#include <string_view>

#include "framework.hpp"
#include "tilemul/operand.hpp"
#include "tilemul/options.hpp"

namespace tilemul::python {

[[noreturn]] void refuse_type(Argument argument, std::string_view wanted);
// For a Scaled, Packed or Sparse where only an array will do.
[[noreturn]] void refuse_compact(Argument argument);

[[nodiscard]] bool is_array(Argument argument);

// The text belongs to the Python string.
[[nodiscard]] std::string_view to_text(Argument argument);
[[nodiscard]] bool to_flag(Argument argument);
[[nodiscard]] std::int64_t to_integer(Argument argument);
// `alternative` ends the error's message, for an argument that may be something else too.
[[nodiscard]] double to_number(Argument argument, std::string_view alternative = {});
[[nodiscard]] DType to_dtype(Argument argument);
[[nodiscard]] Block to_block(Argument argument);

// A mode's name, or PyTorch's allow_reduced_precision alone or paired with allow_splitk.
[[nodiscard]] Reduction to_reduction(Argument argument);

[[nodiscard]] nb::str to_str(std::string_view text);

// For messages.
[[nodiscard]] std::string attribute_text(nb::handle value, const char* attribute);
[[nodiscard]] std::string type_text(nb::handle value);

}  // namespace tilemul::python
