// What the runtime asks of a device in order to convert arrays on it.
#pragma once

#include "core/nested_steps.hpp"
#include "formats/host_device/job.hpp"

namespace tilemul::formats {

// The arrays whose addresses are not known until a step runs. Params holds those of the others.
struct Places {
  Place dense{};
  Place data{};
  Place scale{};
};

struct Job {
  Device device;
  Constants constants{};
  Params params{};
  // What a fill sets, a find reports in, or the other passes have as `maxima`.
  std::optional<Buffer> scratch{};
  Places places{};

  [[nodiscard]] Job doing(Pass pass) const {
    Job job = *this;
    job.constants.pass = pass;
    return job;
  }

  // Gives a copy of `params` the addresses of one run.
  void bind(const Frame& frame, Params& copy) const;
};

// The items of a job's pass.
struct ItemGrid {
  int64 batches;
  int64 rows;
  int64 columns;

  [[nodiscard]] int64 count() const { return batches * rows * columns; }
};

[[nodiscard]] ItemGrid items_of(const Job& job);

}  // namespace tilemul::formats
