// What the host tells the parts that every kernel family shares: constants, printed into the source, and
// parameters, passed at each launch. The host includes this file too.
#pragma once

#include "cuda/device/common/types.cuh"

namespace tilemul::device {

enum class Activation : uint8 { none, relu, gelu, gelu_tanh, silu, swiglu, geglu, swiglu_clamped };

constexpr bool is_gated(Activation activation) { return activation >= Activation::swiglu; }

// How a tile reads the bias or c.
enum class Walk : uint8 {
  absent,
  per_row,     // One value serves a whole row.
  per_column,  // One value serves a whole column.
  pairs,       // Two neighbouring columns come in one aligned load.
  strided,
};

struct Addend {
  Walk walk;
  Element element;

  constexpr bool operator==(const Addend&) const = default;
};

// The epilogue: out = activation(alpha * sum + bias + beta * c) * out_scale.
struct Formula {
  Element sum;
  Element out;
  bool has_alpha;
  Addend bias;
  Addend c;
  Activation activation;
  bool has_out_scale;

  constexpr bool operator==(const Formula&) const = default;
};

// A batch of matrices. Strides count elements.
struct Strided {
  void* data;
  int64 row_stride;
  int64 column_stride;
  int64 inner_batch_stride;
  int64 outer_batch_stride;
  int64 up_offset;  // From a gate column to its up column.
};

// `number`, unless there is an array.
struct Scalar {
  const void* array;
  Element element;
  float number;
};

struct EpilogueParams {
  int32 rows;
  int32 columns;  // Of out.
  Strided out;
  Strided bias;
  Strided c;
  Scalar alpha;
  Scalar out_scale;
  float beta;
};

// The extent of the result that one block computes, and how many blocks form a cluster.
struct Tiling {
  int32 rows;
  int32 columns;
  int32 cluster_rows;
  int32 cluster_columns;
};

// Divides numbers below 2^31 by a multiply and a shift. The GPU has no divide instruction, and its stand-in
// would leave the tensor cores idle for a thousand cycles between tiles.
class Divisor {
 public:
  Divisor() = default;
  constexpr explicit Divisor(uint32 value) : value_(value) {
    while ((uint64{1} << shift_) < value) ++shift_;
    multiplier_ = static_cast<uint32>(((uint64{1} << (31 + shift_)) + value - 1) / value);
  }

  constexpr uint32 value() const { return value_; }
  constexpr uint32 quotient(uint32 x) const {
    return static_cast<uint32>(uint64{2 * x} * multiplier_ >> 32) >> shift_;
  }
  constexpr uint32 remainder(uint32 x) const { return x - quotient(x) * value_; }

 private:
  uint32 value_ = 1;
  uint32 multiplier_ = 1U << 31;
  uint32 shift_ = 0;
};

// Tiles are visited a band at a time, across the band first, so that a wave's operands stay in L2.
struct TileOrder {
  bool bands_of_rows;
  uint32 band_length;
  uint32 last_band;
  Divisor band_width;
  Divisor last_band_width;
  Divisor band_tiles;
  Divisor batch_tiles;
  Divisor inner_batches;
};

// How the work is dealt out. A tile here is a cluster's, and a step is one stage's worth of K.
//
// The first `whole_tiles` tiles are each summed by one cluster. The rest are laid end to end,
// `tile_pitch_steps` apart, and that line is cut into shares of `share_steps`. Share s leaves its partial
// sums for shared tile t in slot s + t, which no other pair uses. A pitch that is a multiple of the share
// gives split-K, and a pitch of `tile_steps` gives stream-K.
struct WorkPlan {
  TileOrder order;
  uint32 tile_steps;
  uint32 whole_tiles;
  uint32 shared_tiles;
  Divisor tile_pitch_steps;
  Divisor share_steps;
  uint32 shares;
};

// The items of an elementwise kernel, which its threads take in turn.
struct Sweep {
  uint64 items;
  uint32 block_threads;
};

inline constexpr int max_block_threads = 1024;
inline constexpr int repack_chunk_bytes = 16;
inline constexpr int finish_chunk_columns = 4;

struct RepackParams {
  Sweep sweep;
  Strided source;  // Its columns are K.
  void* destination;
  int32 rows;
  int32 depth;
  uint32 row_chunks;
  uint32 row_lanes;  // How many neighbouring threads take neighbouring rows, so that their reads coalesce.
  uint32 row_groups;
  uint32 inner_batches;
};

struct FinishParams {
  Sweep sweep;
  WorkPlan work;
  Tiling tiling;
  bool swapped;  // `work` and `tiling` are then transposed. The partial sums and `epilogue` never are.
  const void* partials;
  EpilogueParams epilogue;
};

}  // namespace tilemul::device
