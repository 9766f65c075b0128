// round_weights() and quantize_with_transpose(), against quantize().
#include <cmath>

#include "formats/workbench.hpp"
#include "layers/with_transpose.hpp"

namespace tilemul::test {
namespace {

using enum DType;
using reference::values_of;

struct Case {
  const char* name;
  DType dtype;
  Axes shape;
  Storage storage;
  Storage out_storage;
};

void check(const Case& spec) {
  std::vector<double> values = values_of(varied_values(spec.dtype, spec.shape).view());
  values[3] = std::nan("");
  const HostArray w(spec.dtype, spec.shape, values);
  const Quantization blocks{.block = {128, 128}};
  HostArray data(float8_e4m3fn, spec.shape);
  HostArray scale(float32, scale_array(spec.shape, blocks).shape);
  quantize(w.view(), blocks, data.mutable_view(), scale.mutable_view());

  const std::vector<HostArray> results = convert([&](Workbench& bench) {
    round_weights(bench.input(w, spec.storage),
                  {bench.result(float8_e4m3fn, spec.shape, spec.out_storage),
                   bench.result(float8_e4m3fn, swap_last_two(spec.shape), spec.out_storage),
                   bench.result(float32, scale.shape, spec.out_storage)});
  });
  EXPECT_TRUE(holds(results[0], values_of(data.view())));
  EXPECT_TRUE(holds(results[1], values_of(data.view().transposed())));
  EXPECT_TRUE(holds(results[2], values_of(scale.view())));
}

void check_with_transpose(const Case& spec, Block block, Block transposed_block) {
  std::vector<double> values = values_of(varied_values(spec.dtype, spec.shape).view());
  values[3] = std::nan("");
  const HostArray x(spec.dtype, spec.shape, values);
  const std::vector<HostArray> results = convert([&](Workbench& bench) {
    const auto arrays = [&](const Axes& shape, Block own) {
      return layers::QuantizedArrays{
          own, bench.result(float8_e4m3fn, shape, spec.out_storage),
          bench.result(float32, scale_array(shape, {.block = own}).shape, spec.out_storage)};
    };
    const layers::QuantizedArrays straight = arrays(spec.shape, block);
    layers::quantize_with_transpose(bench.input(x, spec.storage), straight,
                                    arrays(swap_last_two(spec.shape), transposed_block));
  });
  for (const auto& [source, own, first] :
       {std::tuple(x.view(), block, 0), std::tuple(x.view().transposed(), transposed_block, 2)}) {
    HostArray data(float8_e4m3fn, source.shape);
    HostArray scale(float32, scale_array(source.shape, {.block = own}).shape);
    quantize(source, {.block = own}, data.mutable_view(), scale.mutable_view());
    EXPECT_TRUE(holds(results[first], values_of(data.view())));
    EXPECT_TRUE(holds(results[first + 1], values_of(scale.view())));
  }
}

const bool with_transpose = [] {
  constexpr Block line{1, 128};
  constexpr Block square{128, 128};
  for (const auto& each : std::vector<std::tuple<Case, Block, Block>>{
           {{"input", bfloat16, {136, 264}, row_major, row_major}, line, square},
           {{"input_float32", float32, {136, 136}, row_major, unaligned}, line, square},
           {{"input_by_columns", bfloat16, {136, 40}, column_major, row_major}, line, square},
           {{"gradient", bfloat16, {136, 264}, row_major, row_major}, line, line},
           {{"weight_by_columns", float16, {136, 264}, column_major, row_major}, square, square},
           {{"whole_rows", bfloat16, {24, 136}, row_major, row_major}, {1, -1}, {1, -1}},
           {{"odd", float16, {13, 131}, scattered, unaligned}, line, square}}) {
    on_each_target(std::string("with_transpose_") + std::get<Case>(each).name,
                   [each] { std::apply(check_with_transpose, each); });
  }
  return true;
}();

const bool cases = [] {
  for (const Case& spec : std::vector<Case>{{"by_rows", bfloat16, {2, 136, 264}, row_major, row_major},
                                            {"by_columns", bfloat16, {2, 136, 264}, column_major, row_major},
                                            {"float32", float32, {1, 136, 8}, row_major, row_major},
                                            {"scattered", float16, {3, 13, 131}, scattered, unaligned}}) {
    on_each_target(std::string("round_weights_") + spec.name, [spec] { check(spec); });
  }
  return true;
}();

}  // namespace
}  // namespace tilemul::test
