// The values that a case is run on. They depend on shapes, dtypes and the fill alone, never on the order in
// memory or the machine, so a failure repeats anywhere.
#pragma once

#include <functional>

#include "reference/case.hpp"
#include "reference/host_array.hpp"
#include "reference/oracle.hpp"

namespace tilemul::reference {

enum class Fill : std::uint8_t {
  integers,    // From -4 to 4. Sums are exact.
  random,      // Bell-shaped, and scaled to keep sums where activations curve. All of int8's range.
  positive,    // The magnitudes of those, so that rounding errors add up.
  constant,    // 1/32 times 3, which a short accumulator stops adding. -128 times -128 for int8.
  non_finite,  // Integers, with a few NaNs and infinities at the edges and inside.
};

[[nodiscard]] std::string_view name(Fill fill);
[[nodiscard]] Inputs inputs_of(Fill fill);

// An array's values, with extent 1 on repeated axes, and how it is to lie in memory.
struct Operand {
  HostArray values;
  Axes shape;
  Storage storage;

  [[nodiscard]] View view() const { return broadcast(values.view(), shape); }
};

class Operands {
 public:
  Operands(Case spec, Fill fill);

  [[nodiscard]] const Case& spec() const { return spec_; }
  [[nodiscard]] const std::optional<Operand>& c() const { return c_; }

  // The case's arguments, with each array wherever `place` puts it.
  [[nodiscard]] Call call(const std::function<View(const Operand&)>& place = &Operand::view) const;

 private:
  Case spec_;
  Operand a_;
  Operand b_;
  std::optional<Operand> bias_;
  std::optional<Operand> c_;
  std::optional<Operand> alpha_;
  std::optional<Operand> out_scale_;
};

}  // namespace tilemul::reference
