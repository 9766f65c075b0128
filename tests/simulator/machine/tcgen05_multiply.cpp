// The fields of the instruction descriptor are the PTX manual's. Those that no kernel sets must be 0.
#include "machine/tcgen05_multiply.hpp"

#include <cstring>

#include "core/arithmetic.hpp"
#include "machine/aligned_sum.hpp"
#include "machine/shared_operand.hpp"

namespace tilemul::simulator {
namespace {

using Use = TensorMemory::Use;

constexpr std::uint32_t quarter_lanes = 32;

constexpr std::uint32_t field(std::uint32_t bits, int first, int count) {
  return bits >> first & ((1U << count) - 1);
}

DType type_of(DType kind, std::uint32_t code) {
  if (kind == DType::float32 && code == 2) return DType::float32;
  if (kind == DType::int8 && code == 1) return DType::int8;
  if (is_float8(kind) && code < 2) return code == 0 ? DType::float8_e4m3fn : DType::float8_e5m2;
  if (device::size_of(kind) == 2 && code < 2) return code == 0 ? DType::float16 : DType::bfloat16;
  fault("this kind of tcgen05.mma has no operand type ", code, " that is modelled");
}

// Line l of a multiply's rows or columns has its scale in lane l % 32 of every quarter, and column l / 32.
std::vector<std::uint8_t> scales_of(TensorMemory& memory, std::uint32_t address, std::uint32_t byte,
                                    std::uint32_t quarter, std::uint32_t first_line, std::uint32_t lines) {
  std::vector<std::uint8_t> scales;
  for (std::uint32_t line = first_line; line < first_line + lines; ++line) {
    const std::uint32_t word =
        memory.word(quarter * quarter_lanes + line % quarter_lanes, address + line / quarter_lanes);
    scales.push_back(static_cast<std::uint8_t>(word >> 8 * byte));
  }
  return scales;
}

}  // namespace

const std::byte* IssuedIn::read(std::uint32_t chunk_address, const char* reader) const {
  const std::byte* const chunk = shared->read_late(chunk_address, issued, reader);
  shared->check_proxy_fence(chunk_address, fenced, reader);
  return chunk;
}

void Tcgen05Multiply::decode() {
  const std::uint32_t bits = mma_.instruction;
  shape_ = {.left = type_of(mma_.kind, field(bits, 7, 3)),
            .right = type_of(mma_.kind, field(bits, 10, 3)),
            .columns = static_cast<int>(field(bits, 17, 6) * 8),
            .left_mn_major = field(bits, 15, 1) != 0,
            .right_mn_major = field(bits, 16, 1) != 0};
  check_elements(shape_.left, shape_.right);
  const std::uint32_t rows = mma_.is_block_scaled ? field(bits, 27, 2) * 128 : field(bits, 24, 5) * 16;
  const bool is_integer = mma_.kind == DType::int8;
  const int step = mma_.blocks * (is_integer && (shape_.columns > 32 || mma_.blocks > 1) ? 16 : 8);
  if (rows != mma_.blocks * TensorMemory::lanes || shape_.columns == 0 || shape_.columns > max_columns ||
      shape_.columns % step != 0)
    fault("no tcgen05.mma of ", rows, " rows and ", shape_.columns, " columns is modelled for this type");
  if ((shape_.left_mn_major || shape_.right_mn_major) && device::size_of(shape_.left) != 2)
    fault("only a 16-bit tcgen05.mma operand is modelled as MN-major");
  constexpr std::uint32_t plain_fields = 0x1f7f9fb0;
  constexpr std::uint32_t scaled_fields = 0x78ff9fb0;
  const bool has_types =
      mma_.is_block_scaled ? field(bits, 23, 1) == 1 : field(bits, 4, 2) == (is_integer ? 2U : 1U);
  if (!has_types || (bits & ~(mma_.is_block_scaled ? scaled_fields : plain_fields)) != 0)
    fault("the instruction descriptor ", bits, " asks for what is not modelled");
}

template <class Visit>
void Tcgen05Multiply::for_each_region(const Visit& visit) const {
  const auto columns = static_cast<std::uint32_t>(shape_.columns);
  for (const IssuedIn& block : blocks_) {
    visit(*block.tensor_memory, TensorMemory::region_at(mma_.sums, columns), Use::sums);
    if (!mma_.is_block_scaled) continue;
    visit(*block.tensor_memory,
          TensorMemory::region_at(mma_.left_scales, TensorMemory::lanes / quarter_lanes), Use::scales);
    visit(*block.tensor_memory, TensorMemory::region_at(mma_.right_scales, divide_up(columns, quarter_lanes)),
          Use::scales);
  }
}

Tcgen05Multiply::Tcgen05Multiply(const Tcgen05Mma& mma, std::vector<IssuedIn> blocks)
    : mma_(mma), blocks_(std::move(blocks)) {
  decode();
  for_each_region(
      [](TensorMemory& memory, const TensorMemory::Region& region, Use use) { memory.begin(region, use); });
}

// Each block holds its own rows of the left operand, and its share of the right one's for all of them.
void Tcgen05Multiply::operator()() const {
  const int share = shape_.columns / mma_.blocks;
  for (int part = 0; part < mma_.blocks; ++part) {
    const Factor right = gather({shape_.right, Descriptor::of_tcgen05(mma_.right), shape_.right_mn_major, 0,
                                 share, dense_depth_bytes},
                                [&](int, std::uint32_t address) {
                                  return blocks_[part].read(address, "a tcgen05.mma's right operand");
                                });
    SplitFactor split_right(right, share);
    for (const IssuedIn& block : blocks_) {
      TensorMemory& memory = *block.tensor_memory;
      for (std::uint32_t lane = 0; lane < TensorMemory::lanes; lane += warp_rows) {
        const Factor left = gather(
            {shape_.left, Descriptor::of_tcgen05(mma_.left), shape_.left_mn_major, static_cast<int>(lane),
             warp_rows, dense_depth_bytes},
            [&](int, std::uint32_t address) { return block.read(address, "a tcgen05.mma's left operand"); });
        const std::span<SumColumn> sums = memory.words(lane, mma_.sums + part * share, share);
        if (!mma_.accumulate) std::memset(sums.data(), 0, sums.size_bytes());
        if (mma_.kind == DType::int8) {
          add_products(left, right, nullptr, sums);
          continue;
        }
        std::vector<std::uint8_t> left_scales;
        if (const std::uint32_t quarter = lane / quarter_lanes; mma_.is_block_scaled) {
          left_scales =
              scales_of(memory, mma_.left_scales, field(mma_.instruction, 29, 2), quarter, lane, warp_rows);
          if (lane % quarter_lanes == 0)
            split_right = {
                right, share,
                scales_of(memory, mma_.right_scales, field(mma_.instruction, 4, 2), quarter, 0, share)};
        }
        add_aligned_products({left, warp_rows, left_scales}, split_right, sums);
      }
    }
  }
  for_each_region(
      [](TensorMemory& memory, const TensorMemory::Region& region, Use use) { memory.finish(region, use); });
}

}  // namespace tilemul::simulator
