// What the host tells the kernel of convert/device/requantize.cuh. The host includes this file too.
#pragma once

#include "cuda/common/device/interface.cuh"

namespace tilemul::device::convert {

struct Requantizing {
  DType code;
  DType scale;
  bool has_zeros;
  bool has_row_scale;
};

// The arrays' rows are those of the weights, and their inner batches the experts.
struct RequantizeParams {
  Sweep sweep;  // A warp for each row.
  Strided codes;
  Strided scales;
  Strided zeros;
  Strided row_scales;
  Strided out;  // Its rows have room for whole units.
  Strided out_scales;
  uint32 rows;
  uint32 row_units;  // Of `out`.
  uint32 row_groups;
  Divisor group_size;
};

inline constexpr int requantize_threads = 128;

}  // namespace tilemul::device::convert
