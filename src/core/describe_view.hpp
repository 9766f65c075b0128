// From one view to a Layout. These run on every call, so they allocate and format nothing unless they fail.
#pragma once

#include <algorithm>
#include <bit>

#include "core/arrays.hpp"
#include "core/problem.hpp"
#include "core/text.hpp"

namespace tilemul {

// The device that all arrays of a call must be on, and the argument that says so.
struct Home {
  Device device;
  const char* subject;
};

template <class Void>
[[nodiscard]] bool is_empty(const BasicView<Void>& view) {
  return std::ranges::count(view.shape, 0) > 0;
}

[[nodiscard]] inline bool has_one_element(const Axes& shape) {
  return std::ranges::count(shape, 1) == shape.size();
}

[[nodiscard]] inline int alignment_of(const void* data) {
  return 1 << std::countr_zero(reinterpret_cast<std::uintptr_t>(data) | max_alignment_bytes);
}

// Counted from the last, each extent is the target's or 1.
[[nodiscard]] inline bool broadcasts_to(const Axes& shape, const Axes& target) {
  const int lacking = target.size() - shape.size();
  bool fits = lacking >= 0;
  for (int axis = 0; fits && axis < shape.size(); ++axis) {
    fits = shape[axis] == 1 || shape[axis] == target[lacking + axis];
  }
  return fits;
}

// Returns the pointer to pass on: null for an empty array, whose own may be anything.
template <class Void>
Void* checked_data(ArrayName subject, const BasicView<Void>& view, Home home) {
  if (view.device != home.device) {
    fail(ErrorCode::invalid_argument, subject, " is on device ", name(view.device), " but ", home.subject,
         " is on ", name(home.device), "; move them to one device");
  }
  if (view.strides.size() != view.shape.size()) {
    fail(ErrorCode::invalid_argument, subject, " has shape ", axes_text(view.shape), " but strides ",
         axes_text(view.strides), "; give one stride for each axis");
  }
  if (is_empty(view)) return nullptr;
  if (view.data == nullptr) {
    fail(ErrorCode::invalid_argument, subject, " is a null pointer, but has shape ", axes_text(view.shape));
  }
  if (alignment_of(view.data) < size_bytes(view.dtype)) {
    fail(ErrorCode::invalid_argument, subject, " has dtype ", name(view.dtype),
         ", but its address is not aligned to ", size_bytes(view.dtype),
         " bytes; copy it to an aligned array");
  }
  return view.data;
}

// For an array outside a Problem: checked_data(), and that no extent is negative and the strides fit in
// memory.
void check_view(ArrayName subject, const View& view, Home home);

// Of a view that is not empty.
[[nodiscard]] Footprint footprint_of(const View& view);

// What a view's axes stand for: its last are the rows and the columns, where it has them, and those before
// are the last of the batch axes.
struct AxisRoles {
  int batch_axes = 0;
  bool has_rows = true;
  bool has_columns = true;
};

// `layout` is a new one. Returns what checked_data() does.
template <class Void>
Void* describe_view(ArrayName subject, const BasicView<Void>& view, Home home, AxisRoles roles,
                    Layout& layout) {
  Void* const data = checked_data(subject, view, home);
  layout.dtype = view.dtype;
  layout.alignment_bytes = alignment_of(data);
  if (data == nullptr) return nullptr;
  int axis = view.shape.size();
  const auto next_stride = [&view, &axis] {
    --axis;
    return axis >= 0 && view.shape[axis] > 1 ? view.strides[axis] : 0;
  };
  if (roles.has_columns) layout.column_stride = next_stride();
  if (roles.has_rows) layout.row_stride = next_stride();
  for (auto batch = static_cast<std::size_t>(roles.batch_axes); batch-- > 0;)
    layout.batch_strides[batch] = next_stride();
  return data;
}

}  // namespace tilemul
