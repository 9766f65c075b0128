// One tcgen05.mma of 128 rows in each block: what its descriptors say, and what it computes.
#pragma once

#include <vector>

#include "machine/shared_memory.hpp"
#include "machine/tensor_memory.hpp"

namespace tilemul::simulator {

// A block, as an operation saw it at its issue.
struct IssuedIn {
  const SharedMemory* shared;
  TensorMemory* tensor_memory;
  SharedMemory::Time issued;
  SharedMemory::Time fenced;  // What threads wrote later is not visible to it.

  [[nodiscard]] const std::byte* read(std::uint32_t chunk_address, const char* reader) const;
};

class Tcgen05Multiply {
 public:
  // Issues it in each of the blocks.
  Tcgen05Multiply(const Tcgen05Mma& mma, std::vector<IssuedIn> blocks);

  // Finishes it.
  void operator()() const;

 private:
  void decode();
  [[nodiscard]] bool is_scaled() const { return mma_.block_depth > 0; }
  [[nodiscard]] bool is_float4() const { return mma_.kind == DType::float4_e2m1fn; }
  [[nodiscard]] std::uint32_t line_scales() const { return (is_float4() ? 64 : 32) / mma_.block_depth; }

  // Those that the 16 lanes from `lane` on take.
  [[nodiscard]] std::vector<std::uint8_t> scales_of(TensorMemory& memory, bool is_right,
                                                    std::uint32_t lane) const;

  template <class Make, class Add>
  void multiply(const Make& make, const Add& add) const;

  template <class Visit>
  void for_each_region(const Visit& visit) const;

  Tcgen05Mma mma_;
  std::vector<IssuedIn> blocks_;
  MmaShape shape_{};
};

}  // namespace tilemul::simulator
