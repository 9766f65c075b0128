// The program around a probe's body.
#include "probe.hpp"

namespace tilemul::simulator {
namespace {

constexpr unsigned max_shared_bytes = 64 << 10;

constexpr const char* opening = R"(
#include "cuda/common/device/float8_bits.cuh"
#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/math.cuh"
#include "cuda/ptx/memory.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/tcgen05.cuh"
#include "cuda/ptx/thread.cuh"
#include "cuda/ptx/tma.cuh"
#include "cuda/ptx/wgmma.cuh"
using tilemul::DType;
using namespace tilemul::device;
using namespace tilemul::device::ptx;
struct Parameters {
  TensorMap maps[2];
  uint32* data;
  uint64 numbers[4];
  uint8 filler[32000];
};
extern "C" __global__ void __launch_bounds__(384, 1) probe(const __grid_constant__ Parameters p) {
  const uint32 thread = thread_index();
  const uint32 block = block_index();
  const uint32 base = shared_base();
)";

}  // namespace

Probe::Probe(const std::string& body, std::uint64_t seed, int compute_capability)
    : Allocations(make_driver({.seed = seed, .compute_capability = compute_capability})) {
  const cuda::Program program{
      .entry = "probe", .source = opening + body + "\n}", .assembly = {}, .target = "sm_90a"};
  kernel_ = driver()->load(0, make_compiler()->compile(program, {}).image, program.entry, max_shared_bytes);
}

Allocations::~Allocations() {
  for (void* memory : allocations_) driver_->release(0, memory, {});
}

void Probe::launch(const cuda::LaunchShape& shape) const {
  driver()->launch(0, kernel_, shape, &parameters, sizeof parameters, {});
}

Words Probe::results(std::size_t count, const cuda::LaunchShape& shape) {
  std::uint32_t* const data = upload(Words(count));
  parameters.data = data;
  launch(shape);
  return {data, data + count};
}

}  // namespace tilemul::simulator
