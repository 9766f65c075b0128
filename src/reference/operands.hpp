// All the arrays of a case, filled.
#pragma once

#include "reference/input.hpp"

namespace tilemul::reference {

class Operands {
 public:
  Operands(Case spec, Fill fill);

  [[nodiscard]] const Case& spec() const { return spec_; }

  // What `out` holds before the call, if that is read.
  [[nodiscard]] const Array* in_place() const;

  // The case's arguments, with each array wherever `place` puts it.
  [[nodiscard]] Call call(const Place& place = &Array::view) const;

 private:
  Case spec_;
  Input a_;
  Input b_;
  std::optional<Array> bias_;
  std::optional<Array> c_;
  std::optional<Array> alpha_;
  std::optional<Array> out_scale_;
  std::optional<Array> offsets_;  // Or the counts.
  std::optional<Array> rows_;
  std::optional<Array> row_weights_;
  std::vector<std::optional<Array>> arguments_;  // The program's. Unset for a number.
};

}  // namespace tilemul::reference
