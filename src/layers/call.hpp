// One call of a layer. It collects the arrays and options, finds their plan or has one built, and runs it:
//
//   Call call("mlp", {x.device, "x"}, stream);
//   Arrays arrays{call.input("x", x), call.input("w", w), call.output("out", out)};
//   call.options(options.activation, options.reduction);
//   call.run([&](Builder& builder) { check(arrays); builder.linear("w", arrays.x, arrays.w, arrays.out); });
//
// A plan is kept only if it was built without an error, so a layer checks shapes and dtypes as it builds, and
// a warm call repeats none of that. Whatever the building depends on must therefore pass through the Call.
#pragma once

#include <bit>
#include <functional>
#include <optional>
#include <type_traits>
#include <vector>

#include "core/describe_view.hpp"
#include "layers/builder.hpp"

namespace tilemul::layers {

class Call {
 public:
  // `layer` is a string literal. Its address tells the layers' plans apart.
  Call(const char* layer, Home home, Stream stream);

  // Each returns its argument with relocatable addresses, for the Builder.
  [[nodiscard]] View input(ArrayName subject, const View& view);
  [[nodiscard]] Operand input(ArrayName subject, const Operand& operand);
  [[nodiscard]] std::optional<View> input(ArrayName subject, const std::optional<View>& view);
  // An output may share memory with no other array of the call.
  [[nodiscard]] MutableView output(ArrayName subject, const MutableView& view);
  [[nodiscard]] std::optional<MutableView> output(ArrayName subject, const std::optional<MutableView>& view);

  // Numbers, enumerators and optionals of those.
  template <class... Values>
  void options(const Values&... values) {
    (add_to_key(values), ...);
  }

  // The setting for the type of the layer's input also holds for the multiplies that take it in 8 bits.
  [[nodiscard]] Reduction reduction_for(DType input, std::optional<Reduction> given) const;

  void run(const std::function<void(Builder&)>& build) const;

 private:
  struct Array {
    ArrayName subject;
    Footprint footprint;
    bool is_written;
  };

  void* add(ArrayName subject, const View& view, bool is_written);
  void check_overlap() const;

  template <class Value>
  void add_to_key(const Value& value) {
    if constexpr (std::is_floating_point_v<Value>) {
      key_.push_back(std::bit_cast<std::int64_t>(double{value}));
    } else {
      key_.push_back(static_cast<std::int64_t>(value));
    }
  }

  template <class Value>
  void add_to_key(const std::optional<Value>& value) {
    add_to_key(value.has_value());
    if (value) add_to_key(*value);
  }

  const char* layer_;
  Home home_;
  Stream stream_;
  std::vector<std::int64_t> key_;
  std::vector<Array> arrays_;  // Those that have elements.
  std::vector<Value> bases_;   // One for each of arrays_.
};

}  // namespace tilemul::layers
