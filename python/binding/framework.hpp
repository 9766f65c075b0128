// What the binding needs from an array library: its arrays' memory, its allocator and its stream.
// Everything here is called with the GIL held. A Framework lives until the process ends.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <span>

#include "tilemul/view.hpp"

namespace tilemul::python {

namespace nb = nanobind;

inline constexpr std::uint32_t dlpack_major_version = 1;

// A value that the caller passed, with the name that errors call it by.
struct Argument {
  const char* name;
  nb::handle value;
};

enum class Access : std::uint8_t {
  read,
  write,       // The caller's `out`.
  initialize,  // Fresh from Framework::empty().
};

struct Borrowed {
  MutableView view;
  nb::object owner;  // Keeps the memory alive, where the caller's own reference does not.
};

class Framework {
 public:
  virtual ~Framework() = default;

  [[nodiscard]] virtual Borrowed borrow(Argument array, Access access) const = 0;

  // An array on `device`, which is where `like` lives. It has row-major `strides` if those are asked for, and
  // others as nearly as the framework can. Its memory may be reused in stream order once the last reference
  // is dropped.
  [[nodiscard]] virtual nb::object empty(nb::handle like, Device device, const Axes& shape,
                                         const Axes& strides, DType dtype) const = 0;

  // A dense row-major array where `like` lives.
  [[nodiscard]] virtual nb::object zeros(nb::handle like, const Axes& shape, DType dtype) const = 0;

  // For a call whose first array is `like`. `owners` are those of all that it has borrowed.
  [[nodiscard]] virtual Stream current_stream(Device gpu, nb::handle like,
                                              std::span<const nb::object> owners) const = 0;

  // Called once such a call has queued its work, or has failed, and before the owners are dropped.
  virtual void leave_stream(nb::handle /*like*/, std::span<const nb::object> /*owners*/) const {}

  // Whether an array that tilemul holds for good stays valid, and is used in the default stream's order.
  [[nodiscard]] virtual bool lets_scratch_be_kept() const { return false; }

  // Called once the work that writes `result` has been queued.
  virtual void finish(nb::handle result, Access access) const = 0;
};

[[nodiscard]] std::unique_ptr<Framework> make_torch_framework();
[[nodiscard]] std::unique_ptr<Framework> make_placeholder_framework();
[[nodiscard]] std::unique_ptr<Framework> make_adapted_framework(nb::handle adapter);

}  // namespace tilemul::python
