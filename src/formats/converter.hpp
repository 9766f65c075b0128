// What the runtime asks of a device in order to convert arrays on it.
#pragma once

#include "formats/portable/job.hpp"
#include "tilemul/device.hpp"

namespace tilemul::formats {

struct Job {
  Device device;
  Constants constants{};
  Params params{};

  [[nodiscard]] Job doing(Step step) const {
    Job job = *this;
    job.constants.step = step;
    return job;
  }
};

// The items of a job's step.
struct ItemGrid {
  int64 batches;
  int64 rows;
  int64 columns;

  [[nodiscard]] int64 count() const { return batches * rows * columns; }
};

[[nodiscard]] ItemGrid items_of(const Job& job);

// Thread-safe. Its jobs have at least one item.
class Converter {
 public:
  virtual ~Converter() = default;

  virtual void run(const Job& job, Stream stream) = 0;

  // Does the work of measure_blocks, choose_block_scales and encode_blocks without `maxima`, and writes only
  // the scales of blocks that have elements. Returns false, having done nothing, if it cannot.
  [[nodiscard]] virtual bool quantize_in_one_pass(const Job& /*job*/, Stream /*stream*/) { return false; }
};

}  // namespace tilemul::formats
