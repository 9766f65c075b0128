// Decodes a patch of contiguous codes in one pass, with its scales, to the type that the kernels multiply.
//
// A *writer* is made from a group's scale and zero point, and decodes `columns` positions at a time:
//   writer(run, position, to)  stores them as its Element.
#pragma once

#include "cpu/simd/codes.hpp"
#include "cpu/simd/scales.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

template <class Codec>
class FloatWriter {
 public:
  using Element = float;
  static constexpr int columns = Codec::columns;
  static constexpr int code_bits = Codec::code_bits;
  static constexpr float usual_zero = Codec::usual_zero;

  FloatWriter(float scale, float zero) : codec_(zero), scale_(scale) {}

  void operator()(const std::byte* run, std::int64_t position, std::byte* to) const {
    constexpr int vectors = columns / lanes<float>;
    Floats values[vectors];
    unrolled<vectors>([&](int i) { values[i] = vector(run, position, i); });
    unrolled<vectors>([&](std::int64_t i) { store(to + i * vector_bytes, values[i]); });
  }

 protected:
  [[nodiscard, gnu::always_inline]] Floats vector(const std::byte* run, std::int64_t position,
                                                  int index) const {
    return times_unit<Codec>(codec_(run, position, index)) * scale_;
  }

 private:
  Codec codec_;
  float scale_;
};

// Runs are too short for the hardware to foresee, so each asks for the same place in a later one.
inline std::int64_t bytes_to_later_run(const Plane& plane, Indices runs) {
  constexpr std::int64_t runs_ahead = 4;
  return runs_ahead * runs.step * plane.runs.stride;
}

// The scales of one run may be pages apart, whereas those of neighbouring runs share a cache line. So they
// are read for several runs at once, into tables of [group][run].
template <class Writer>
class GroupDecoder {
 public:
  static void run(const Encoded& from, const Patch& patch, const Staging& to) {
    const Axis groups{0, from.scale.data != nullptr ? from.scale.positions.block : endless_block};
    const std::int64_t end_group = block_of(groups, patch.end - 1) + 1;
    for (std::int64_t done = 0; done < patch.runs.count; done += most_runs) {
      const Indices runs{patch.runs.first + done * patch.runs.step, patch.runs.step,
                         smaller(most_runs, patch.runs.count - done)};
      for (std::int64_t group = block_of(groups, patch.first); group < end_group; group += most_groups) {
        const GroupDecoder decoder(from, runs,
                                   {group, groups.block, smaller(most_groups, end_group - group)});
        for (std::int64_t i = 0; i < runs.count; ++i)
          decoder.decode_run(patch, i, to.data + (done + i) * to.run_stride);
      }
    }
  }

 private:
  static constexpr std::int64_t most_runs = 16;
  static constexpr std::int64_t most_groups = 128;
  static constexpr std::int64_t element_bytes = bytes_of<typename Writer::Element>;
  using Table = float[most_groups][most_runs];

  // The step of `groups` is their length.
  GroupDecoder(const Encoded& from, Indices runs, Indices groups)
      : from_(from), runs_(runs), groups_(groups) {
    read(from.scale, groups, 1, scales_);
    if constexpr (Writer::usual_zero != 0) read(from.zeros, groups, Writer::usual_zero, zeros_);
    if (from.row_scale.data == nullptr) return;
    float row_scales[1][most_runs] = {};
    read(from.row_scale, {0, 1, 1}, 1, row_scales);
    for (std::int64_t group = 0; group < groups.count; ++group) {
      for (std::int64_t i = 0; i < runs.count; i += lanes<float>) {
        auto* const scales = reinterpret_cast<std::byte*>(&scales_[group][i]);
        store(scales, load<Floats>(scales) * load<Floats>(bytes_in(row_scales[0][i])));
      }
    }
  }

  void read(const Plane& plane, Indices groups, float absent, float (*to)[most_runs]) const {
    if (plane.data == nullptr) {
      for (std::int64_t i = 0; i < groups.count; ++i) {
        for (float& each : to[i]) each = absent;
      }
      return;
    }
    const std::int64_t stride = plane.positions.stride;
    read_table({plane.data + groups.first * stride, plane.dtype, plane.runs, runs_, groups.count, stride,
                to[0], most_runs});
  }

  [[gnu::noinline, gnu::flatten]] void decode_run(const Patch& patch, std::int64_t index,
                                                  std::byte* to) const {
    const std::byte* const run = run_of(from_.values, runs_.first + index * runs_.step);
    const std::byte* const later = run + bytes_to_later_run(from_.values, runs_);
    const Indices groups = groups_;
    const std::int64_t first = patch.first;
    const std::int64_t last = patch.end;
    // Only a Packed is stored in whole units.
    const std::int64_t whole = from_.storage == Storage::packed ? last : last - last % Writer::columns;
    const auto writer_of = [&](std::int64_t group) {
      return Writer(scales_[group][index], Writer::usual_zero != 0 ? zeros_[group][index] : 0);
    };
    std::int64_t end = groups.first * groups.step;
    std::int64_t position = end > first ? end : first;
    const auto write = [&](const Writer& writer) {
      prefetch_to_l2(later + (position * Writer::code_bits >> 3));
      writer(run, position, to + (position - first) * element_bytes);
    };
    if (groups.step == Writer::columns && whole == last) {
#pragma GCC unroll 2
      for (std::int64_t group = 0; group < groups.count; ++group, position += Writer::columns)
        write(writer_of(group));
      return;
    }
    for (std::int64_t group = 0; group < groups.count; ++group) {
      const Writer writer = writer_of(group);
      end += groups.step;
      for (const std::int64_t stop = smaller(end, whole); position < stop; position += Writer::columns)
        write(writer);
    }
    if (position >= smaller(end, last)) return;
    std::byte padded[decoding_step];
    copy_padded(padded, decoding_step, 1, run + position, 0, last - position, 1);
    writer_of(groups.count - 1)(padded, 0, to + (position - first) * element_bytes);
  }

  Table scales_;
  Table zeros_;
  const Encoded& from_;
  Indices runs_;
  Indices groups_;
};

// Returns whether the operand is of a kind that a codec reads.
template <template <class Codec> class Writer>
bool decode_groups(const Encoded& from, const Patch& patch, const Staging& to) {
  const auto run = [&]<class Codec>() { GroupDecoder<Writer<Codec>>::run(from, patch, to); };
  if (from.storage == Storage::packed) {
    with_codec(from.format, run);
    return true;
  }
  const bool whole_steps = from.scale.data == nullptr || from.scale.positions.block % decoding_step == 0;
  const DType dtype = from.values.dtype;
  const bool has_bytes = dtype == DType::int8 || dtype == DType::float8_e4m3fn || dtype == DType::float8_e5m2;
  if (from.storage != Storage::plain || !has_bytes || from.values.positions.stride != 1 || !whole_steps)
    return false;
  with_byte_codec(dtype, run);
  return true;
}

}  // namespace tilemul::cpu::TILEMUL_ISA
