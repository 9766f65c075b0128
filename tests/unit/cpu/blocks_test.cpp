// The edges of vectors, register tiles, blocks and tiles, and the memory that lies beyond them.
#include "cpu/trial.hpp"

namespace tilemul::test {
namespace {

struct Shape {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
};

// Bits 0, 1 and 2 of `layout` make a, b and out column-major.
void expect_exact(DType dtype, DType out_dtype, Shape shape, int layout, Guard guard = Guard::after) {
  GuardedMatrix a(dtype, shape.m, shape.k, (layout & 1) != 0, guard);
  GuardedMatrix b(dtype, shape.k, shape.n, (layout & 2) != 0, guard);
  GuardedMatrix out(out_dtype, shape.m, shape.n, (layout & 4) != 0, guard);
  EXPECT_TRUE(every_kernel_is_exact(a, b, out));
}

TEST(CpuBlocks, NoKernelTouchesMemoryBesideAnOperand) {
  constexpr Shape shapes[] = {{1, 1, 1},    {1, 67, 3},  {2, 15, 65}, {3, 31, 17},   {5, 1, 129},
                              {16, 64, 64}, {7, 33, 31}, {33, 47, 7}, {49, 17, 127}, {11, 95, 66}};
  for_each_isa([&] {
    for (const DType dtype : input_dtypes) {
      for (const Shape shape : shapes) {
        for (int layout = 0; layout < 8; ++layout) {
          expect_exact(dtype, result_dtype(dtype, dtype), shape, layout,
                       layout < 4 ? Guard::after : Guard::before);
        }
      }
    }
  });
}

TEST(CpuBlocks, TheEpilogueTouchesNoMemoryBesideItsArrays) {
  for_each_isa([] {
    for (const DType dtype : input_dtypes) {
      for (const std::int64_t n : {1, 7, 17, 39}) {
        const DType out_dtype = result_dtype(dtype, dtype);
        GuardedMatrix a(dtype, 3, 1);
        GuardedMatrix b(dtype, 1, n);
        GuardedMatrix bias(dtype, 1, n);
        GuardedMatrix c(out_dtype, 3, n);
        GuardedMatrix out(out_dtype, 3, n);
        for (GuardedMatrix* each : {&a, &b, &bias, &c}) each->fill([](auto, auto) { return 2; });
        matmul(a.view, b.view, out.view, {.bias = bias.view, .c = c.view, .beta = 3});
        EXPECT_EQ(out.at(2, n - 1), 12);
      }
    }
  });
}

// One thread, so that its tiles are as large as they get.
TEST(CpuBlocks, SumsSurviveEveryLevelOfBlocking) {
  const config::Patch one_thread("num_threads", std::int64_t{1});
  for_each_isa([] {
    for (const DType dtype : input_dtypes) {
      const std::int64_t two_blocks = 2060 / std::min(size_bytes(dtype), 4);
      const DType sum_dtype = size_bytes(dtype) == 2 ? DType::float32 : result_dtype(dtype, dtype);
      expect_exact(dtype, sum_dtype, {50, 500, two_blocks}, size_bytes(dtype) == 2 ? 2 : 1);
      expect_exact(dtype, sum_dtype, {1030, 35, 9}, 0);
      expect_exact(dtype, DType::float32, {30, 9, 9000}, 2);
    }
  });
}

TEST(CpuBlocks, Int8SumsAreExactPastInt32) {
  constexpr std::int64_t k = 140'000;
  GuardedMatrix a(DType::int8, 2, k);
  GuardedMatrix b(DType::int8, k, 3, true);
  GuardedMatrix out(DType::float32, 2, 3);
  a.fill([](auto row, auto) { return row == 0 ? -128 : 127; });
  b.fill([](auto, auto) { return -128; });
  for_each_isa([&] {
    for (const Candidate& candidate : explain(a.view, b.view, out.view).candidates) {
      out.poison();
      matmul(a.view, b.view, out.view, {.kernel = candidate.kernel});
      EXPECT_EQ(out.at(0, 0), static_cast<float>(k * 128 * 128)) << candidate.kernel;
      EXPECT_EQ(out.at(1, 2), static_cast<float>(k * 127 * -128)) << candidate.kernel;
    }
  });
}

std::size_t workspace_for(DType dtype, Shape shape, std::int64_t threads) {
  const config::Patch patch("num_threads", threads);
  const View a(address(1), dtype, {shape.m, shape.k}, Device::cpu());
  const View b(address(2), dtype, {shape.k, shape.n}, Device::cpu());
  const MutableView out(address(3), result_dtype(dtype, dtype), {shape.m, shape.n}, Device::cpu());
  return Plan(describe(a, b, out).problem).workspace_bytes();
}

TEST(CpuBlocks, ScratchIsBoundedWhateverTheSize) {
  constexpr std::int64_t large = 100'000;
  for_each_isa([] {
    for (const DType dtype : input_dtypes) {
      for (const Shape shape :
           {Shape{large, large, large}, {1, large, large}, {large, 1, large}, {9, 9, 1 << 24}}) {
        EXPECT_LE(workspace_for(dtype, shape, 1), 20U << 20U);
        EXPECT_LE(workspace_for(dtype, shape, 64), 64U << 20U);
      }
    }
  });
}

}  // namespace
}  // namespace tilemul::test
