// The seam between a compiled kernel and the simulated machine. A kernel's shared object leaves these
// functions undefined, and finds them in the test executable. Each acts for the calling device thread, and
// throws if the hardware would fault or its result would be undefined. Includes no standard header.
#pragma once

#include "cuda/common/device/types.cuh"

#pragma GCC visibility push(default)
namespace tilemul::simulator {

using device::int32;
using device::uint32;
using device::uint64;

struct LaunchBounds {
  uint32 threads = 0;
  uint32 blocks_per_sm = 1;
};

// What a kernel's shared object tells the driver.
struct EntryPoint {
  void (*run)(const void* parameters) = nullptr;
  uint64 parameter_bytes = 0;
  LaunchBounds bounds;
};

struct Coordinates {
  int32 inner;
  int32 outer;
  int32 inner_batch;
  int32 outer_batch;
};

struct MmaShape {
  DType left;
  DType right;
  int columns;
  bool left_mn_major;
  bool right_mn_major;

  bool operator==(const MmaShape&) const = default;
};

struct Mma {
  MmaShape shape;
  uint64 left;
  uint64 right;
  bool accumulate;
  bool left_in_registers = false;
  bool sparse = false;
  int selector = 0;

  bool operator==(const Mma&) const = default;
};

struct Tcgen05Mma {
  DType kind;  // Any type that the instruction's kind takes.
  int blocks;
  uint32 sums;
  uint64 left;
  uint64 right;
  uint32 instruction;
  bool accumulate;
  int block_depth = 0;  // Of its scales, if it has any.
  uint32 left_scales = 0;
  uint32 right_scales = 0;
};

struct WarpMma {
  DType left;
  DType right;
  bool sparse;
};

struct ScaledMma {
  DType left;
  DType right;
  DType scale;
};

struct ScaledOperands {
  const uint32* left;
  const uint32* right;
  uint32 left_scales;
  uint32 right_scales;
};

// What differs from lane to lane in either kind of multiply.
struct LaneOperands {
  void* sums;
  const uint32* left = nullptr;
  uint32 positions = 0;
};

// Those that have a namesake in cuda/ptx are described there.
namespace instructions {

uint32 thread_index();
uint32 block_index();
uint32 block_count();
uint32 shuffle(uint32 value, int lane);
bool elect_one();
void sync_warp();
void sync_block();
void sync_named(uint32 barrier, uint32 threads);
void sync_cluster();
void set_registers(int registers, bool grow);
void wait_for_previous_kernel();

void init_barrier(uint32 barrier, uint32 arrivals);
void arrive_expecting_in_block(uint32 barrier, uint32 bytes, uint32 rank);
void arrive_expecting(uint32 barrier, uint32 bytes);
void wait(uint32 barrier, uint32 parity);

uint32 shared_base();
const void* shared_to_read(uint32 address, uint32 bytes);
void finish_shared_reads();
void fence_shared_for_tma();
void write_shared(uint32 address, const void* value, uint32 bytes);
void check_global(const void* pointer, uint32 bytes);
void copy_unit(uint32 destination, const void* source, uint32 bytes);
void commit_copies();
void wait_for_copies(int pending);
void hold_for_copies(uint32 barrier);
void store_in_block(uint32 address, uint32 barrier, uint32 rank, const uint32 (&words)[4]);
void load_matrices(uint32 address, uint32* words, int count, bool transposed);
void store_matrices(uint32 address, const uint32* pairs, int count, bool transposed);

void check_map(const device::TensorMap& map);
void load_box(uint32 destination, const device::TensorMap& map, Coordinates at, uint32 barrier,
              uint64 l2_policy = 0);
void load_box_for_pair(uint32 destination, const device::TensorMap& map, Coordinates at, uint32 barrier,
                       uint64 l2_policy = 0);
void load_bytes(uint32 destination, const void* source, uint32 bytes, uint32 barrier);
void multicast_box(uint32 destination, const device::TensorMap& map, Coordinates at, uint32 barrier,
                   uint32 ranks, uint64 l2_policy = 0);
void store_box(const device::TensorMap& map, Coordinates at, uint32 source);
void commit_stores();
void wait_for_store_reads(int pending);

void issue_wgmma(const Mma& mma, const LaneOperands& operands);
void wgmma_commit();
void wait_for_wgmma(int pending);

void allocate_tensor_memory(uint32 result, uint32 columns, int blocks);
void free_tensor_memory(uint32 address, uint32 columns, int blocks);
void fence_before_thread_sync();
void fence_after_thread_sync();
void issue_tcgen05_mma(const Tcgen05Mma& mma);
void copy_scale_atom(uint32 destination, uint64 source);
void tcgen05_commit(uint32 barrier, int blocks);
void load_fragments(uint32* words, uint32 address, int groups);
void wait_for_fragments();

void mma(const WarpMma& form, const LaneOperands& operands, const uint32* right);
void mma_scaled(const ScaledMma& form, const ScaledOperands& operands, float (&sums)[4]);
void mma_float64(double (&sums)[4], const double (&left)[2], double right);

}  // namespace instructions
}  // namespace tilemul::simulator
#pragma GCC visibility pop
