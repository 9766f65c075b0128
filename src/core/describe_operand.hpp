// From an Operand that is not dense to its Layout and Encoding.
#pragma once

#include <optional>

#include "core/views.hpp"

namespace tilemul {

// Where an operand stands in a product.
struct OperandPlace {
  const char* subject;
  Home home;
  int batch_axes;
  bool k_is_last;                          // True of a.
  std::optional<std::int64_t> k_groups{};  // G, along a ragged K.
};

// The members of a Description that stand for one operand.
struct OperandFields {
  Layout& layout;
  Encoding& encoding;
  const void*& data;
  EncodingArguments& parts;
};

// Checks the parts' dtypes and shapes against each other. Their strides are check_problem()'s affair.
void describe_encoded(const Operand& operand, const OperandPlace& place, const OperandFields& fields);

}  // namespace tilemul
