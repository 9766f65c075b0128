// One warp's part of a wgmma.
#include "machine/multiply.hpp"

#include <cstring>

#include "machine/shared_operand.hpp"

namespace tilemul::simulator {

void check_form(const Mma& mma) {
  const MmaShape& shape = mma.shape;
  check_elements(shape.left, shape.right);
  const int step = shape.left == DType::int8 && shape.columns > 32 ? 16 : 8;
  if (shape.columns < 8 || shape.columns > max_columns || shape.columns % step != 0) {
    fault("there is no wgmma of ", shape.columns, " columns for this type");
  }
  if (((shape.left_mn_major || shape.right_mn_major) && device::size_of(shape.left) != 2) ||
      (shape.left_mn_major && mma.left_in_registers)) {
    fault("only a 16-bit wgmma operand in shared memory can be MN-major");
  }
}

void multiply(const Mma& mma, const MmaRegisters& registers, int quarter, const SharedMemory& shared,
              SharedMemory::Time issued, std::span<SumColumn> sums) {
  const MmaShape& shape = mma.shape;
  // A short left tile has as few as eight rows, and the rest may be anything. A race on a later row that
  // matters shows as NaN in the result.
  const auto read_left = [&](int row, std::uint32_t address) {
    return shared.read_late(address, row < atom_rows ? issued : SharedMemory::any_time,
                            "a wgmma's left operand");
  };
  const auto read_right = [&](int, std::uint32_t address) {
    return shared.read_late(address, issued, "a wgmma's right operand");
  };
  const Factor left = mma.left_in_registers ? Factor::from_registers(shape.left, registers.left, warp_rows)
                                            : gather({shape.left, Descriptor(mma.left), shape.left_mn_major,
                                                      quarter * warp_rows, warp_rows, dense_depth_bytes},
                                                     read_left);
  const Factor right = gather({shape.right, Descriptor(mma.right), shape.right_mn_major, 0, shape.columns,
                               dense_depth_bytes * (mma.sparse ? 2 : 1)},
                              read_right);
  if (!mma.accumulate) std::memset(sums.data(), 0, sums.size_bytes());
  const Metadata metadata{registers.positions, mma.selector};
  add_products(left, right, mma.sparse ? &metadata : nullptr, sums);
}

}  // namespace tilemul::simulator
