// The simulator's tcgen05 adds as a B200 does, and reports each rule that a few lines of device code break.
#include <gtest/gtest.h>

#include <cstring>

#include "core/text.hpp"
#include "machine/aligned_sum.hpp"
#include "probe.hpp"

namespace tilemul::simulator {
namespace {

using enum DType;
constexpr DType e4m3 = float8_e4m3fn;
constexpr DType e5m2 = float8_e5m2;
constexpr int blackwell = 100;

// One element of one instruction. An operand is its elements in hexadecimal, and then zeros.
struct Recorded {
  DType type;
  std::string_view left;
  std::string_view right;
  std::uint32_t old;
  std::uint32_t sum;
};

Factor factor_of(DType type, std::string_view digits, int rows) {
  const auto bytes = static_cast<std::size_t>(device::size_of(type));
  std::vector<std::byte> packed(rows * std::size_t{32});
  for (std::size_t at = 0; at < digits.size(); at += 2 * bytes) {
    const std::uint64_t bits = std::stoull(std::string(digits.substr(at, 2 * bytes)), nullptr, 16);
    std::memcpy(&packed[at / 2], &bits, bytes);
  }
  return {type, packed, rows, false};
}

// The results are those that the project sf-tensor/tcgen05 recorded, for the inputs that its seeds give.
TEST(Tcgen05, AddsAsAB200Does) {
  const std::vector<Recorded> recorded{
      {float32, "f5bffffb05002635df32756032a7cae9bb5e253dc54e6f4a3a457647641a7dc4",
       "54a4f9d401b9ef96b6bc4b02200764cace84821dd1553cfd0447f9b4e998164b", 0x2aac70ea, 0xff800000},
      {float32, "1adccb0fe539426025a705521e3ce260138b5984a7c3a1c0c0e52aed5467820b",
       "5e6641cba53fa0cc0f9489e6dcbe011133fc342294de84de41c52ba76421e6d3", 0xfc36c805, 0xfc347e7c},
      {bfloat16, "f5bf0500df3232a7bb5ec54e3a45641a54a401b9b6bc2007ce84d1550447e998",
       "2aac1adce53925a71e3c138ba7c3c0e554675e66a53f0f94dcbe33fc94de41c5", 0x6421e6d3, 0x7f800000},
      {bfloat16, "fc365283f27c9f152beba0d94c9268da0a6c77627205894c3e6d4222f6212e01",
       "dc9b918e0a0019ab09cf9907c91dcd421fbad3fc29cb40948fc16a2f5784ec63", 0x12764e13, 0x7f800000},
      {float16, "faa3b6dc74cfef28b806b24cbc21d1793703b06713fae9909a4dbd381f36a782",
       "61d9760fe3c3568fdf45acdf1e627d36150d21d338f4954fd3fdf91206540b47", 0x39a59521, 0x7fffffff},
      {float16, "f6381b73b10320ac9b7085ff4b2e2ef5bef168d1dc66bbb294acb916ac3a6a3f",
       "3a00c940a841928fc577d3b39e193fb616085e7e33db949037f2f226b17e9e4b", 0x82890b9b, 0x49776bba},
      {e4m3, "7a026f195d621d322a005b1067680274150d72120f0953602a2f52076e194a20",
       "327e29794f15502634053b39441f217b176e48050c044c64660f69142047352b", 0xec63d12a, 0xec63d12a},
      {e4m3, "092c4f7e4519686b0c055c553b6765463d5010741c13166e421705443004123b",
       "141b4f380a071309011068591f0f093c4f475b35506a463d44185c3727036b61", 0xb1a13d98, 0x452af963},
      {e5m2, "4c2d2c7b003e2c43697236494a15140f362a2f4911501f6e0c726f4c40634175",
       "620658082525715147097a4123492c020867660b4f1a6768302675636066686f", 0x08d846e9, 0x4d92b09a},
      {e5m2, "4b69167a065d3d38064f7322561957726f525670321e5334186923126542293a",
       "361e2f604b5451331361650b6903225637531a4c0621482f0f414c08772f6803", 0x2d1b7de0, 0x4c9c1102},
      {int8, "edbb0662194d5ebf9936a9107bd09d4a5f3bd43c1de5922a54076b1d248b32cd",
       "eb58cd3080e13e8e75e490aaf630a787e566d7d06cb047e391632c36b6f195ea", 0xa467cae8, 0xa4679e93},
      // Negative zero, subnormal numbers, NaN and infinity.
      {bfloat16, "", "", 0x80000000, 0},
      {float32, "00002000", "3f800000", 0, 0x00002000},
      {bfloat16, "0001", "3f80", 0, 0x00010000},
      {float16, "0001", "3c00", 0, 0x33800000},
      {e4m3, "01", "38", 0, 0x3b000000},
      {e5m2, "01", "3c", 0, 0x37800000},
      {e4m3, "7f", "38", 0, 0x7fffffff},
      {e5m2, "7c", "3c", 0, 0x7f800000},
      {float16, "7c00", "", 0, 0x7fffffff},
      {float32, "7f800001", "3f800000", 0, 0x7f800000},
  };
  for (const Recorded& each : recorded) {
    constexpr int columns = 8;
    const Factor left = factor_of(each.type, each.left, warp_rows);
    const Factor right = factor_of(each.type, each.right, columns);
    std::array<SumColumn, columns> sums{{{each.old}}};
    if (each.type == int8) {
      add_products(left, right, nullptr, sums);
    } else {
      add_aligned_products({left, warp_rows}, {right, columns}, sums);
    }
    EXPECT_EQ(sums[0][0], each.sum) << name(each.type) << ' ' << each.left;
  }
}

// From the same source. A digit is an element, and two scales are MXFP4's.
TEST(Tcgen05, AddsFloat4AsAB200Does) {
  struct Scaled {
    std::string_view left;
    std::string_view right;
    std::vector<std::uint8_t> left_scales;
    std::vector<std::uint8_t> right_scales;
    std::uint32_t old;
    std::uint32_t sum;
  };
  const std::vector<Scaled> recorded{
      {"56e6a0257a959aac7221bc1d1f25d3c1dd69bb19ff54c54dd0ec01d866402c79",
       "cc65fb01dd3122ca5ebdf507cd408b2d48d0bf9e74d585f8c693b2e47c74ebe9",
       {0x0c, 0x04, 0x74, 0x47},
       {0x17, 0x50, 0x24, 0x61},
       0xb23210eb,
       0x4429730b},
      {"27f0bd2b4d3f41a211cf03c8ad764f05ed5a3aa53e4fad3903c2604fdf6b9e1a",
       "ca2c1d615cf7d2b03a55d133f4a689f45714941325bdbfe804a29ddfe565ebc2",
       {0x66, 0x0e, 0x73, 0x0d},
       {0x16, 0x48, 0x03, 0x16},
       0x89769172,
       0xc30545d3},
      {"ad4a507cf20c761cd59e4a699b9230134ab7fb06de60d7620f512910c9a660e6",
       "5a3d0978d0bf24b5a2a0a568621905b24478bffdf762b654c23981a51fce061b",
       {0x7c, 0x7a},
       {0x8a, 0x76},
       0x00000000,
       0x46ba8000},
      {"bbc25075c1d6add223328beb6af32f858bad41d4430a300ed02566d91b376e28",
       "d93d8d306d8ca16269b6ae93b18aff1eee2fbc28b6c424f8f6dadcfa8d45ba3c",
       {0x7f, 0x83},
       {0x74, 0x77},
       0x00000000,
       0x40580000},
      {"eeb608f9ab39f7e02615a8647c6b1c6dbb86c8c5041f16f52465a7b701adbfe7",
       "6cb289b43d299c187263d29a59f5a8608dd2cc52834ff11aba5bf3bea571178a",
       {0x09, 0x7c, 0x6d, 0x44},
       {0x07, 0x78, 0x26, 0x79},
       0x094e5986,
       0x49fcafb7},
      {"1111111111111111111111111111111111111111111111111111111111111111",
       "1111111111111111111111111111111111111111111111111111111111111111",
       {0x7f, 0x38, 0x38, 0x38},
       {0x38, 0x38, 0x38, 0x38},
       0x00000000,
       0x7fffffff},
  };
  const auto factor = [](std::string_view digits, std::vector<std::uint8_t> scales) {
    std::vector<std::byte> packed(warp_rows * digits.size() / 2);
    for (std::size_t k = 0; k < digits.size(); ++k)
      packed[k / 2] |= static_cast<std::byte>(std::stoi(std::string(1, digits[k]), nullptr, 16) << k % 2 * 4);
    const DType scale = scales.size() == 2 ? float8_e8m0fnu : e4m3;
    scales.resize(warp_rows * scales.size());
    return Float4Factor(packed, scale, scales);
  };
  for (const Scaled& each : recorded) {
    std::array<SumColumn, 1> sums{{{each.old}}};
    add_aligned_products(factor(each.left, each.left_scales), factor(each.right, each.right_scales), sums);
    EXPECT_EQ(sums[0][0], each.sum) << each.left;
  }
}

struct Breach {
  const char* body;
  const char* message;
};

// Every row of both operands is the same eight rows of zeros. The warp has columns 480 to 511.
constexpr const char* set_up = R"(
  const uint32 barrier = base + 512;
  const uint64 tile = base >> 4 | 1ULL << 46;
  constexpr uint32 plain = 0x08020010;
  constexpr uint32 scaled = 0x08820000;
  uint32 words[4];
  if (thread < 8) store_shared(base + thread * 16, Vector<uint32, 4>{});
  if (thread == 0) init_barrier(barrier, 1);
  allocate_tensor_memory<1>(base + 256, 32);
  fence_shared_for_tma();
  sync_warp();
  const uint32 sums = load_shared<uint32>(base + 256);
  const auto multiply = [&](uint32 at, uint64 left, uint32 instruction) {
    if (elect_one()) tcgen05_mma<DType::float16, 1>(at, left, tile, instruction, false);
  };
  const auto finish = [&] {
    if (elect_one()) tcgen05_commit<1>(barrier);
    wait(barrier, 0);
  };
)";

constexpr auto breaches = std::to_array<Breach>({
    {"multiply(sums, tile, plain); finish(); fence_after_thread_sync(); load_fragments<1>(words, sums);"
     " wait_for_fragments(); free_tensor_memory<1>(sums, 32);",
     no_fault},
    {"", "tensor memory that it has not freed"},
    {"allocate_tensor_memory<1>(base + 256, 32);", "after giving up the right"},
    {"free_tensor_memory<1>(0, 32);", "has not allocated"},
    {"free_tensor_memory<2>(sums, 32);", "differ in their cta_group"},
    {"multiply(sums, tile, plain); free_tensor_memory<1>(sums, 32);", "frees tensor memory that is in use"},
    {"multiply(0, tile, plain);", "is not allocated, at column 0"},
    {"multiply(sums, tile ^ 1ULL << 46, plain); finish();", "lacks its version"},
    {"multiply(sums, tile, plain | 4);", "not modelled"},
    {"multiply(sums, tile, plain); load_fragments<1>(words, sums);", "a load and a multiply's sums"},
    {"load_fragments<1>(words, sums); multiply(sums, tile, plain);", "a multiply's sums and a load"},
    {"multiply(sums, tile, plain); if (thread == 1) tcgen05_commit<1>(barrier); wait(barrier, 0);"
     " fence_after_thread_sync(); load_fragments<1>(words, sums);",
     "a load and a multiply's sums"},
    {"multiply(sums, tile, plain); sync_warp(); store_shared(base, 1U); finish();",
     "operand was written after"},
    {"store_shared(base, 1U); multiply(sums, tile, plain); finish();", "no proxy fence"},
    {"finish(); multiply(sums, tile, plain);", "no fence_after_thread_sync"},
    {"finish(); load_fragments<1>(words, sums);", "no fence_after_thread_sync"},
    {"load_fragments<1>(words, sums); wait_for_fragments(); sync_block();", "without its wait and fence"},
    {"load_fragments<1>(words, sums); fence_before_thread_sync(); sync_block();",
     "without its wait and fence"},
    {"load_fragments<1>(words, sums + (32 << 16));", "cannot reach lane 32"},
    {"load_fragments<1>(words, sums + thread);", "disagree"},
    {"if (thread != 0) return; "
     "tcgen05_mma_scaled<DType::float8_e4m3fn, DType::float8_e8m0fnu>(sums, tile, tile, scaled, sums + 16, "
     "sums + 16, false);"
     " copy_scale_atom(sums + 16, tile);",
     "a copy and a multiply's scales"},
});

// They share one program, since compiling takes far longer than running.
TEST(Tcgen05, ReportsEachBreach) {
  std::string body = set_up;
  for (std::size_t i = 0; i < breaches.size(); ++i)
    body += concat("if (p.numbers[0] == ", i, ") { ", breaches.at(i).body, " }\n");
  Probe probe(body, 0, blackwell);
  for (const Breach& breach : breaches) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, breach.message,
                        fault_of([&] { probe.launch({.threads = 32, .shared_bytes = 1024}); }))
        << breach.body;
    ++probe.parameters.numbers[0];
  }
}

// The numbers are from CUTLASS 4.2's Copy_Traits<SM100_TMEM_LOAD_16dp256b4x>.
TEST(Tcgen05, LoadsFragmentsAsCutlassDoes) {
  struct Place {
    std::size_t thread;
    std::size_t word;
    std::size_t lane;
    std::size_t column;
  };
  std::array<SumColumn, 32> sums{};
  for (const Place& place : std::vector<Place>{{0, 3, 8, 1},
                                               {0, 6, 8, 8},
                                               {0, 13, 0, 25},
                                               {13, 0, 3, 2},
                                               {13, 6, 11, 10},
                                               {31, 3, 15, 7},
                                               {31, 13, 7, 31}})
    EXPECT_EQ(&sum_of(sums, place.thread, place.word), &sums.at(place.column).at(place.lane));
}

}  // namespace
}  // namespace tilemul::simulator
