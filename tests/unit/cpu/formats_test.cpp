// The decoders: the memory beside each part of an operand, and the limits of the integer kernel for 4 bits.
#include <cmath>
#include <deque>
#include <random>

#include "core/storage.hpp"
#include "cpu/trial.hpp"
#include "reference/expand.hpp"
#include "tilemul/convert.hpp"

namespace tilemul::test {
namespace {

using Values = std::function<double(std::int64_t row, std::int64_t column)>;

// Makes operands and owns their parts. Scales are powers of two, so that bfloat16 holds every weight.
class Maker {
 public:
  explicit Maker(Guard guard = Guard::after) : guard_(guard) {}

  View dense(DType dtype, std::int64_t rows, std::int64_t columns, const Values& values,
             bool column_major = false) {
    GuardedMatrix& matrix = parts_.emplace_back(dtype, rows, columns, column_major, guard_);
    matrix.fill(values);
    return matrix.view;
  }

  View dense(DType dtype, std::int64_t rows, std::int64_t columns) {
    return dense(dtype, rows, columns, below(15, -7));
  }

  Scaled scaled(DType dtype, std::int64_t rows, std::int64_t columns, Block block) {
    return {
        dense(dtype, rows, columns),
        dense(DType::float16, block_count(rows, block.rows), block_count(columns, block.columns), powers()),
        block};
  }

  Packed packed(PackedFormat format, std::int64_t rows, std::int64_t columns, std::int64_t group,
                int zeros_below = 0) {
    const DType scale = format == PackedFormat::mxfp4   ? DType::float8_e8m0fnu
                        : format == PackedFormat::nvfp4 ? DType::float8_e4m3fn
                                                        : DType::bfloat16;
    const std::int64_t groups = block_count(columns, group);
    const int codes_below = format == PackedFormat::float8_e4m3fn ? 0x7f : 256;  // Short of NaN.
    Packed packed{format, columns, group,
                  dense(DType::uint8, rows, code_bytes(format, columns), below(codes_below)),
                  dense(scale, rows, groups, powers(), true)};
    if (zeros_below > 0) packed.zeros = dense(DType::uint8, rows, groups, below(zeros_below), true);
    return packed;
  }

  // A last group that K cuts short keeps a NaN beyond the end, which must count for nothing.
  Sparse sparse(DType dtype, std::int64_t rows, std::int64_t columns) {
    const int group = sparse_group_columns(dtype);
    const auto code = [&](std::int64_t index) {
      constexpr int codes[] = {0xe, 0x4, 0x8, 0x9, 0xc, 0xd};
      return (index + 1) * group > columns ? (group == 2 ? 0xe : 0xc)
                                           : codes[random_() % (group == 2 ? 2 : 6)];
    };
    const std::int64_t kept = kept_columns(dtype, columns);
    const Values values = [&, small = below(15, -7)](auto row, auto at) {
      return at == kept - 1 && columns % group != 0 && !is_integer(dtype) ? NAN : small(row, at);
    };
    return {columns, in_whole_lines(dtype, rows, kept, values),
            in_whole_lines(DType::uint8, rows, position_bytes(dtype, columns),
                           [&](auto, auto at) { return code(2 * at) | code(2 * at + 1) << 4; })};
  }

  Values below(int end, int offset = 0) {
    return [=, this](auto, auto) { return static_cast<int>(random_() % end) + offset; };
  }

 private:
  // Rows begin at multiples of 16 bytes.
  View in_whole_lines(DType dtype, std::int64_t rows, std::int64_t columns, const Values& values) {
    View view = dense(dtype, rows, round_up(columns, 16 / size_bytes(dtype)), values);
    view.shape[1] = columns;
    return view;
  }

  Values powers() {
    return [this](auto, auto) { return std::ldexp(1.0, static_cast<int>(random_() % 4) - 2); };
  }

  Guard guard_;
  std::deque<GuardedMatrix> parts_;
  std::minstd_rand random_;
};

// Holds every kernel to the bound of a dense product, which allows no weight or activation to be rounded.
void expect_close(const Operand& a, const Operand& b) {
  const reference::Matrix left = reference::expand(a);
  const reference::Matrix right = reference::expand(b);
  const std::int64_t k = left.shape[1];
  const std::int64_t n = right.shape[1];
  std::vector<double> sums(left.shape[0] * n);
  std::vector<double> bounds(sums.size());
  for (std::int64_t at = 0; at < std::ssize(sums); ++at) {
    for (std::int64_t step = 0; step < k; ++step) {
      const double product = left.values[at / n * k + step] * right.values[step * n + at % n];
      sums[at] += product;
      bounds[at] += std::abs(product) * static_cast<double>(k + 8) * 0x1p-24;
    }
  }
  GuardedMatrix out(DType::float32, left.shape[0], n);
  for_each_isa([&] {
    EXPECT_TRUE(every_kernel_passes(a, b, out, [&] {
      for (std::int64_t at = 0; at < std::ssize(sums); ++at) {
        const double actual = out.at(at / n, at % n);
        if (actual != sums[at] && !(std::abs(actual - sums[at]) <= bounds[at])) return false;
      }
      return true;
    }));
  });
}

// Along its own axis and across it.
void expect_close_both_ways(Maker& make, DType dense, std::int64_t m, const Operand& weight) {
  expect_close(make.dense(dense, m, weight.shape()[1]), weight.transposed());
  expect_close(make.dense(dense, m, weight.shape()[0]), weight);
}

TEST(CpuFormats, NoDecoderTouchesMemoryBesideAnOperand) {
  for (const Guard guard : {Guard::after, Guard::before}) {
    for (const auto& [m, n, k] :
         {std::array{1, 1, 1}, {2, 35, 47}, {7, 17, 129}, {1, 131, 300}, {50, 9, 272}}) {
      Maker make(guard);
      for (const Operand& weight : std::initializer_list<Operand>{
               make.packed(PackedFormat::int4, n, k, 128, 16), make.packed(PackedFormat::int4, n, k, 64),
               make.packed(PackedFormat::int8, n, k, whole_axis, 256),
               make.packed(PackedFormat::float8_e4m3fn, n, k, 32), make.packed(PackedFormat::mxfp4, n, k, 32),
               make.packed(PackedFormat::nvfp4, n, k, 16), make.scaled(DType::int8, n, k, {1, whole_axis}),
               make.scaled(DType::float8_e5m2, n, k, {3, 5})}) {
        expect_close_both_ways(make, DType::bfloat16, m, weight);
      }
      for (const DType dtype : {DType::int8, DType::float8_e4m3fn}) {
        expect_close(make.scaled(dtype, m, k, {1, 32}), make.scaled(dtype, n, k, {16, 64}).transposed());
      }
      for (const Packed& weight :
           {make.packed(PackedFormat::int4, n, k, 128, 16), make.packed(PackedFormat::int4, n, k, 64),
            make.packed(PackedFormat::mxfp4, n, k, 32)}) {
        expect_close(make.scaled(DType::int8, m, k, {1, 128}), weight.transposed());
      }
    }
    for (const DType dtype : {DType::float32, DType::bfloat16, DType::int8, DType::float8_e4m3fn}) {
      Maker make(guard);
      expect_close_both_ways(make, dtype, 3, make.sparse(dtype, 19, 384));
    }
  }
}

TEST(CpuFormats, LongRowsOfManyGroupsMeetTheirScales) {
  constexpr std::int64_t k = 4099;
  Maker make;
  for (const Operand& weight : std::initializer_list<Operand>{
           make.packed(PackedFormat::int4, 19, k, 32, 16), make.packed(PackedFormat::nvfp4, 19, k, 16),
           make.scaled(DType::float8_e4m3fn, 19, k, {2, 32}), make.scaled(DType::int8, 19, k, {1, 96})}) {
    for (const std::int64_t m : {3, 5}) expect_close(make.dense(DType::bfloat16, m, k), weight.transposed());
  }
}

// The decoding kernel is compiled for each count of rows, and shares more of them out among passes.
TEST(CpuFormats, EveryCountOfRowsMeetsEveryFormat) {
  constexpr std::int64_t n = 19;
  constexpr std::int64_t k = 32 * 17 + 21;  // Several stretches, and then more than a group of nvfp4.
  Maker make;
  for (const Operand& weight : std::initializer_list<Operand>{
           make.packed(PackedFormat::int4, n, k, 64, 16), make.packed(PackedFormat::int8, n, k, 128),
           make.packed(PackedFormat::float8_e4m3fn, n, k, whole_axis),
           make.packed(PackedFormat::mxfp4, n, k, 32), make.packed(PackedFormat::nvfp4, n, k, 16),
           make.packed(PackedFormat::nf4, n, k, 64), make.scaled(DType::float8_e4m3fn, n, k, {16, 128}),
           make.scaled(DType::float8_e5m2, n, k, {1, 32}), make.scaled(DType::int8, n, k, {1, whole_axis}),
           make.sparse(DType::float16, n, k)}) {
    for (const std::int64_t m : {1, 2, 3, 4, 5, 6, 7, 8, 13, 33})
      expect_close(make.dense(DType::float16, m, k), weight.transposed());
  }
}

TEST(CpuFormats, SparseRowsOfAnyLengthMeetTheRightActivations) {
  for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
    // The long ones take several blocks of K.
    for (const auto& [m, n, k] : {std::array{1, 5, 31}, {2, 3, 62}, {1, 9, 8461}, {7, 131, 1283}}) {
      Maker make;
      const Sparse weight = make.sparse(dtype, n, k);
      expect_close(make.dense(dtype, m, k), weight.transposed());
      expect_close(weight, make.dense(dtype, k, m));
    }
  }
}

TEST(CpuFormats, FourBitsLoseNoActivationBesideALargerOne) {
  constexpr std::int64_t k = 1400;
  Maker make;
  // One outlier in every stretch meets a weight of zero, and so must not coarsen the others.
  const auto with_outliers = [&](Packed weight) {
    const int zeros = weight.format == PackedFormat::mxfp4 ? 0 : 0x88;
    weight.codes = make.dense(
        DType::uint8, 35, weight.codes.shape[1],
        [&, codes = make.below(256)](auto row, auto at) { return at % 64 == 0 ? zeros : codes(row, at); });
    return weight.transposed();
  };
  for (const int binades : {0, 7, 8, 15, 16, 40}) {
    const View x = make.dense(DType::bfloat16, 2, k, [&, digits = make.below(128, 128)](auto row, auto at) {
      const int exponent = at % 128 != 0 ? 0 : at / 128 % 5 == row ? binades : std::min(binades, 15);
      return std::ldexp(at % 3 == 0 ? -digits(row, at) : digits(row, at), exponent);
    });
    expect_close(x, with_outliers(make.packed(PackedFormat::int4, 35, k, 256)));
    expect_close(x, with_outliers(make.packed(PackedFormat::int4, 35, k, 32)));
    expect_close(x, with_outliers(make.packed(PackedFormat::mxfp4, 35, k, 32)));
  }
}

TEST(CpuFormats, FourBitSumsDoNotOverflow) {
  constexpr std::int64_t k = 512;
  Maker make;
  for (const double largest : {255.0, -255 * 0x1p-80, 255 * 0x1p80, double{INFINITY}}) {
    const View x = make.dense(DType::bfloat16, 1, k, [=](auto, auto) { return largest; });
    Packed weight = make.packed(PackedFormat::int4, 256, k, 128, 1);
    weight.codes = make.dense(DType::uint8, 256, k / 2, [](auto row, auto) { return row == 0 ? 0xff : 0; });
    weight.zeros = make.dense(DType::uint8, 256, k / 128, [](auto row, auto) { return row; });
    expect_close(x, weight.transposed());
  }
}

TEST(CpuFormats, Int8ByFourBitsOverflowsNoSum) {
  constexpr std::int64_t k = 1100;
  Maker make;
  // Each row of the weights has one code throughout, and the signs of a row of x may alternate in pairs.
  const View x =
      make.dense(DType::int8, 7, k, [](auto row, auto at) { return (at & row) != 0 ? 127 : -128; });
  for (Packed weight :
       {make.packed(PackedFormat::int4, 32, k, whole_axis), make.packed(PackedFormat::int4, 32, k, 256, 256),
        make.packed(PackedFormat::mxfp4, 32, k, 32)}) {
    weight.codes =
        make.dense(DType::uint8, 32, weight.codes.shape[1], [](auto row, auto) { return row % 16 * 0x11; });
    expect_close(x, weight.transposed());
  }
}

TEST(CpuFormats, QuantizingInOnePassGivesTheBitsOfTheOthers) {
  constexpr std::int64_t rows = 5;
  constexpr std::int64_t columns = 555;
  Maker make;
  const Values values = [digits = make.below(511, -255)](auto row, auto at) -> double {
    if (row == 0) return at < 300 ? 0 : at % 128 == 0 ? 127 : at % 128 - 63.5;  // Ties.
    if (row == 1 && at % 200 == 7) return at == 7 ? NAN : -INFINITY;
    return std::ldexp(digits(row, at), static_cast<int>(row == 2 ? -133 : at % 7 - 8));
  };
  for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
    GuardedMatrix x(dtype, rows, columns);
    x.fill(values);
    for (const DType code : {DType::int8, DType::float8_e4m3fn, DType::float8_e5m2}) {
      for (const std::int64_t block : {std::int64_t{20}, std::int64_t{32}, std::int64_t{128}, whole_axis}) {
        // Only contiguous rows of codes take the one pass.
        const auto bits = [&](bool column_major) {
          GuardedMatrix data(code, rows, columns, column_major);
          GuardedMatrix scale(DType::float32, rows, block_count(columns, block));
          quantize(x.view, {.block = {1, block}}, data.view, scale.view);
          GuardedMatrix by_rows(code, rows, columns);
          by_rows.fill([&](auto row, auto at) { return data.at(row, at); });
          return by_rows.bytes() + scale.bytes();
        };
        const std::string expected = bits(true);
        for_each_isa([&] { EXPECT_TRUE(bits(false) == expected) << name(dtype) << name(code) << block; });
      }
    }
  }
}

TEST(CpuFormats, BitsDoNotDependOnTheThreads) {
  constexpr std::int64_t k = 4500;
  Maker make;
  const Packed weight = make.packed(PackedFormat::int4, 70, k, 128, 18);
  for (const std::int64_t m : {1, 2, 6, 11, 70}) {
    GuardedMatrix x(DType::bfloat16, m, k);
    x.fill_randomly(1);
    const Scaled rounded = make.scaled(DType::int8, m, k, {1, 128});
    for_each_isa([&] {
      const auto bits = [&](std::int64_t threads) {
        const config::Patch patch("num_threads", threads);
        GuardedMatrix out(DType::float32, m, 70);
        linear(x.view, weight, out.view);
        const std::string of_floats = out.bytes();
        linear(rounded, weight, out.view);
        return of_floats + out.bytes();
      };
      const std::string alone = bits(1);
      for (const int threads : {2, 7}) EXPECT_TRUE(bits(threads) == alone) << m << " rows, " << threads;
    });
  }
}

TEST(CpuFormats, NothingIsExpandedWhole) {
  constexpr std::int64_t large = 1 << 16;
  const Device cpu = Device::cpu();
  const Packed weight{PackedFormat::int4, large, 32, View(address(1), DType::uint8, {large, large / 2}, cpu),
                      View(address(2), DType::float16, {large, large / 32}, cpu)};
  const config::Patch patch("num_threads", std::int64_t{1});
  for_each_isa([&] {
    for (const std::int64_t m : {std::int64_t{1}, large}) {
      for (const Packed& b : {weight, weight.transposed()}) {
        const Description call = describe(View(address(3), DType::float16, {m, large}, cpu), b,
                                          MutableView(address(4), DType::float16, {m, large}, cpu));
        EXPECT_LE(Plan(call.problem).workspace_bytes(), 20U << 20U);
      }
    }
  });
}

}  // namespace
}  // namespace tilemul::test
