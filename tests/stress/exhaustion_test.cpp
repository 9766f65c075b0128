// Running out of memory, at any point of a call, is an exception. Afterwards the same call works.
#include <sys/resource.h>

#include <cstdlib>

#include "runtime/backends.hpp"
#include "stress/heap.hpp"
#include "stress/layers.hpp"
#include "stress/rig.hpp"
#include "tilemul/config.hpp"

namespace tilemul::test {
namespace {

constexpr Shape shape = Layers::largest;

class HostMemory : public Rig {};

// A first call for a layer allocates thousands of times, so later failures are further apart.
TEST_P(HostMemory, MayRunOutAtAnyAllocation) {
  const Layers layers(device(), 0);
  for (const Manner manner : {Manner::plain, Manner::unaligned, Manner::listed}) {
    int failures = 0;
    for (std::int64_t allocations = 0;; allocations += 1 + allocations / 200) {
      runtime::forget_plans();
      try {
        const Ration ration(allocations);
        layers.multiply(shape, manner, {}, 2);
        break;
      } catch (const std::bad_alloc&) {
        ++failures;
      }
    }
    EXPECT_GE(failures, 5);
    EXPECT_TRUE(!computes() || layers.holds(shape, {}, 2));
    layers.multiply(shape, manner);
    EXPECT_TRUE(!computes() || layers.holds(shape));
  }
}

INSTANTIATE_TEST_SUITE_P(On, HostMemory, testing::Values(Where::cpu, Where::idle_gpu),
                         testing::PrintToStringParamName());

// Takes all that the heap has in blocks of this size.
std::vector<void*> hoard(std::size_t bytes, std::vector<void*> blocks) {
  while (blocks.size() < blocks.capacity() && blocks.emplace_back(std::malloc(bytes)) != nullptr) {
  }
  return blocks;
}

// Neither scratch nor a thread's stack is to be had. An error's message still is.
bool survives_a_real_limit() {
  const Layers layers(Device::cpu(), 0);
  config::set("num_threads", std::int64_t{4});
  std::vector<void*> blocks;
  blocks.reserve(1 << 20);
  std::vector<char> spare(16 << 10);
  rlimit usual{};
  getrlimit(RLIMIT_DATA, &usual);
  const rlimit tight{1, usual.rlim_max};
  setrlimit(RLIMIT_DATA, &tight);
  blocks = hoard(4 << 10, std::move(blocks));
  spare = std::vector<char>();
  const bool refused = refuses([&] { layers.multiply(shape, Manner::plain); }, ErrorCode::out_of_memory,
                               {"bytes of host memory"});
  setrlimit(RLIMIT_DATA, &usual);
  layers.multiply(shape, Manner::plain);
  return refused && layers.holds(shape);
}

TEST(HostScratch, MayRunOut) {
  if (is_sanitized) GTEST_SKIP() << "a sanitizer ends the process when it has no memory";
  // A new thread has kept no scratch.
  EXPECT_TRUE(succeeds_in_child([] {
    bool survived = false;
    on_threads(1, [&](int /*thread*/) { survived = survives_a_real_limit(); });
    return survived;
  }));
}

class DeviceMemory : public Rig {};

TEST_P(DeviceMemory, MayRunOut) {
  const Layers layers(device(), 0);
  const Owned stream = make_stream();
  layers.multiply(shape, Manner::plain, stream.get(), 2);
  driver_->is_starved = true;
  EXPECT_REFUSED(layers.multiply(shape, Manner::unaligned, stream.get()), out_of_memory, "scratch");
  driver_->is_starved = false;
  EXPECT_TRUE(layers.holds(shape, stream.get(), 2)) << "the call that failed wrote to its result";
  layers.multiply(shape, Manner::unaligned, stream.get());
  EXPECT_TRUE(layers.holds(shape, stream.get()));
}

INSTANTIATE_TEST_SUITE_P(On, DeviceMemory, testing::Values(Where::gpu), testing::PrintToStringParamName());

}  // namespace
}  // namespace tilemul::test
