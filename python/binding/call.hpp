// One multiply as Python asked for it: its arguments turned into views and options, and the ways to go on.
#pragma once

#include <array>
#include <string>

#include "framework.hpp"
#include "tilemul/matmul.hpp"
#include "tilemul/plan.hpp"

namespace tilemul::python {

// None means that a keyword was not given.
struct Keywords {
  nb::handle bias;
  nb::handle c;
  nb::handle alpha;
  nb::handle beta;
  nb::handle activation;
  nb::handle gate_layout;
  nb::handle out;
  nb::handle out_dtype;
  nb::handle out_scale;
  nb::handle reduction;
  nb::handle tf32;
  nb::handle kernel;
};

enum class Verb : std::uint8_t { matmul, linear };

// Lives within one Python call, and borrows that call's references. The GIL is released while the library
// plans or runs.
class Call {
 public:
  Call(Verb verb, nb::handle left, nb::handle right, const Keywords& keywords);

  // Returns the result, which is `out` if that was given.
  [[nodiscard]] nb::object run();

  [[nodiscard]] Explanation explain();

  // Compiles and caches the plan, runs nothing, and returns the kernel's name.
  [[nodiscard]] std::string prepare();

 private:
  [[nodiscard]] MutableView borrow(Argument array, Access access = Access::read);
  [[nodiscard]] View borrow_right(Verb verb, nb::handle right);
  [[nodiscard]] Scalar to_scalar(Argument argument);
  [[nodiscard]] Options to_options(const Keywords& keywords);
  [[nodiscard]] MutableView borrow_out();
  [[nodiscard]] MutableView out_for_planning();
  [[nodiscard]] DType dtype_of_result() const;
  [[nodiscard]] Workspace take_workspace(std::size_t bytes);  // Called without the GIL.

  Argument left_;
  nb::handle out_;
  nb::handle out_dtype_;
  const Framework& framework_;
  std::array<nb::object, 8> owners_;  // Both operands, bias, c, two scalars, the result and the workspace.
  std::size_t owner_count_ = 0;
  View a_;
  View b_;
  Options options_;
  nb::object workspace_;
};

}  // namespace tilemul::python
