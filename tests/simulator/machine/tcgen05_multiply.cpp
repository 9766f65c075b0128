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
  if ((kind == DType::int8 || kind == DType::float4_e2m1fn) && code == 1) return kind;
  if (is_float8(kind) && code < 2) return code == 0 ? DType::float8_e4m3fn : DType::float8_e5m2;
  if (device::size_of(kind) == 2 && code < 2) return code == 0 ? DType::float16 : DType::bfloat16;
  fault("this kind of tcgen05.mma has no operand type ", code, " that is modelled");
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
  if (!is_float4()) check_elements(shape_.left, shape_.right);
  const std::uint32_t rows = is_scaled() ? field(bits, 27, 2) * 128 : field(bits, 24, 5) * 16;
  const bool is_integer = mma_.kind == DType::int8;
  const int step = mma_.blocks * (is_integer && (shape_.columns > 32 || mma_.blocks > 1) ? 16 : 8);
  if (rows != mma_.blocks * TensorMemory::lanes || shape_.columns == 0 || shape_.columns > max_columns ||
      shape_.columns % step != 0)
    fault("no tcgen05.mma of ", rows, " rows and ", shape_.columns, " columns is modelled for this type");
  if ((shape_.left_mn_major || shape_.right_mn_major) && device::size_of(shape_.left) != 2)
    fault("only a 16-bit tcgen05.mma operand is modelled as MN-major");
  constexpr std::uint32_t plain_fields = 0x1f7f9fb0;
  constexpr std::uint32_t scaled_fields = 0x78ff9fb0;
  const bool has_types = is_scaled() ? field(bits, 23, 1) == (mma_.block_depth == 32 ? 1U : 0U)
                                     : field(bits, 4, 2) == (is_integer ? 2U : 1U);
  if (!has_types || (bits & ~(is_scaled() ? scaled_fields : plain_fields)) != 0)
    fault("the instruction descriptor ", bits, " asks for what is not modelled");
  if (is_scaled() && (field(bits, 4, 2) | field(bits, 29, 2)) % line_scales() != 0)
    fault("a tcgen05.mma's scales are misaligned within their words");
}

// Line l has its scales in lane l % 32 of every quarter, and in column l / 32.
std::vector<std::uint8_t> Tcgen05Multiply::scales_of(TensorMemory& memory, bool is_right,
                                                     std::uint32_t lane) const {
  std::vector<std::uint8_t> scales;
  if (!is_scaled()) return scales;
  const std::uint32_t first_byte = field(mma_.instruction, is_right ? 4 : 29, 2);
  const std::uint32_t end = is_right ? shape_.columns : lane + warp_rows;
  for (std::uint32_t line = is_right ? 0 : lane; line < end; ++line) {
    const std::uint32_t word =
        memory.word(lane - lane % quarter_lanes + line % quarter_lanes,
                    (is_right ? mma_.right_scales : mma_.left_scales) + line / quarter_lanes);
    for (std::uint32_t byte = first_byte; byte < first_byte + line_scales(); ++byte)
      scales.push_back(static_cast<std::uint8_t>(word >> 8 * byte));
  }
  return scales;
}

template <class Visit>
void Tcgen05Multiply::for_each_region(const Visit& visit) const {
  const auto columns = static_cast<std::uint32_t>(shape_.columns);
  for (const IssuedIn& block : blocks_) {
    visit(*block.tensor_memory, TensorMemory::region_at(mma_.sums, columns), Use::sums);
    if (!is_scaled()) continue;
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
// make(operand, read, scales) gives a factor, and add(left, right, sums) multiplies two.
template <class Make, class Add>
void Tcgen05Multiply::multiply(const Make& make, const Add& add) const {
  const int share = shape_.columns / mma_.blocks;
  const auto right_of = [&](int part, std::uint32_t lane) {
    return make(
        SharedOperand{shape_.right, Descriptor::of_tcgen05(mma_.right), shape_.right_mn_major, 0, share,
                      dense_depth_bytes},
        [&](int, std::uint32_t address) {
          return blocks_[part].read(address, "a tcgen05.mma's right operand");
        },
        scales_of(*blocks_[part].tensor_memory, true, lane));
  };
  for (int part = 0; part < mma_.blocks; ++part) {
    auto right = right_of(part, 0);
    for (const IssuedIn& block : blocks_) {
      for (std::uint32_t lane = 0; lane < TensorMemory::lanes; lane += warp_rows) {
        if (is_scaled() && lane > 0 && lane % quarter_lanes == 0) right = right_of(part, lane);
        const auto left = make(
            SharedOperand{shape_.left, Descriptor::of_tcgen05(mma_.left), shape_.left_mn_major,
                          static_cast<int>(lane), warp_rows, dense_depth_bytes},
            [&](int, std::uint32_t address) { return block.read(address, "a tcgen05.mma's left operand"); },
            scales_of(*block.tensor_memory, false, lane));
        const std::span<SumColumn> sums = block.tensor_memory->words(lane, mma_.sums + part * share, share);
        if (!mma_.accumulate) std::memset(sums.data(), 0, sums.size_bytes());
        add(left, right, sums);
      }
    }
  }
}

void Tcgen05Multiply::operator()() const {
  const auto add_aligned = [](const auto& left, const auto& right, auto sums) {
    add_aligned_products(left, right, sums);
  };
  if (mma_.kind == DType::int8) {
    multiply(
        [](const auto& operand, const auto& read, const auto&) { return gather(operand, read); },
        [](const Factor& left, const Factor& right, auto sums) { add_products(left, right, nullptr, sums); });
  } else if (is_float4()) {
    const DType scale = mma_.block_depth == 32 ? DType::float8_e8m0fnu : DType::float8_e4m3fn;
    multiply(
        [&](const auto& operand, const auto& read, const auto& scales) {
          OperandBytes packed;
          return Float4Factor(gather_bytes(operand, read, packed), scale, scales);
        },
        add_aligned);
  } else {
    multiply([](const auto& operand, const auto& read,
                const auto& scales) { return SplitFactor(gather(operand, read), operand.rows, scales); },
             add_aligned);
  }
  for_each_region(
      [](TensorMemory& memory, const TensorMemory::Region& region, Use use) { memory.finish(region, use); });
}

}  // namespace tilemul::simulator
