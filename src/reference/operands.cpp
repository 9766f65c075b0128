// Each operand draws from its own seeded generator. The standard fixes its output, unlike a distribution's.
#include "reference/operands.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "reference/encoding.hpp"

namespace tilemul::reference {
namespace {

enum class Role : std::uint8_t { a, b, bias, c };

// The difference of two uniform numbers, with unit variance.
double bell(std::mt19937_64& generator) {
  const std::uint64_t bits = generator();
  return (static_cast<double>(bits >> 32) - static_cast<double>(bits & 0xffffffffU)) * 0x1p-32 *
         std::sqrt(6.0);
}

double whole(std::mt19937_64& generator, int lowest, int highest) {
  return lowest + static_cast<double>(generator() % static_cast<std::uint64_t>(highest - lowest + 1));
}

double draw(std::mt19937_64& generator, Fill fill, Role role, DType dtype, double spread) {
  if (fill == Fill::integers || fill == Fill::non_finite) return whole(generator, -4, 4);
  if (fill == Fill::constant) return is_integer(dtype) ? -128 : role == Role::a ? 1.0 / 32 : 3;
  // int32 addends have more bits than float32 keeps.
  const int limit = dtype == DType::int8 ? 128 : 1 << 26;
  const double value = is_integer(dtype) ? whole(generator, -limit, limit - 1) : bell(generator) * spread;
  return fill == Fill::positive ? std::abs(value) : value;
}

// An infinity in a last row or column turns into NaN if a kernel multiplies it by a tile's zero padding.
void plant_non_finite(std::mt19937_64& generator, HostArray& array) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const auto count = static_cast<std::size_t>(element_count(array.shape));
  if (count < 8) return;
  const auto plant = [&](std::size_t at, double value) {
    encode(array.dtype, value, &array.bytes[at * (array.bytes.size() / count)]);
  };
  plant(generator() % count, std::nan(""));
  plant(generator() % count, -infinity);
  plant(0, -infinity);
  plant(count - 1, infinity);
}

// Drawing and encoding every element would take longer than all the multiplies, so they are picked from a
// few.
constexpr int palette_bits = 9;

template <std::size_t element_bytes>
void pick_elements(const HostArray& palette, std::uint64_t state, std::span<std::byte> elements) {
  for (std::size_t at = 0; at < elements.size(); at += element_bytes) {
    state = state * 6364136223846793005U + 1;  // Only the top bits of such a sequence look random.
    std::memcpy(&elements[at], &palette.bytes[(state >> (64 - palette_bits)) * element_bytes], element_bytes);
  }
}

Operand make_operand(const Case& spec, Fill fill, Role role, DType dtype, const Axes& shape,
                     const Storage& storage) {
  Axes distinct = shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (covers(storage.repeated, axis, shape.size()) && shape[axis] > 1) distinct[axis] = 1;
  }
  std::mt19937_64 generator(static_cast<std::uint64_t>(role));
  const double spread = role == Role::b ? 3 / std::sqrt(static_cast<double>(spec.k + 1)) : 1;
  const bool unread = role == Role::c && spec.beta == 0.0 && !is_integer(dtype);
  std::vector<double> values(std::size_t{1} << palette_bits);
  for (double& value : values) value = unread ? std::nan("") : draw(generator, fill, role, dtype, spread);
  const HostArray palette(dtype, {1 << palette_bits}, values);

  HostArray array(dtype, distinct);
  constexpr std::array pickers{pick_elements<1>, pick_elements<2>, pick_elements<4>, pick_elements<8>};
  pickers.at(static_cast<std::size_t>(std::countr_zero(static_cast<unsigned>(size_bytes(dtype)))))(
      palette, generator(), array.bytes);
  if (fill == Fill::non_finite && !is_integer(dtype)) plant_non_finite(generator, array);
  return {std::move(array), shape, storage};
}

Axes addend_shape(const Case& spec, Extent extent) {
  switch (extent) {
    case Extent::row:
      return {spec.n};
    case Extent::column:
      return {spec.m, 1};
    case Extent::scalar:
      return {};
    case Extent::matrix:
      return {spec.m, spec.n};
    default:
      return spec.product_shape();
  }
}

std::optional<Operand> make_addend(const Case& spec, Fill fill, Role role,
                                   const std::optional<Addend>& addend) {
  if (!addend) return std::nullopt;
  return make_operand(spec, fill, role, addend->dtype.value_or(spec.result_dtype()),
                      addend_shape(spec, addend->extent), addend->storage);
}

// Aligned to its own size and no more, like an element of a larger array.
std::optional<Operand> make_factor(const Factor& factor) {
  if (!factor.array) return std::nullopt;
  return Operand{HostArray(*factor.array, {1}, {factor.value}), {1}, {.offset = 1}};
}

}  // namespace

std::string_view name(Fill fill) {
  constexpr std::string_view names[] = {"integers", "random", "positive", "constant", "non_finite"};
  return names[static_cast<int>(fill)];
}

Inputs inputs_of(Fill fill) {
  if (fill == Fill::random) return Inputs::zero_mean;
  return fill == Fill::positive ? Inputs::any : Inputs::exact;
}

Operands::Operands(Case spec, Fill fill)
    : spec_(std::move(spec)),
      a_(make_operand(spec_, fill, Role::a, spec_.dtype, spec_.a_shape(), spec_.a)),
      b_(make_operand(spec_, fill, Role::b, spec_.dtype, spec_.b_shape(), spec_.b)),
      bias_(make_addend(spec_, fill, Role::bias, spec_.bias)),
      c_(make_addend(spec_, fill, Role::c, spec_.c_is_out ? Addend{.extent = Extent::full} : spec_.c)),
      alpha_(make_factor(spec_.alpha)),
      out_scale_(make_factor(spec_.out_scale)) {}

Call Operands::call(const std::function<View(const Operand&)>& place) const {
  Options options = options_of(spec_);
  if (bias_) options.bias = place(*bias_);
  if (c_) options.c = place(*c_);
  if (alpha_) options.alpha = place(*alpha_);
  if (out_scale_) options.out_scale = place(*out_scale_);
  return {place(a_), place(b_), options};
}

}  // namespace tilemul::reference
