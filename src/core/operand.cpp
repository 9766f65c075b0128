// The shapes and transposes of operands.
#include "tilemul/operand.hpp"

namespace tilemul {
namespace {

// The array that gives an operand its device and its leading axes.
const View& main_array(const Operand& operand) {
  if (const auto* scaled = std::get_if<Scaled>(&operand)) return scaled->data;
  if (const auto* packed = std::get_if<Packed>(&operand)) return packed->codes;
  if (const auto* sparse = std::get_if<Sparse>(&operand)) return sparse->values;
  return std::get<View>(operand);
}

// A shape of too few axes is left for the checks to refuse.
template <class Compact>
Axes expanded(Axes stored, const Compact& operand) {
  if (stored.size() < 2) return stored;
  stored[stored.size() - 1] = operand.columns;
  return operand.is_transposed ? swap_last_two(stored) : stored;
}

template <class Compact>
Compact flipped(Compact operand) {
  operand.is_transposed = !operand.is_transposed;
  return operand;
}

}  // namespace

// Only a scale for the whole tensor can have fewer than two axes.
Scaled Scaled::transposed() const {
  return {data.transposed(), scale.shape.size() < 2 ? scale : scale.transposed(), block.transposed()};
}

Packed Packed::transposed() const { return flipped(*this); }
Sparse Sparse::transposed() const { return flipped(*this); }

Axes Operand::shape() const {
  const Axes& stored = main_array(*this).shape;
  if (const auto* packed = std::get_if<Packed>(this)) return expanded(stored, *packed);
  if (const auto* sparse = std::get_if<Sparse>(this)) return expanded(stored, *sparse);
  return stored;
}

Device Operand::device() const { return main_array(*this).device; }

Operand Operand::transposed() const {
  return std::visit([](const auto& operand) -> Operand { return operand.transposed(); }, *this);
}

}  // namespace tilemul
