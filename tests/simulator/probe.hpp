// Runs a few lines of device code on a simulated GPU of their own, to test the simulator itself.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "cuda/common/device/types.cuh"
#include "simulator.hpp"
#include "tilemul/error.hpp"

namespace tilemul::simulator {

using Words = std::vector<std::uint32_t>;

// Device memory that lives as long as this does.
class Allocations {
 public:
  explicit Allocations(std::shared_ptr<cuda::Driver> driver) : driver_(std::move(driver)) {}
  ~Allocations();
  Allocations(const Allocations&) = delete;
  Allocations& operator=(const Allocations&) = delete;

  // A copy in device memory, which the host can also read.
  template <class T>
  T* upload(const std::vector<T>& values) {
    const std::size_t bytes = values.size() * sizeof(T);
    void* const memory = allocations_.emplace_back(driver_->allocate(0, bytes, {}));
    driver_->copy(0, memory, values.data(), bytes);
    return static_cast<T*>(memory);
  }

  [[nodiscard]] const std::shared_ptr<cuda::Driver>& driver() const { return driver_; }

 private:
  std::shared_ptr<cuda::Driver> driver_;
  std::vector<void*> allocations_;
};

class Probe : public Allocations {
 public:
  // What device code sees as `p`.
  struct Parameters {
    std::array<device::TensorMap, 2> maps{};
    void* data = nullptr;  // A uint32* there.
    std::array<std::uint64_t, 4> numbers{};
    std::array<std::byte, 32000> filler{};  // Up to nearly the most that a kernel can take.
  };

  // `body` may use the ptx functions unqualified, `p`, `thread`, `block`, and `base` for shared_base().
  explicit Probe(const std::string& body, std::uint64_t seed = 0, int compute_capability = 90);

  void encode(int map, const cuda::TensorMapSpec& spec) {
    driver()->encode(0, spec, &parameters.maps.at(map));
  }
  void launch(const cuda::LaunchShape& shape) const;

  // Launches with `count` words at p.data, and returns them.
  Words results(std::size_t count, const cuda::LaunchShape& shape);

  Parameters parameters;

 private:
  cuda::KernelHandle kernel_;
};

inline constexpr const char* no_fault = "no fault";

// The message of the Error that `action` throws, if any.
template <class Action>
std::string fault_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return no_fault;
}

}  // namespace tilemul::simulator
