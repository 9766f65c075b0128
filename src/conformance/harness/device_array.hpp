// Arrays in a back end's memory, laid out as a case asks. Every byte that is not an element holds poison: NaN
// in each floating-point dtype but an FP8 output, and never zero.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "reference/fill.hpp"

namespace tilemul::conformance {

enum class Access : std::uint8_t {
  read,   // The allocation ends with the last element, so a memory checker sees any read past it.
  write,  // Wide margins catch stray writes. The poison differs, so that even a copy of an input's shows.
};

class DeviceArray {
 public:
  // The elements start as poison too.
  DeviceArray(Device device, DType dtype, const Axes& shape, const reference::Storage& storage,
              Access access);
  DeviceArray(Device device, const reference::Array& array, const reference::Storage& storage, Access access);

  [[nodiscard]] MutableView view() const;

  struct Contents {
    reference::HostArray elements;
    std::int64_t stray_bytes = 0;  // Those between and around the elements that have changed.
  };
  [[nodiscard]] Contents read() const;

  // Whether every byte is as it was made.
  [[nodiscard]] bool is_unchanged() const;

 private:
  struct Release {
    Device device;
    void operator()(std::byte* memory) const;
  };

  void lay_out(const reference::Storage& storage, Access access);
  void upload();
  [[nodiscard]] std::vector<std::byte> download() const;
  [[nodiscard]] MutableView view_in(std::vector<std::byte>& image) const;

  // The memory is a row of equal slabs, and nothing between them is ever touched. Only a far array has more
  // than one. The host's image of it has the slabs side by side.
  struct Spacing {
    Axes strides;
    std::int64_t origin_bytes = 0;  // Of the element whose indices are all zero.
  };

  Device device_;
  DType dtype_;
  Axes shape_;
  Spacing on_device_;
  Spacing in_image_;
  std::int64_t slabs_ = 1;
  std::int64_t slab_bytes_ = 0;
  std::int64_t slab_pitch_bytes_ = 0;
  std::vector<std::byte> image_;
  std::unique_ptr<std::byte, Release> memory_;
};

}  // namespace tilemul::conformance
