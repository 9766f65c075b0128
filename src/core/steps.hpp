// What a plan runs: a list of steps, in order, over the caller's arguments and the buffers that it declares.
// Every back end builds such lists, for multiplies, lists of multiplies and conversions alike.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/slots.h"
#include "tilemul/plan.hpp"

namespace tilemul {

// What one slot holds.
union Value {
  const void* address;
  double number;
};

using Values = std::array<Value, slot_count>;

static_assert(slot_results - slot_arguments == Epilogue::max_arguments);
static_assert(slot_count - slot_results + 1 == 2 * Epilogue::max_results);

[[nodiscard]] constexpr int output_slot(std::size_t output) {
  return output == 0 ? slot_out : slot_results + static_cast<int>(output) - 1;
}

// The one place where the public names of the arguments meet their slots.
[[nodiscard]] inline Values values_of(const Arguments& given) {
  Values values;  // NOLINT(cppcoreguidelines-pro-type-member-init): every slot in use is set.
  const auto set = [&values](int first, std::initializer_list<const void*> addresses) {
    for (const void* address : addresses) values[first++].address = address;
  };
  const EncodingArguments& a = given.a_encoding;
  const EncodingArguments& b = given.b_encoding;
  set(slot_a, {given.a, a.scale, a.zeros, a.row_scale, a.positions, a.order});
  set(slot_b, {given.b, b.scale, b.zeros, b.row_scale, b.positions, b.order});
  set(slot_out, {given.out, given.c, given.bias, given.row_weights, given.offsets, given.rows,
                 given.alpha.array, given.out_scale.array});
  values[slot_alpha_number].number = given.alpha.number;
  values[slot_beta_number].number = given.beta;
  values[slot_out_scale_number].number = given.out_scale.number;
  for (std::size_t i = 0; i < given.epilogue.size(); ++i) {
    const auto [number, array] = given.epilogue[i];
    values.at(slot_arguments + i) = array != nullptr ? Value{.address = array} : Value{.number = number};
  }
  for (std::size_t i = 0; i < given.results.size(); ++i)
    values.at(slot_results + i).address = given.results[i];
  return values;
}

// A view of one multiply's slots. Those of the next multiply of a list follow them.
struct Slots {
  const Value* values;

  [[nodiscard]] const void* operator[](int slot) const { return values[slot].address; }
  [[nodiscard]] void* out(int slot = slot_out) const { return const_cast<void*>(values[slot].address); }
  [[nodiscard]] double number(int slot) const { return values[slot].number; }
  [[nodiscard]] Slots of_entry(std::size_t entry) const { return {values + entry * slot_count}; }

  bool operator==(const Slots&) const = default;
};

// A part of the workspace.
struct Buffer {
  std::size_t offset_bytes = 0;
};

// How a GPU's multiply with a ragged M wants its groups listed, as strips of rows that are one tile high.
struct StripFormat {
  std::int32_t strip_length = 0;
  std::uint32_t raster_width = 0;
  std::uint32_t most_strips = 0;
  std::size_t bytes = 0;
};

// What one run gives each of its steps.
struct Frame {
  Slots slots;
  void* workspace;
  Stream stream;
  std::int64_t iteration = 0;  // Of the loop that the step is in.
  // If set, an earlier kernel has listed the strips here, in the list's `strip_format`. The multiply then
  // trusts its indices, and leaves as they are the rows that no group covers.
  std::byte* strips = nullptr;

  [[nodiscard]] std::byte* operator[](Buffer buffer) const {
    return static_cast<std::byte*>(workspace) + buffer.offset_bytes;
  }
};

// Queues work on the frame's stream. It holds all that it needs, and changes nothing of its own.
using Step = std::function<void(const Frame&)>;

// Once it is built, any number of threads may run it at once.
class Steps {
 public:
  // Buffers never overlap. Each starts where the one before it ends, rounded up to the workspace's alignment.
  Buffer add_buffer(std::size_t bytes) {
    const Buffer buffer{round_up(workspace_bytes_, Workspace::alignment_bytes)};
    if (bytes > 0) workspace_bytes_ = buffer.offset_bytes + bytes;
    return buffer;
  }

  void add(Step step) { steps_.push_back(std::move(step)); }

  void add_loop(std::int64_t iterations, std::vector<Step> body) {
    add([iterations, steps = std::move(body)](Frame frame) {
      for (frame.iteration = 0; frame.iteration < iterations; ++frame.iteration) {
        for (const Step& step : steps) step(frame);
      }
    });
  }

  [[nodiscard]] std::size_t workspace_bytes() const { return workspace_bytes_; }

  // The runtime has checked the arguments and the workspace.
  void run(const Frame& frame) const {
    for (const Step& step : steps_) step(frame);
  }

  void run(const Arguments& arguments, void* workspace, Stream stream) const {
    run({{values_of(arguments).data()}, workspace, stream});
  }

  // Set where a kernel is still compiling, and another runs in its place: waits until it is loaded.
  std::function<void()> finish_building;
  // Set where the list can take Frame::strips, and so save a launch.
  std::optional<StripFormat> strip_format;

 private:
  std::vector<Step> steps_;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace tilemul
