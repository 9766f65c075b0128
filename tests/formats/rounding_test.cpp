// round_weights(), against quantize().
#include <cmath>

#include "formats/workbench.hpp"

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
