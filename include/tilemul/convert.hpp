// Conversions between dense arrays and the compact operands, with the same bits on every device.
// docs/reference/formats.md has the rounding rules.
//
// All memory is the caller's, and on one device. Arrays may have leading axes, and any strides that
// operand.hpp allows. A result may not share memory with any other array of the call, unless that is stated.
// Work is queued on `stream`; the calls that must look at values to refuse them also wait for it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "tilemul/operand.hpp"

namespace tilemul {

// An array for the caller to allocate, with the strides that a GPU multiplies fastest from.
struct ArraySpec {
  DType dtype;
  Axes shape;
  Axes strides;
  std::size_t bytes;  // With any padding. The memory must be aligned to 16 bytes.

  [[nodiscard]] MutableView at(void* memory, Device device) const {
    return {memory, dtype, shape, strides, device};
  }
};

// Writes the matrix that `operand` stands for, computed in float32, as that or as float16 or bfloat16. A
// Sparse without scales also gives the dtype of its values, exactly.
void to_dense(const Operand& operand, const MutableView& out, Stream stream = {});

struct Quantization {
  Block block{};
  bool power_of_two = false;  // Rounds each scale up to one. A float8_e8m0fnu scale always is.
  // For a ragged K, where x has two axes: as in Groups. The scale then has a leading axis of groups, blocks
  // restart with each group, and what no group covers becomes zero.
  std::optional<View> offsets{};
  int ragged_axis = -1;  // With offsets: -1 for a, [M, T], and -2 for b, [T, N].
  // With offsets: the scale has no axis of groups, and T / block + G blocks along K. Those of group g start
  // at start / block + g. Both quotients round down, and are 0 for a whole axis.
  bool compact_scales = false;
};

// Along a ragged K, unless they are compact, each group has blocks for any length. quantize() takes fewer, if
// no group needs more.
[[nodiscard]] ArraySpec scale_array(const Axes& shape, const Quantization& quantization,
                                    DType scale_dtype = DType::float32);

// x is float32, float16 or bfloat16. `data` has its shape, and the dtypes of `data` and `scale` are any that
// Scaled takes. A multiply is fastest where K is contiguous in `data`, however x lies.
Scaled quantize(const View& x, const Quantization& quantization, const MutableView& data,
                const MutableView& scale, Stream stream = {});

struct Packing {
  PackedFormat format = PackedFormat::int4;
  std::optional<std::int64_t> group_size{};  // Unset: 32 for mxfp4, 16 for nvfp4, else 128.
  bool symmetric = true;                     // Otherwise int4 and int8 get zero points.
};

template <class Array>
struct PackedArrays {
  Array codes;
  Array scale;
  std::optional<Array> zeros{};      // Unless symmetric.
  std::optional<Array> row_scale{};  // For nvfp4: [..., N, 1].
};

// For a weight [..., N, K] of `dtype`, which the scale also has unless the format fixes another.
[[nodiscard]] PackedArrays<ArraySpec> packed_arrays(const Axes& shape, DType dtype, const Packing& packing);

// Rounds a float32, float16 or bfloat16 weight to the nearest codes.
Packed pack(const View& w, const Packing& packing, const PackedArrays<MutableView>& out, Stream stream = {});

// Between Packed::codes and uint8 [..., N, K], with one code in each byte, in the order of the stored
// columns. For the 4-bit formats pack_codes() waits for the stream, and refuses a code above 15.
void pack_codes(const View& codes, PackedFormat format, const MutableView& packed, Stream stream = {});
void unpack_codes(const View& packed, PackedFormat format, const MutableView& codes, Stream stream = {});

// Refuses an `order` that is not a permutation, and waits for the stream if there is one to read. On the CPU,
// and under the setting `check_indices`, every call that is given the weights does this.
void check_order(const Packed& weights, Stream stream = {});

template <class Array>
struct SparseArrays {
  Array values;
  Array positions;
};

// For a matrix [..., N, K] of `dtype`.
[[nodiscard]] SparseArrays<ArraySpec> sparse_arrays(const Axes& shape, DType dtype);

// Waits for the stream, and refuses a group with too many non-zeros, giving its position. -0.0 is a zero. For
// a Scaled, compress its data, and give the result its scale and block.
Sparse compress(const View& w, const SparseArrays<MutableView>& out, Stream stream = {});

[[nodiscard]] std::string_view name(Pruning algorithm);
[[nodiscard]] Pruning parse_pruning(std::string_view text);

// What to make of a pruned matrix [..., N, K]: any of these, all in one pass.
struct Pruned {
  std::optional<MutableView> dense{};  // With +0 in the dropped cells. May be x itself.
  std::optional<SparseArrays<MutableView>> compressed{};
  std::optional<SparseArrays<MutableView>> transposed{};  // Of the transpose, [..., K, N]. Not for magnitude.
  // uint8 [..., N, ceil(K / 8)]: bit j % 8 of byte j / 8 is set where column j is kept.
  std::optional<MutableView> mask{};
};

// x has any dtype that Sparse takes. A float32 matrix can be compressed only under `magnitude`.
void prune(const View& x, Pruning algorithm, const Pruned& out, Stream stream = {});

// The same with a mask that prune() gave. For a compressed result it waits for the stream, and refuses a mask
// that keeps too many cells. In the capture of a graph it cannot, and keeps the first of them.
void apply_mask(const View& x, const View& mask, const Pruned& out, Stream stream = {});

}  // namespace tilemul
