// From the arguments of each function of tilemul/convert.hpp to its Job. These make every check that needs no
// element, and leave the choice of passes to the caller.
#pragma once

#include "formats/job.hpp"
#include "tilemul/convert.hpp"

namespace tilemul::formats {

// Sets every element of a view that has passed its checks.
[[nodiscard]] Job fill_job(const MutableView& view, uint32 bits);

// Zeroes this many 32-bit words of the workspace.
[[nodiscard]] Job clear_job(Device device, Buffer words, std::int64_t count);

[[nodiscard]] Job to_dense_job(const Operand& operand, const MutableView& out);

// Its `maxima` has strides for an array of the scale's size, and no memory yet.
[[nodiscard]] Job quantize_job(const View& x, const Quantization& quantization, const MutableView& data,
                               const MutableView& scale);

// An array of a Problem, which has passed its checks, and where a step finds it.
struct PlacedArray {
  Layout layout;
  Place place;
};

// The same two jobs, for a plan.
[[nodiscard]] Job fill_job(Device device, const Axes& shape, const PlacedArray& array, uint32 bits);
[[nodiscard]] Job quantize_job(Device device, const Axes& shape, const ResultForm& form, const PlacedArray& x,
                               const PlacedArray& data, const PlacedArray& scale);

[[nodiscard]] Packed packed_of(const View& w, const Packing& packing, const PackedArrays<MutableView>& out);
[[nodiscard]] Job pack_job(const View& w, const Packing& packing, const PackedArrays<MutableView>& out);
[[nodiscard]] Job pack_codes_job(const View& codes, PackedFormat format, const MutableView& packed);
[[nodiscard]] Job unpack_codes_job(const View& packed, PackedFormat format, const MutableView& codes);

[[nodiscard]] Job compress_job(const View& w, const SparseArrays<MutableView>& out);
[[nodiscard]] Job prune_job(const View& x, Pruning algorithm, const Pruned& out);
[[nodiscard]] Job apply_mask_job(const View& x, const View& mask, const Pruned& out);

}  // namespace tilemul::formats
