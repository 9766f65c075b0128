// A user's own context, queue and memory, and what xpu shares with the other back ends.
#include "xpu/backend.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "machine.hpp"
#include "runtime/backends.hpp"
#include "runtime/scratch.hpp"
#include "tilemul/xpu.hpp"
#include "unit/support.hpp"

namespace tilemul::xpu {
namespace {

using enum DType;
using config::Scope;
using Floats = std::array<float, 4>;

// Two matrices of 2 x 2, room for their product, and the offsets of one group.
struct Arrays {
  Floats a{1, 2, 3, 4};
  Floats b{5, 6, 7, 8};
  Floats out{};
  std::int32_t offset = 2;
};

constexpr Floats product{19, 22, 43, 50};

class Xpu : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string reason = why_no_device(); !reason.empty()) GTEST_SKIP() << reason;
    // One for all tests, since a driver loads each kernel anew for each context.
    static Handle context =
        create("testing", opencl().create_context, nullptr, 1, &hardware(), nullptr, nullptr);
    context_ = context;
    queue_ = make_queue(0);
    device_ = attach(queue_);
  }

  static const Handle& hardware() { return opencl_context_of(Device::xpu()).device; }

  [[nodiscard]] Handle make_queue(abi::Bits properties) const {
    return create("testing", opencl().create_queue, context_, hardware(), properties);
  }

  [[nodiscard]] Buffer make_buffer() const {
    Arrays arrays;
    const Owned buffer(
        create("testing", opencl().create_buffer, context_, abi::copy_host_pointer, sizeof arrays, &arrays),
        opencl().release_buffer);
    return Buffer(buffer.get());
  }

  [[nodiscard]] MutableView matrix(void* memory, std::size_t offset_bytes, const Axes& shape = {2, 2}) const {
    return {static_cast<char*>(memory) + offset_bytes, float32, shape, device_};
  }

  void multiply(void* memory, Stream stream) const {
    const View offsets(static_cast<char*>(memory) + offsetof(Arrays, offset), int32, {1}, device_);
    grouped_matmul(matrix(memory, offsetof(Arrays, a)), matrix(memory, offsetof(Arrays, b), {1, 2, 2}),
                   {.offsets = offsets}, matrix(memory, offsetof(Arrays, out)), {}, stream);
  }

  Floats result_of(void* memory, Arrays arrays = {}) const {
    context_of(device_).copy(memory, &arrays, sizeof arrays);
    multiply(memory, queue_);
    check(opencl().finish(queue_), "testing");
    context_of(device_).copy(&arrays, memory, sizeof arrays);
    return arrays.out;
  }

  void expect_served(void* memory) const {
    EXPECT_EQ(result_of(memory), product);
    const config::Patch checking("check_indices", true);
    EXPECT_REFUSED(result_of(memory, {.offset = 3}), invalid_argument, "offsets[0] is 3");
  }

  Handle context_ = nullptr;
  Handle queue_ = nullptr;
  Device device_;
};

TEST_F(Xpu, MultipliesInAUsersBuffer) { expect_served(make_buffer().data()); }

TEST_F(Xpu, MultipliesInSharedVirtualMemory) {
  void* (*allocate_svm)(Handle, abi::Bits, std::size_t, abi::Count) = opencl().find("clSVMAlloc");
  void* memory = allocate_svm(context_, abi::read_write, sizeof(Arrays), 0);
  if (memory == nullptr) GTEST_SKIP() << "the device has no SVM";
  expect_served(memory);
}

TEST_F(Xpu, MultipliesInUnifiedSharedMemory) {
  if (opencl_context_of(device_).copy_usm == nullptr) GTEST_SKIP() << "the device has no USM";
  using Allocate = void*(Handle, Handle, const abi::Bits*, std::size_t, abi::Count, abi::Status*);
  auto* const allocate_usm = reinterpret_cast<Allocate*>(opencl().get_extension(
      query<Handle>(opencl().get_device_info, hardware(), abi::device_platform), "clDeviceMemAllocINTEL"));
  expect_served(create("testing", allocate_usm, context_, hardware(), nullptr, sizeof(Arrays), 0));
}

// The conformance suite has the other bad indices, but looks only at a first result.
TEST_F(Xpu, BadOffsetsFillEveryResultOfAProgram) {
  const Epilogue program([](const Expression& acc) {
    return Results{acc, ops::sum(acc, -1), ops::max(acc, -2)};
  });
  const Buffer buffer = make_buffer();
  const Buffer lines = make_buffer();
  const MutableView out = matrix(buffer.data(), offsetof(Arrays, out));
  const MutableView sums = matrix(lines.data(), 0, {2});
  const MutableView maxima = matrix(lines.data(), 2 * sizeof(float), {1, 2});
  const View offsets(&static_cast<Arrays*>(buffer.data())->offset, int32, {1}, device_);
  const auto results_for = [&](const Arrays& arrays) {
    context_of(device_).copy(buffer.data(), &arrays, sizeof arrays);
    grouped_matmul(matrix(buffer.data(), offsetof(Arrays, a)),
                   matrix(buffer.data(), offsetof(Arrays, b), {1, 2, 2}), {.offsets = offsets}, out,
                   {.epilogue = program(), .results = {sums, maxima}});
    std::array<float, 8> results{};
    context_of(device_).copy(results.data(), out.data, sizeof(Floats));
    context_of(device_).copy(&results[4], lines.data(), sizeof(Floats));
    return results;
  };
  for (const float value : results_for({.offset = 3})) EXPECT_TRUE(std::isnan(value));
  EXPECT_EQ(results_for({}), (std::array<float, 8>{19, 22, 43, 50, 41, 93, 43, 50}));
}

TEST_F(Xpu, ThreadsShareAPlanOnTheirOwnQueues) {
  const auto accumulate = [&](int thread) {
    const Buffer buffer = make_buffer();
    Handle queue = make_queue(0);
    const auto alpha = static_cast<float>(thread);
    const MutableView out = matrix(buffer.data(), offsetof(Arrays, out));
    for (int round = 0; round < 20; ++round) {
      matmul(matrix(buffer.data(), offsetof(Arrays, a)), matrix(buffer.data(), offsetof(Arrays, b)), out,
             {.c = out, .alpha = alpha}, queue);
    }
    check(opencl().finish(queue), "testing");
    Floats sums{};
    context_of(device_).copy(&sums, out.data, sizeof sums);
    EXPECT_EQ(sums[3], 20 * alpha * product[3]);
  };
  test::on_threads(4, [&](int thread) { EXPECT_NO_THROW(accumulate(thread)); });
}

TEST_F(Xpu, AContextIsOneDeviceAndTakesOnlyItsOwnQueues) {
  EXPECT_EQ(attach(make_queue(0)), device_);
  EXPECT_NE(device_, Device::xpu());
  EXPECT_EQ(model_name(device_), model_name(Device::xpu()));
  const Buffer buffer = make_buffer();
  EXPECT_REFUSED(multiply(buffer.data(), opencl_context_of(Device::xpu()).own_queue), invalid_argument,
                 "another OpenCL context");
  EXPECT_REFUSED(multiply(buffer.data(), make_queue(abi::out_of_order)), invalid_argument, "stream",
                 "out of order");
  EXPECT_REFUSED(attach(make_queue(abi::out_of_order)), invalid_argument, "queue", "out of order");
  EXPECT_REFUSED(attach({}), invalid_argument, "null");
  EXPECT_REFUSED(Buffer(nullptr), invalid_argument, "null");
  EXPECT_REFUSED(model_name(Device::xpu(999)), unavailable, "no xpu:999");
}

TEST_F(Xpu, OtherMakersDevicesServeOnlyWhenAskedFor) {
  if (hardware_of(Device::xpu()).is_intel_gpu) GTEST_SKIP() << "the device is Intel's";
  EXPECT_EQ(std::ranges::count(available_devices(), Device::xpu()), 1);
  EXPECT_NE(available_devices().front().kind, DeviceKind::xpu);
  const config::Patch usual("opencl_devices", "intel_gpus", Scope::xpu);
  EXPECT_EQ(available_devices().back(), Device::cpu());
  EXPECT_REFUSED(model_name(Device::xpu()), unavailable, "no Intel GPU", "opencl_devices");
  EXPECT_EQ(result_of(make_buffer().data()), product);  // Attaching a queue asks for its device.
}

TEST_F(Xpu, SharedSettingsApply) {
  const config::Patch denying("deny", "plain_*");
  EXPECT_REFUSED(multiply(make_buffer().data(), queue_), unsupported, "the setting deny");
}

TEST_F(Xpu, KernelsAreCachedOnDisk) {
  const test::TemporaryFolder folder;
  Request request{
      describe(matrix(test::address(0), 0), matrix(test::address(1), 0), matrix(test::address(2), 0))
          .problem};
  request.settings.cache_dir = folder / "cache";
  (void)make_backend()->build(request, "plain_64x64");
  const std::vector<std::filesystem::path> entries(std::filesystem::directory_iterator(folder / "cache"), {});
  ASSERT_EQ(entries.size(), 1);

  // A compile would put another file in its place.
  std::filesystem::create_hard_link(entries[0], folder / "first");
  const std::unique_ptr<Backend> later = make_backend();
  const Buffer buffer = make_buffer();
  Arrays* const arrays = static_cast<Arrays*>(buffer.data());
  later->build(request, "plain_64x64")
      .run({.a = &arrays->a, .b = &arrays->b, .out = &arrays->out}, nullptr, {});
  EXPECT_TRUE(std::filesystem::equivalent(entries[0], folder / "first"));
  Floats result{};
  context_of(device_).copy(&result, &arrays->out, sizeof result);
  EXPECT_EQ(result, product);
}

TEST_F(Xpu, TheTunerTimesEveryKernelAndItsChoiceIsUsed) {
  const auto square = [](int region) {
    return MutableView(test::address(region), bfloat16, {64, 64}, Device::xpu());
  };
  const Problem problem = describe(square(0), square(1).transposed(), square(2)).problem;
  const config::Patch few("allow", "xe_8x64 plain_*");
  const Tuning tuning = tune(problem);
  EXPECT_TRUE(tuning.rejected.empty());
  EXPECT_EQ(tuning.timings.size(), explain(problem).candidates.size());
  EXPECT_EQ(Plan(problem).kernel(), tuning.chosen.kernel);
}

// A matrix engine that adds nothing shows which kernel a run took.
TEST_F(Xpu, OnlyAlignedRunsTakeTheMatrixEngine) {
  if (const std::string reason = why_no_emulation(); !reason.empty()) GTEST_SKIP() << reason;
  const std::unique_ptr<Backend> backend = make_backend(
      emulated_built_ins() + "#define intel_sub_group_bf16_bf16_matrix_mad_k16(a, b, sums) sums\n");
  const auto array = [](int region, DType dtype, const Axes& shape) {
    return MutableView(test::address(region), dtype, shape, Device::xpu());
  };
  const auto executable = backend->build(
      {.problem = describe(array(0, bfloat16, {32}), array(1, bfloat16, {32}), array(2, float32, {})).problem,
       .settings = *current_settings(DeviceKind::xpu)},
      "xe_8x64");
  const std::vector<std::uint16_t> ones(64, 0x3f80);
  const runtime::Scratch input(*backend, Device::xpu(), 2 * ones.size(), {});
  const runtime::Scratch out(*backend, Device::xpu(), sizeof(float), {});
  backend->copy(Device::xpu(), input.data(), ones.data(), 2 * ones.size());
  const auto dot = [&](int a_offset_bytes, int b_offset_bytes) {
    const char* const bytes = static_cast<const char*>(input.data());
    executable.run({.a = bytes + a_offset_bytes, .b = bytes + b_offset_bytes, .out = out.data()}, nullptr,
                   {});
    float sum = -1;
    backend->copy(Device::xpu(), &sum, out.data(), sizeof sum);
    return sum;
  };
  EXPECT_EQ(dot(0, 64), 0);
  EXPECT_EQ(dot(16, 0), 32);
  EXPECT_EQ(dot(0, 32), 32);
}

TEST(XpuConversions, AreRefusedWithARemedy) {
  const auto array = [](int region, DType dtype) {
    return MutableView(test::address(region), dtype, {1, 1}, Device::xpu());
  };
  EXPECT_REFUSED(to_dense(Scaled{array(0, int8), array(1, float32), {}}, array(2, float32)), unsupported,
                 "xpu", "on the cpu");
  EXPECT_REFUSED(quantize(array(0, float32), {}, array(1, int8), array(2, float32)), unsupported, "xpu",
                 "on the cpu");
}

}  // namespace
}  // namespace tilemul::xpu
