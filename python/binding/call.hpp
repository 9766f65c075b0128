// One multiply as Python asked for it: its arguments turned into operands and options, and the ways to go on.
#pragma once

#include <optional>
#include <string>

#include "arrays.hpp"
#include "epilogue.hpp"
#include "tilemul/convert.hpp"
#include "tilemul/matmul.hpp"
#include "tilemul/plan.hpp"

namespace tilemul::python {

// None means that a keyword was not given.
struct Keywords {
  nb::handle bias = Py_None;
  nb::handle c = Py_None;
  nb::handle alpha = Py_None;
  nb::handle beta = Py_None;
  nb::handle activation = Py_None;
  nb::handle gate_layout = Py_None;
  nb::handle out = Py_None;
  nb::handle out_dtype = Py_None;
  nb::handle out_scale = Py_None;
  nb::handle reduction = Py_None;
  nb::handle tf32 = Py_None;
  nb::handle fast_accum = Py_None;
  nb::handle kernel = Py_None;
  nb::handle epilogue = Py_None;
};

struct GroupKeywords {
  nb::handle offsets = Py_None;
  nb::handle counts = Py_None;
  nb::handle rows = Py_None;
  nb::handle row_weights = Py_None;
};

struct Verb {
  bool is_linear = false;
  bool is_grouped = false;  // Any of the group keywords makes it so, too.

  [[nodiscard]] const char* left_name() const { return is_linear ? "x" : "a"; }
  [[nodiscard]] const char* right_name() const { return is_linear ? "w" : "b"; }
};

// Lives within one Python call, and borrows that call's references. The GIL is released while the library
// plans or runs.
class Call {
 public:
  Call(Arrays& arrays, Verb verb, nb::handle left, nb::handle right, const Keywords& keywords,
       const GroupKeywords& group_keywords = {});

  // Returns the result, which is `out` if that was given.
  [[nodiscard]] nb::object run();

  [[nodiscard]] Explanation explain();

  // Throws what run() would for the arguments themselves.
  void check();

  // Compiles and caches the plan, runs nothing, and returns the kernel's name.
  [[nodiscard]] std::string prepare();

  // For a caller that runs the multiply itself: the first allocates the result, and the second returns it.
  [[nodiscard]] Multiply begin();
  [[nodiscard]] nb::object finish();

 private:
  [[nodiscard]] std::optional<Groups> to_groups(Verb verb, const GroupKeywords& keywords);
  [[nodiscard]] Scalar to_scalar(Argument argument);
  [[nodiscard]] Options to_options(const Keywords& keywords);
  [[nodiscard]] Axes shape_of_result() const;
  [[nodiscard]] DType dtype_of_result() const;
  void require_out_dtype(DType dtype) const;
  [[nodiscard]] MutableView borrow_out();
  [[nodiscard]] MutableView out_for_planning();
  [[nodiscard]] MutableView out_for_running();
  [[nodiscard]] std::vector<ArraySpec> arrays_of_epilogue() const;
  [[nodiscard]] MutableView borrow_results();
  [[nodiscard]] MutableView place_results(bool is_running);
  [[nodiscard]] Description describe(const MutableView& out) const;

  Arrays& arrays_;
  nb::handle out_;
  nb::handle out_dtype_;
  Operand a_;
  Operand b_;
  std::optional<Groups> groups_;
  std::optional<GivenEpilogue> epilogue_;
  Options options_;
  std::vector<nb::object> stored_;  // The arrays that an epilogue program stores.
  nb::object result_;
};

}  // namespace tilemul::python
