// What a mixture of experts launches at a model's sizes, and that those kernels keep to their registers.
#include <map>

#include "complaints.hpp"
#include "cuda/backend.hpp"
#include "runtime/backends.hpp"
#include "stand_ins.hpp"

namespace tilemul::test {
namespace {

using Names = std::vector<std::string>;

struct NotingDriver final : IdleDriver {
  cuda::Hardware hardware(int /*device*/) override { return gpu; }
  cuda::KernelHandle load(int device, const std::string& image, const std::string& entry,
                          unsigned bytes) override {
    cuda::KernelHandle const kernel = IdleDriver::load(device, image, entry, bytes);
    names[kernel] = entry.starts_with("tilemul_sm") ? "multiply" : entry.substr(entry.find('_') + 1);
    return kernel;
  }
  void launch(int /*device*/, cuda::KernelHandle kernel, const cuda::LaunchShape& /*shape*/,
              const void* /*parameters*/, std::size_t /*bytes*/, Stream /*stream*/) override {
    launches.push_back(names.at(kernel));
  }
  void* allocate(int /*device*/, std::size_t bytes, Stream /*stream*/) override {
    scratch_bytes = bytes;
    return address(20);
  }
  void release(int /*device*/, void* /*memory*/, Stream /*stream*/) noexcept override {}
  // So that no plan starts with a stand-in for its kernel.
  bool is_capturing(int /*device*/, Stream /*stream*/) override { return true; }

  cuda::Hardware gpu;
  std::map<cuda::KernelHandle, std::string> names;
  Names launches;
  std::size_t scratch_bytes = 0;
};

struct KeepingCompiler final : EchoCompiler {
  cuda::Compiled compile(const cuda::Program& program, const Settings& settings) override {
    const std::scoped_lock lock(mutex);
    programs.push_back(program);
    return EchoCompiler::compile(program, settings);
  }

  std::mutex mutex;
  std::vector<cuda::Program> programs;
};

// Qwen3-30B-A3B's layer.
class MoeLaunches : public testing::TestWithParam<int> {
 protected:
  static constexpr std::int64_t experts = 128;
  static constexpr std::int64_t top_k = 8;
  static constexpr std::int64_t columns = 2048;
  static constexpr std::int64_t width = 768;

  void SetUp() override {
    driver_->gpu = described(GetParam());
    runtime::replace_backend(DeviceKind::cuda, cuda::make_backend(driver_, compiler_));
  }
  void TearDown() override { runtime::replace_backend(DeviceKind::cuda, cuda::make_backend()); }

  static MutableView array(int region, const Axes& shape, DType dtype = DType::bfloat16) {
    return {address(region), dtype, shape, Device::cuda()};
  }

  Names forward(std::int64_t tokens) {
    moe(array(0, {tokens, columns}), gate_up_, down_, array(3, {tokens, top_k}, DType::int64),
        array(4, {tokens, top_k}), array(5, {tokens, columns}));
    return std::exchange(driver_->launches, {});
  }

  Names forward_in_fp8(std::int64_t tokens) {
    const auto scaled = [](int region, const Axes& shape) {
      return Scaled{array(region, shape, DType::float8_e4m3fn),
                    array(region + 10, {experts, shape[1] / 128, shape[2] / 128}, DType::float32),
                    {128, 128}};
    };
    moe(array(0, {tokens, columns}), scaled(1, gate_up_.shape), scaled(2, down_.shape),
        array(3, {tokens, top_k}, DType::int64), array(4, {tokens, top_k}), array(5, {tokens, columns}),
        {.quantize_input = true});
    return std::exchange(driver_->launches, {});
  }

  Names backward(std::int64_t tokens, bool has_bias) {
    moe_backward(array(5, {tokens, columns}), array(0, {tokens, columns}), gate_up_, down_,
                 array(3, {tokens, top_k}, DType::int64), array(4, {tokens, top_k}),
                 array(6, {tokens * top_k, 2 * width}),
                 {array(7, {tokens, columns}), array(8, gate_up_.shape), array(9, down_.shape),
                  array(10, {tokens, top_k})},
                 {.down_bias = has_bias ? std::optional(array(11, {experts, columns})) : std::nullopt});
    return std::exchange(driver_->launches, {});
  }

  config::Patch settings_{{{"cache_dir", ""}, {"deny", "cublaslt"}}};
  std::shared_ptr<NotingDriver> driver_ = std::make_shared<NotingDriver>();
  std::shared_ptr<KeepingCompiler> compiler_ = std::make_shared<KeepingCompiler>();
  View gate_up_ = array(1, {experts, 2 * width, columns});
  View down_ = array(2, {experts, columns, width});
};

TEST_P(MoeLaunches, TheSortListsTheStripsOfBothMultiplies) {
  for (const std::int64_t tokens : {1, 2, 4, 16, 128, 1024})
    EXPECT_EQ(forward(tokens), (Names{"moe_sort_choices", "multiply", "multiply", "moe_combine"})) << tokens;
  EXPECT_EQ(forward(8192),
            (Names{"moe_count_choices", "moe_sort_choices", "multiply", "multiply", "moe_combine"}));
}

TEST_P(MoeLaunches, TheSortAlsoQuantisesAFewTokens) {
  EXPECT_EQ(forward_in_fp8(16).front(), "moe_sort_and_quantize");
  EXPECT_EQ(forward_in_fp8(2048).front(), "quantize_blocks");
}

TEST_P(MoeLaunches, ScratchIsBoundedForLongInputs) {
  forward(1'000'000);
  EXPECT_LT(driver_->scratch_bytes, std::size_t{1100} << 20);
}

TEST_P(MoeLaunches, TheBackwardPassHasFourMultipliesAndRepacksNothing) {
  EXPECT_EQ(backward(8192, false),
            (Names{"moe_count_choices", "moe_sort_choices", "moe_gather", "multiply", "fold",
                   "moe_weights_gradient", "multiply", "multiply", "moe_combine", "moe_gather", "multiply"}));
}

TEST_P(MoeLaunches, EachKernelCompilesWithoutComplaint) {
  backward(8192, true);
  forward_in_fp8(1);
  route(array(0, {9, experts}), array(1, {9, top_k}, DType::int32), array(2, {9, top_k}),
        {.bias = array(3, {experts}, DType::float32)});
  const std::scoped_lock lock(compiler_->mutex);
  int count = 0;
  for (const cuda::Program& program : compiler_->programs) {
    if (!program.entry.starts_with("tilemul_moe_")) continue;
    EXPECT_EQ(complaints_about(program, driver_->gpu), "") << program.source;
    ++count;
  }
  EXPECT_EQ(count, 7);
}

INSTANTIATE_TEST_SUITE_P(On, MoeLaunches, testing::Values(90, 80), testing::PrintToStringParamName());

}  // namespace
}  // namespace tilemul::test
