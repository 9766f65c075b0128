// The arrays of one Python call, which all belong to one framework, as views and operands.
#pragma once

#include <optional>
#include <vector>

#include "framework.hpp"
#include "tilemul/operand.hpp"

namespace tilemul::python {

// Null for anything but an array of a library that tilemul knows.
[[nodiscard]] const Framework* framework_of(Argument argument);

// `tensor` describes `array`. `dtype` replaces its type, for one that crossed as integers, and `device`
// replaces its device.
[[nodiscard]] MutableView to_view(const nb::dlpack::dltensor& tensor, Argument array,
                                  std::optional<DType> dtype = {}, std::optional<Device> device = {});

[[nodiscard]] nb::tuple to_tuple(const Axes& axes);

[[nodiscard]] nb::handle scaled_class();

// A new array, and its memory.
struct Allocation {
  nb::object array;
  MutableView view;
};

// In Python a Sparse operand's rows are padded to 16 bytes, so that any framework can hold and copy them.
[[nodiscard]] std::int64_t padded_width(std::int64_t width, DType dtype);

// Lives within one Python call, and keeps every view that it gave out valid until then.
class Arrays {
 public:
  // `first` is an array or an operand, and decides the framework.
  explicit Arrays(Argument first);

  [[nodiscard]] MutableView borrow(Argument array, Access access = Access::read);
  [[nodiscard]] std::optional<View> borrow_unless_none(Argument array);

  // A dense array, or one of the classes of _operands.py.
  [[nodiscard]] Operand borrow_operand(Argument operand);

  // `device` is that of the first array. The strides are met as Framework::empty() says.
  [[nodiscard]] Allocation allocate(Device device, const Axes& shape, const Axes& strides, DType dtype);
  [[nodiscard]] Allocation allocate_zeros(const Axes& shape, DType dtype);
  // Unlike the others, this lives only as long as the Allocation.
  [[nodiscard]] Allocation allocate_scratch(Device device, std::size_t bytes) const;

  [[nodiscard]] bool lets_scratch_be_kept() const { return framework_.lets_scratch_be_kept(); }

  [[nodiscard]] Stream current_stream(Device device) const;
  void leave_stream() const { framework_.leave_stream(first_array_, owners_); }
  void finish(nb::handle result, Access access) const { framework_.finish(result, access); }

 private:
  [[nodiscard]] Allocation adopt(nb::object fresh);
  [[nodiscard]] Scaled borrow_scaled(Argument operand);
  [[nodiscard]] Packed borrow_packed(Argument operand);
  [[nodiscard]] Sparse borrow_sparse(Argument operand);

  const char* first_name_;
  nb::object first_array_;
  const Framework& framework_;
  std::vector<nb::object> owners_;  // Stays empty for PyTorch, whose tensors are borrowed as they are.
};

}  // namespace tilemul::python
