// From an Operand that is not dense to its Layout and Encoding.
#pragma once

#include <optional>

#include "core/describe_view.hpp"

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

// For an operand of a ragged K, which is its axis `k_axis`. The scale's shape decides.
[[nodiscard]] bool has_compact_scales(const Scaled& scaled, int k_axis, std::int64_t groups);

// Checks the parts' dtypes and shapes against each other. Their strides are check_problem()'s affair.
void describe_encoded(const Operand& operand, const OperandPlace& place, const OperandFields& fields);

// Checks an operand that stands in no product, by the rules of a multiply: its parts' devices, pointers,
// dtypes, shapes, strides and alignment. Messages call it `subject`. A View may have any dtype and any number
// of axes. Touches no element.
void check_operand(const char* subject, const Operand& operand);

}  // namespace tilemul
