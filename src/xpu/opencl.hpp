// The OpenCL loader, opened at first use, and what makes its calls short.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "xpu/opencl_abi.hpp"

namespace tilemul::xpu {

using abi::Handle;

// Fails as `unavailable` if there is no loader.
[[nodiscard]] const abi::Functions& opencl();

// `doing` completes "OpenCL failed while".
void check(abi::Status status, const char* doing);

[[nodiscard]] bool has_extension(Handle device, const char* extension);

// One reference to an OpenCL object.
using Owned = std::unique_ptr<void, abi::Counting*>;

// Calls a function whose last parameter takes its status.
template <class Function, class... Arguments>
[[nodiscard]] Handle create(const char* doing, Function* function, Arguments... arguments) {
  abi::Status status = abi::success;
  Handle handle = function(arguments..., &status);
  check(status, doing);
  return handle;
}

// A property that is a list. `subject` is what the function takes before the room for its answer.
template <class T, class Function, class... Subject>
[[nodiscard]] std::vector<T> query_list(Function* function, Subject... subject) {
  std::size_t bytes = 0;
  check(function(subject..., 0, nullptr, &bytes), "reading a property");
  std::vector<T> values(bytes / sizeof(T));
  check(function(subject..., bytes, static_cast<void*>(values.data()), nullptr), "reading a property");
  return values;
}

template <class Function, class... Subject>
[[nodiscard]] std::string query_text(Function* function, Subject... subject) {
  const std::vector<char> letters = query_list<char>(function, subject...);
  return letters.empty() ? "" : letters.data();
}

template <class T>
[[nodiscard]] T query(abi::GetInfo* function, Handle object, abi::Count property) {
  T value{};
  check(function(object, property, sizeof value, static_cast<void*>(&value), nullptr), "reading a property");
  return value;
}

}  // namespace tilemul::xpu
