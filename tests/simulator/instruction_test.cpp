// The simulator's instructions give the values that the PTX manual describes.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <set>
#include <thread>

#include "core/text.hpp"
#include "probe.hpp"

namespace tilemul::simulator {
namespace {

using cuda::TensorElement;
using Words = std::vector<std::uint32_t>;

Words counting(std::size_t count) {
  Words words(count);
  std::iota(words.begin(), words.end(), 1);
  return words;
}

// Launches with `count` words at p.data, and returns them.
Words results(Probe& probe, std::size_t count, const cuda::LaunchShape& shape) {
  std::uint32_t* const data = probe.upload(Words(count));
  probe.parameters.data = data;
  probe.launch(shape);
  return {data, data + count};
}

// Loads a box of numbers[0] bytes from (numbers[1], numbers[2]), and reports shared memory as it then is.
constexpr const char* dump_box = R"(
  wait_for_previous_kernel();
  init_barrier(base + 4096, 1);
  arrive_expecting(base + 4096, p.numbers[0]);
  load_box(base, p.maps[0], {int32(p.numbers[1]), int32(p.numbers[2]), 0, 0}, base + 4096);
  wait(base + 4096, 0);
  for (uint32 i = 0; i < p.numbers[0] / 4; ++i) store_global(p.data + i, load_shared<uint32>(base + 4 * i));)";
constexpr cuda::LaunchShape one_thread{.shared_bytes = 8192};

TEST(SimulatedTma, PermutesChunksAsEachSwizzleSays) {
  Probe probe(dump_box);
  // For each of eight rows, the place of its first chunk. The place of chunk c is that XOR c.
  const std::vector<std::pair<std::uint32_t, Words>> patterns = {
      {32, {0, 0, 0, 0, 1, 1, 1, 1}}, {64, {0, 0, 1, 1, 2, 2, 3, 3}}, {128, {0, 1, 2, 3, 4, 5, 6, 7}}};
  for (const auto& [width_bytes, first_place] : patterns) {
    const std::uint32_t width = width_bytes / 4;
    const std::uint32_t words = 16 * width;
    probe.encode(0, {TensorElement::bits32,
                     probe.upload(counting(words)),
                     {width, 16, 1, 1},
                     {width_bytes, 0, 0},
                     {width, 16, 1, 1},
                     static_cast<int>(width_bytes)});
    probe.parameters.numbers = {words * sizeof(float)};
    Words expected(words);
    for (std::uint32_t i = 0; i < words; ++i) expected[i ^ first_place[i / width % 8] * 4] = i + 1;
    EXPECT_EQ(results(probe, words, one_thread), expected) << width_bytes;
  }
}

TEST(SimulatedTma, FillsWhatIsOutOfRangeWithZeros) {
  Probe probe(dump_box);
  probe.encode(0,
               {TensorElement::bits32, probe.upload(counting(14)), {6, 2, 1, 1}, {32, 0, 0}, {4, 4, 1, 1}});
  probe.parameters.numbers = {64, 4, ~0ULL};
  EXPECT_EQ(results(probe, 16, one_thread), (Words{0, 0, 0, 0, 5, 6, 0, 0, 13, 14, 0, 0, 0, 0, 0, 0}));
}

TEST(SimulatedTma, RoundsTfloat32ToNearest) {
  Probe probe(dump_box);
  const Words values = {0x3f800fff, 0x3f801001, 0xbf803000, 0x7fffffff};
  probe.encode(0, {TensorElement::tfloat32, probe.upload(values), {4, 1, 1, 1}, {}, {4, 1, 1, 1}});
  probe.parameters.numbers = {16};
  EXPECT_EQ(results(probe, 4, one_thread), (Words{0x3f800000, 0x3f802000, 0xbf804000, 0x7fffffff}));
}

TEST(SimulatedTma, ClipsStoresOnlyToWholeChunks) {
  Probe probe(R"(
    wait_for_previous_kernel();
    for (uint32 i = 0; i < 32; ++i) store_shared(base + 4 * i, i + 1);
    store_box(p.maps[0], {0, 0, 1, 0}, base);
    commit_stores();
    wait_for_store_reads<0>();)");
  std::uint32_t* const out = probe.upload(Words(16));
  probe.encode(0, {TensorElement::bits32, out, {3, 1, 2, 2}, {0, 16, 32}, {8, 2, 1, 2}});
  probe.launch(one_thread);
  EXPECT_EQ(Words(out, out + 16), (Words{0, 0, 0, 0, 1, 2, 3, 4, 0, 0, 0, 0, 17, 18, 19, 20}));
}

TEST(SimulatedTma, MulticastsToTheNamedBlocks) {
  Probe probe(R"(
    wait_for_previous_kernel();
    init_barrier(base + 128, 1);
    sync_cluster();
    if (block == 0) multicast_box(base, p.maps[0], {}, base + 128, 0b1010);
    arrive_expecting(base + 128, block % 2 * 16);
    wait(base + 128, 0);
    store_global(p.data + block, load_shared<uint32>(base + 4));
    sync_cluster();)");
  probe.encode(0, {TensorElement::bits32, probe.upload(counting(4)), {4, 1, 1, 1}, {}, {4, 1, 1, 1}});
  EXPECT_EQ(results(probe, 4, {4, 4, 1, 256}), (Words{~0U, 2, ~0U, 2}));
}

TEST(SimulatedStmatrix, StoresRowsOrColumns) {
  Probe probe(R"(
    wait_for_previous_kernel();
    uint32 pairs[4];
    for (uint32 i = 0; i < 4; ++i) pairs[i] = (64 * i + 2 * thread) * 0x10001 + 0x10000;
    const uint32 last_two[2] = {pairs[2], pairs[3]};
    store_matrices<false>(base + 16 * thread, pairs);
    store_matrices<true>(thread < 16 ? base + 16 * (16 + thread) : 1, last_two);
    sync_warp();
    for (uint32 i = thread; i < 256; i += 32) store_global(p.data + i, uint32{load_shared<uint16>(base + 2 * i)});)");
  Words expected(256);
  for (std::uint32_t i = 0; i < 256; ++i) expected[i] = i < 128 ? i : i / 64 * 64 + i % 8 * 8 + i / 8 % 8;
  EXPECT_EQ(results(probe, 256, {1, 1, 32, 512}), expected);
}

struct WgmmaCase {
  const char* input;
  std::uint32_t element_bytes;
  bool mn_major;
  std::uint32_t (*encode)(int);
};

std::uint32_t as_float32(int value) { return std::bit_cast<std::uint32_t>(static_cast<float>(value)); }
std::uint32_t as_tf32_with_junk(int value) { return value == 0 ? 0 : as_float32(value) | 0x1fff; }
std::uint32_t as_bfloat16(int value) { return as_float32(value) >> 16; }
std::uint32_t as_int8(int value) { return static_cast<std::uint8_t>(value); }
std::uint32_t as_float16(int value) {
  return value == 0 ? 0 : (value < 0 ? 0x8000 : 0) | ((as_float32(std::abs(value)) >> 13) - (112 << 10));
}

int value_at(std::uint32_t row, std::uint32_t k) {
  return static_cast<int>((row * 37 + k * k * 11 + row * k) % 13) - 6;
}

// The manual's canonical layouts, as offsets in bytes before the swizzle.
std::uint32_t canonical_offset(const WgmmaCase& test, std::uint32_t row, std::uint32_t k, std::uint32_t width,
                               std::uint32_t leading, std::uint32_t stride) {
  const std::uint32_t along = (test.mn_major ? row : k) * test.element_bytes;
  if (!test.mn_major) return row % 8 * width + row / 8 * stride + along % width + along / width * leading;
  if (width == 16) return along % 16 + along / 16 * stride + k % 8 * 16 + k / 8 * leading;
  return along % width + along / width * leading + k % 8 * width + k / 8 * stride;
}

// Multiplies a 64-row tile by its own first 24 rows, twice over.
TEST(SimulatedWgmma, FollowsEveryCanonicalLayout) {
  constexpr std::uint32_t leading = 8192;
  constexpr std::uint32_t stride = 1024;
  constexpr std::uint32_t image_bytes = 64 << 10;
  for (const WgmmaCase& test : {WgmmaCase{"bfloat16", 2, false, as_bfloat16},
                                {"bfloat16", 2, true, as_bfloat16},
                                {"float16", 2, true, as_float16},
                                {"float32", 4, false, as_tf32_with_junk},
                                {"int8", 1, false, as_int8}}) {
    Probe probe(concat("constexpr MmaShape shape{Element::", test.input, ", 24, ", test.mn_major, ", ",
                       test.mn_major, R"(};
      wait_for_previous_kernel();
      const uint32* image = reinterpret_cast<const uint32*>(p.numbers[0]);
      for (uint32 i = thread; i < 16384; i += 128) store_shared(base + 4 * i, load_global(image + i));
      sync_block();
      Choose<shape.input == Element::int8, int32, float> sums[12];
      wgmma<shape>(sums, p.numbers[1] | base >> 4, p.numbers[1] | base >> 4, false);
      wgmma<shape>(sums, p.numbers[1] | base >> 4, p.numbers[1] | base >> 4, true);
      wgmma_commit();
      wgmma_wait<0>();
      for (uint32 i = 0; i < 12; ++i) {
        const uint32 row = thread / 32 * 16 + thread % 32 / 4 + (i & 2) * 4;
        store_global(p.data + row * 24 + i / 4 * 8 + thread % 4 * 2 + i % 2, bits_of(sums[i]));
      })"));
    for (const auto& [width, mode] : {std::pair{16U, 0ULL}, {32U, 3ULL}, {64U, 2ULL}, {128U, 1ULL}}) {
      std::vector<std::uint8_t> image(image_bytes, 0xff);
      std::vector<int> sums(std::size_t{64} * 24);
      for (std::uint32_t row = 0; row < 64; ++row) {
        for (std::uint32_t k = 0; k < 32 / test.element_bytes; ++k) {
          const std::uint32_t offset = canonical_offset(test, row, k, width, leading, stride);
          const std::uint32_t bits = test.encode(value_at(row, k));
          std::memcpy(&image.at(offset ^ offset / 128 % (width / 16) * 16), &bits, test.element_bytes);
          for (std::uint32_t column = 0; column < 24; ++column) {
            sums[row * 24 + column] += 2 * value_at(row, k) * value_at(column, k);
          }
        }
      }
      Words expected(sums.size());
      std::transform(sums.begin(), sums.end(), expected.begin(), as_float32);
      probe.parameters.numbers = {reinterpret_cast<std::uintptr_t>(probe.upload(image)),
                                  mode << 62 | std::uint64_t{stride / 16} << 32 | leading / 16 << 16};
      EXPECT_EQ(results(probe, expected.size(), {1, 1, 128, image_bytes}), expected)
          << test.input << (test.mn_major ? ", MN-major" : ", K-major") << ", width " << width;
    }
  }
}

TEST(SimulatedWgmma, HidesSumsUntilTheWaitThatCoversThem) {
  Probe probe(R"(
    wait_for_previous_kernel();
    store_shared(base + 4 * thread, 0);
    sync_block();
    float older[4] = {1}, newer[4] = {2};
    wgmma<MmaShape{Element::float16, 8}>(older, base >> 4, base >> 4, true);
    wgmma_commit();
    wgmma<MmaShape{Element::float16, 8}>(newer, base >> 4, base >> 4, true);
    wgmma_commit();
    wgmma_wait<1>();
    const float seen[2] = {older[0], newer[0]};
    wgmma_wait<0>();
    store_global(reinterpret_cast<Vector<float, 4>*>(p.data), {seen[0], seen[1], newer[0]});)");
  const Words seen = results(probe, 4, {1, 1, 128, 512});
  EXPECT_EQ(seen[0], as_float32(1));
  EXPECT_TRUE(std::isnan(std::bit_cast<float>(seen[1])));
  EXPECT_EQ(seen[2], as_float32(2));
}

TEST(SimulatedThreads, MeetWithoutThoseThatHaveExited) {
  Probe probe(R"(
    wait_for_previous_kernel();
    if (thread >= 96) return;
    const uint32 neighbour = shuffle(thread, 5);
    if (elect_one()) store_shared(base + thread / 32 * 4, neighbour + block);
    if (thread < 64) sync_named(3, 64);
    sync_block();
    if (thread < 3) store_global(p.data + 3 * block + thread, load_shared<uint32>(base + 4 * thread));)");
  EXPECT_EQ(results(probe, 6, {2, 1, 200, 16}), (Words{5, 37, 69, 6, 38, 70}));
}

// Each warp appends its number to a list, with no lock.
constexpr const char* record_order = R"(
  wait_for_previous_kernel();
  if (thread % 32 == 0) store_global(p.data, load_global(p.data) * 16 + thread / 32);)";

TEST(SimulatedThreads, RunInAnOrderThatTheSeedDecides) {
  const auto orders = [](std::uint64_t seed) {
    Probe probe(record_order, seed);
    Words seen(8);
    for (std::uint32_t& order : seen) order = results(probe, 1, {.threads = 256})[0];
    return seen;
  };
  const Words first = orders(1);
  EXPECT_GT(std::set(first.begin(), first.end()).size(), 4U);
  EXPECT_EQ(orders(1), first);
  EXPECT_NE(orders(2), first);
}

TEST(SimulatedDriver, TakesLaunchesFromSeveralHostThreads) {
  Probe probe(R"(
    wait_for_previous_kernel();
    store_shared(base + 4 * thread, thread);
    sync_block();
    store_global(p.data + 64 * block_count() + thread, load_shared<uint32>(base + 4 * (63 - thread)));)");
  std::uint32_t* const data = probe.upload(Words(std::size_t{64} * 5));
  probe.parameters.data = data;
  {
    std::vector<std::jthread> callers;
    for (unsigned blocks = 1; blocks <= 4; ++blocks) {
      callers.emplace_back([&probe, blocks] {
        for (int i = 0; i < 50; ++i) probe.launch({blocks, 1, 64, 256});
      });
    }
  }
  for (std::uint32_t i = 64; i < 64 * 5; ++i) ASSERT_EQ(data[i], 63 - i % 64);
}

}  // namespace
}  // namespace tilemul::simulator
