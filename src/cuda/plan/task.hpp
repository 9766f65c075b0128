// A request as the kernels see it: what TMA can reach directly, what must be repacked first, and how much of
// the problem one launch covers. None of it depends on the choice of tile.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "core/backend.hpp"
#include "cuda/device/common/interface.cuh"
#include "cuda/plan/hardware.hpp"

namespace tilemul::cuda {

// Numbers for each axis of the result: the batch axes, aligned to the right, then m and n. A launch covers
// the last four; the host loops over the others.
using ResultAxes = std::array<std::int64_t, max_batch_axes + 2>;
inline constexpr std::size_t outer_batch_axis = max_batch_axes - 2;
inline constexpr std::size_t inner_batch_axis = max_batch_axes - 1;
inline constexpr std::size_t m_axis = max_batch_axes;
inline constexpr std::size_t n_axis = max_batch_axes + 1;

// An array's strides, in elements.
struct Array {
  device::Element element{};
  ResultAxes strides{};
  std::int64_t k_stride = 0;
  std::int64_t up_offset = 0;
  int alignment_bytes = 1;

  bool operator==(const Array&) const = default;
};

// `a` or `b`.
struct Input {
  Array array;
  std::size_t axis = m_axis;  // The one that it shares with the result.
  int halves = 1;             // 2 for the gates and the ups of `b`.
  bool repacked = false;
  bool mn_major = false;  // As wgmma finds it, so never after repacking.

  bool operator==(const Input&) const = default;
};

struct Task {
  Hardware hardware;
  int sms = 0;  // That we may use.
  bool may_split = false;
  int least_splits = 1;  // More than 1 where an int32 sum over the whole of K could overflow.

  ResultAxes extents{};
  ResultAxes panel{};  // The extents of one launch. Usually the whole problem.
  std::int64_t k = 0;

  Input a;
  Input b;
  Array out;
  Array bias;
  Array c;
  bool out_by_tma = false;
  bool out_m_major = false;
  device::Formula formula{};  // Unswapped, with every addend walked as `strided`.

  [[nodiscard]] int input_bytes() const { return device::size_of(a.array.element); }
  [[nodiscard]] bool limits_sms() const { return sms < hardware.sm_count; }

  bool operator==(const Task&) const = default;
};

// Why no kernel can serve the request on this hardware, if that is so.
[[nodiscard]] std::optional<std::string> refusal_of(const Request& request, const Hardware& hardware);

// For a request that refusal_of() accepts.
[[nodiscard]] Task make_task(const Request& request, const Hardware& hardware);

// Of the operands and the result, counting a broadcast batch once. The workspace may be 64 MiB more than
// this.
[[nodiscard]] double problem_bytes(const Task& task);

[[nodiscard]] device::Element element_of(DType dtype);

// The K-major copy of an input that a panel needs in scratch.
struct Repacked {
  Array array;
  std::int64_t outer_batches = 1;
  std::int64_t inner_batches = 1;
  std::int64_t bytes = 0;  // A multiple of 128; 0 if the input is used where it lies.
};

[[nodiscard]] Repacked repacked(const Task& task, const Input& input, const ResultAxes& panel);

// Of both inputs together.
[[nodiscard]] std::int64_t repacked_bytes(const Task& task, const ResultAxes& panel);

}  // namespace tilemul::cuda
