// What the host tells the kernel of common/device/expand.cuh. The host includes this file too.
#pragma once

#include "cuda/common/device/interface.cuh"
#include "formats/host_device/matrix.hpp"

namespace tilemul::device {

struct Expansion {
  Repacking copy;
  formats::MatrixFormat format;
  bool skips_blocks;  // Its scales are compact.
};

// Row r of the copy is line first_line + r * line_step of the matrix, whose batch axes are the outer and the
// inner.
struct ExpandParams {
  RepackParams copy;  // Where the lines are stored in another order, its rows are all of the stored ones.
  formats::Matrix matrix;
  int64 first_line;
  int32 line_step;
  int32 lines;
  int32 longest_group;  // That has scales, along a ragged K.
};

}  // namespace tilemul::device
