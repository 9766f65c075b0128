// An array on a device whose memory repeats a short pattern. Filling it takes a few copies however large it
// is, and the host knows every element without holding it.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "core/footprint.hpp"
#include "runtime/scratch.hpp"

namespace tilemul::runtime {

class PatternArray {
 public:
  // Prime, so that no usual stride makes two lines alike.
  static constexpr std::int64_t period = 16381;

  // `footprint` is that of the array at address 0. The copies lie one after another.
  PatternArray(Backend& backend, Device device, const Layout& layout, const Footprint& footprint,
               int copies = 1);

  // Calls `next` for each value of the pattern.
  void fill(const std::function<double()>& next);

  // Counts copies round and round.
  [[nodiscard]] void* data(int copy = 0) const;

  // What fill() put this many elements from data(), and what is there now. The offsets to read ascend.
  [[nodiscard]] double filled(std::int64_t offset) const;
  [[nodiscard]] std::vector<double> read(std::span<const std::int64_t> offsets) const;

 private:
  Backend& backend_;
  Device device_;
  DType dtype_;
  std::int64_t origin_bytes_;
  std::int64_t origin_elements_;
  std::int64_t copy_bytes_;
  int copies_;
  Scratch memory_;
  std::vector<double> pattern_;
};

}  // namespace tilemul::runtime
