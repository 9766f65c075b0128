// Each row of an operand is one small number, so an element of the result is K times two of them.
#include "stress/layers.hpp"

#include "runtime/backends.hpp"

namespace tilemul::test {
namespace {

using conformance::Access;
using conformance::DeviceArray;

double value_of(std::int64_t row, int salt) { return static_cast<double>(1 + (row + salt) % 11); }

DeviceArray operand(Device device, std::int64_t rows, int salt) {
  const Axes shape{rows, Layers::largest.k + 1};
  std::vector<double> values;
  for (std::int64_t row = 0; row < rows; ++row)
    values.insert(values.end(), static_cast<std::size_t>(shape[1]), value_of(row, salt));
  return {device, {{DType::bfloat16, shape, values}, shape, {}}, {}, Access::read};
}

template <class Void>
BasicView<Void> part(const BasicView<Void>& matrix, std::int64_t first_row, std::int64_t rows,
                     std::int64_t first_column, std::int64_t columns) {
  return reference::slice(reference::slice(matrix, 0, first_row, rows), 1, first_column, columns);
}

}  // namespace

Layers::Layers(Device device, int salt)
    : salt_(salt),
      x_(operand(device, largest.m, salt)),
      w_(operand(device, largest.n, 0)),
      out_(device, DType::float32, {largest.m, largest.n}, {}, Access::write) {}

void Layers::multiply(Shape shape, Manner manner, Stream stream, double alpha) const {
  const auto rows = [&](std::int64_t first, std::int64_t count) {
    return Multiply{View(part(x_.view(), first, count, manner == Manner::unaligned ? 1 : 0, shape.k)),
                    View(part(w_.view(), 0, shape.n, 0, shape.k)).transposed(),
                    part(out_.view(), first, count, 0, shape.n),
                    {.alpha = alpha}};
  };
  if (manner == Manner::listed) {
    const std::int64_t half = shape.m / 2;
    return matmul_many(std::array{rows(0, half), rows(half, shape.m - half)}, stream);
  }
  const Multiply whole = rows(0, shape.m);
  matmul(whole.a, whole.b, whole.out, whole.options, stream);
}

testing::AssertionResult Layers::holds(Shape shape, Stream stream, double alpha) const {
  const Device device = out_.view().device;
  runtime::backend_for(device.kind).wait(device, stream);
  const DeviceArray::Contents contents = out_.read();
  if (contents.stray_bytes != 0) return testing::AssertionFailure() << "bytes beside the result were written";
  const std::vector<double> found =
      reference::values_of(part(contents.elements.view(), 0, shape.m, 0, shape.n));
  for (std::int64_t at = 0; at < std::ssize(found); ++at) {
    const double expected =
        alpha * static_cast<double>(shape.k) * value_of(at / shape.n, salt_) * value_of(at % shape.n, 0);
    if (found[at] != expected) {
      return testing::AssertionFailure() << "element " << at << " of " << shape.m << 'x' << shape.n << 'x'
                                         << shape.k << " is " << found[at] << ", not " << expected;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace tilemul::test
