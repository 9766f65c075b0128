// The emulation gives each lane what the specifications' text says, and fails a call that breaks a rule.
#include <numeric>

#include "core/text.hpp"
#include "machine.hpp"
#include "unit/support.hpp"
#include "xpu/kernel_store.hpp"

namespace tilemul::xpu {
namespace {

// Each lane reports the second value of each kind of load.
constexpr const char* probe = R"(
__attribute__((intel_reqd_sub_group_size(16), reqd_work_group_size(16, 1, 1)))
kernel void multiply(global char* memory, int8 call, global uint4* seen) {
  global char* base = memory + call.s0;
  ushort rows[16];
  uint columns[8], pairs[8];
  intel_sub_group_2d_block_read_16b_8r16x2c(base, call.s1, call.s2, call.s3, call.s45, rows);
  intel_sub_group_2d_block_read_transpose_32b_16r8x1c(base, call.s1, call.s2, call.s3, call.s45, columns);
  intel_sub_group_2d_block_read_transform_16b_16r16x1c(base, call.s1, call.s2, call.s3, call.s45, pairs);
  seen[get_local_id(0)] = (uint4)(rows[1], rows[9], columns[1], pairs[1]);
})";

struct BlockCall {
  int offset_bytes = 0;
  int width_bytes = 64;
  int height = 12;
  int pitch_bytes = 256;
  int x = 0;
  int y = 0;
  std::array<int, 2> padding{};
};

class BuiltIns : public testing::Test {
 protected:
  using Seen = std::array<std::array<std::uint32_t, 4>, 16>;

  void SetUp() override {
    if (const std::string reason = why_no_emulation(); !reason.empty()) GTEST_SKIP() << reason;
  }

  // Memory holds 16-bit elements that count up from 0.
  Seen read(const BlockCall& call) {
    static auto* const store = new KernelStore;
    const abi::Functions& api = opencl();
    const OpenClContext& context = opencl_context_of(Device::xpu());
    const Owned own_kernel =
        make_kernel(store->get(Device::xpu(), {emulated_built_ins() + probe, "-cl-std=CL3.0"},
                               *current_settings(DeviceKind::xpu)),
                    "multiply");
    Handle kernel = own_kernel.get();
    std::vector<std::uint16_t> elements(4096);
    std::iota(elements.begin(), elements.end(), 0);
    const auto buffer = [&](abi::Count parameter, void* contents, std::size_t bytes) {
      Handle handle =
          create("testing", api.create_buffer, context.handle, abi::copy_host_pointer, bytes, contents);
      check(api.set_argument(kernel, parameter, sizeof handle, static_cast<void*>(&handle)), "testing");
      return Owned(handle, api.release_buffer);
    };
    Seen seen{};
    const Owned input = buffer(0, elements.data(), 2 * elements.size());
    const Owned output = buffer(2, &seen, sizeof seen);
    check(api.set_argument(kernel, 1, sizeof call, &call), "testing");
    const std::size_t lanes = seen.size();
    testing::internal::CaptureStdout();
    check(api.launch(context.own_queue, kernel, 1, nullptr, &lanes, &lanes, 0, nullptr, nullptr), "testing");
    check(api.read_buffer(context.own_queue, output.get(), 1, 0, sizeof seen, &seen, 0, nullptr, nullptr),
          "testing");
    printed_ = testing::internal::GetCapturedStdout();
    return seen;
  }

  std::string printed_;
};

TEST_F(BuiltIns, LanesGetTheirElementsAndZerosOutside) {
  const Seen seen = read({.x = 4, .y = 2});
  const auto at = [](std::uint32_t row, std::uint32_t column) {
    return row < 12 && column < 32 ? 128 * row + column : 0;
  };
  for (std::uint32_t lane = 0; lane < seen.size(); ++lane) {
    EXPECT_EQ(seen.at(lane),
              (std::array{at(3, 4 + lane), at(3, 20 + lane), at(2 + lane, 10) | at(2 + lane, 11) << 16,
                          at(4, 4 + lane) | at(5, 4 + lane) << 16}))
        << "lane " << lane;
  }
  EXPECT_EQ(printed_, "");
}

TEST_F(BuiltIns, ABrokenRuleIsNamedAndSpoilsTheResult) {
  for (const auto& [rule, call] : std::vector<std::pair<int, BlockCall>>{{2, {.x = 1}},
                                                                         {3, {.offset_bytes = 32}},
                                                                         {4, {.width_bytes = 60}},
                                                                         {5, {.width_bytes = 66}},
                                                                         {6, {.height = 0}},
                                                                         {6, {.height = (1 << 24) + 1}},
                                                                         {7, {.pitch_bytes = 48}},
                                                                         {7, {.pitch_bytes = 72}}}) {
    EXPECT_EQ(read(call)[0][0], 0xffff) << rule;
    EXPECT_TRUE(test::mentions(printed_, {concat("broke rule ", rule)}));
  }
}

}  // namespace
}  // namespace tilemul::xpu
