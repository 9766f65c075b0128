// The part of DLPack's binary interface (major version 1) that tilemul reads, and its translation to a view.
// The order and the types of the members are fixed by that standard.
#pragma once

#include <cstdint>
#include <optional>

#include "tilemul/view.hpp"

namespace tilemul::python::dlpack {

struct Version {
  static constexpr std::uint32_t known_major = 1;

  std::uint32_t major;
  std::uint32_t minor;
};

enum class Memory : std::int32_t {
  unset = 0,
  host = 1,
  cuda = 2,
  cuda_pinned_host = 3,
  cuda_managed = 13,
  one_api = 14
};
enum class NumberKind : std::uint8_t {
  signed_integer = 0,
  unsigned_integer = 1,
  ieee_float = 2,
  brain_float = 4,
  float8_e4m3fn = 10,
  float8_e5m2 = 12,
  float8_e8m0fnu = 14,
};

struct Tensor {
  void* data;
  Memory memory;
  std::int32_t device_index;
  std::int32_t rank;
  NumberKind kind;
  std::uint8_t bits;
  std::uint16_t lanes;
  const std::int64_t* shape;
  const std::int64_t* strides;  // In elements. Null means dense and row-major.
  std::uint64_t offset_bytes;
};

// What a capsule named "dltensor_versioned" holds. One named "dltensor" starts with a bare Tensor.
struct VersionedTensor {
  Version version;
  void* context;
  void (*deleter)(VersionedTensor*);
  std::uint64_t flags;
  Tensor tensor;
};

// What a type's __dlpack_c_exchange_api__ holds. The functions return 0, or set a Python error.
struct ExchangeTable {
  Version version;
  const void* older_table;
  const void* allocate;
  const void* export_owned;
  const void* import_owned;
  int (*export_borrowed)(void* object, Tensor* tensor);
  int (*current_stream)(Memory memory, std::int32_t device_index, void** stream);
};

[[nodiscard]] inline std::optional<DType> dtype_of(const Tensor& tensor) {
  struct Row {
    NumberKind kind;
    int bits;
    DType dtype;
  };
  static constexpr Row rows[] = {
      {NumberKind::brain_float, 16, DType::bfloat16},        {NumberKind::ieee_float, 16, DType::float16},
      {NumberKind::ieee_float, 32, DType::float32},          {NumberKind::ieee_float, 64, DType::float64},
      {NumberKind::signed_integer, 8, DType::int8},          {NumberKind::signed_integer, 32, DType::int32},
      {NumberKind::signed_integer, 64, DType::int64},        {NumberKind::unsigned_integer, 8, DType::uint8},
      {NumberKind::float8_e4m3fn, 8, DType::float8_e4m3fn},  {NumberKind::float8_e5m2, 8, DType::float8_e5m2},
      {NumberKind::float8_e8m0fnu, 8, DType::float8_e8m0fnu}};
  for (const Row& row : rows) {
    if (row.kind == tensor.kind && row.bits == tensor.bits && tensor.lanes == 1) return row.dtype;
  }
  return std::nullopt;
}

[[nodiscard]] inline std::optional<Device> device_of(const Tensor& tensor) {
  switch (tensor.memory) {
    case Memory::host:
    case Memory::cuda_pinned_host:
      return Device::cpu();
    case Memory::cuda:
    case Memory::cuda_managed:
      return Device::cuda(tensor.device_index);
    default:
      return std::nullopt;
  }
}

}  // namespace tilemul::python::dlpack
