// What the host tells the Hopper kernel. The planner derives every constant; the device only follows them.
//
// The kernel computes result[row, column] = sum over k of left[row, k] * right[column, k]. Left is wgmma's A
// operand. It is the caller's `a`, or `b` if the planner has swapped them, and the result is then transposed.
#pragma once

#include "cuda/sm90/device/epilogue_interface.cuh"

namespace tilemul::device::sm90 {

inline constexpr int mma_rows = 64;
inline constexpr int mma_depth_bytes = 32;  // Of a dense operand. A sparse wgmma is twice as deep.
// A stage is made of slabs, each as deep in K as the widest swizzle is of the right operand.
inline constexpr int slab_depth_bytes = 128;
// Swizzles repeat every eight lines, so every slice and buffer starts on such a boundary.
inline constexpr int swizzle_lines = 8;
inline constexpr int max_operands = 5;
inline constexpr int barrier_bytes = 8;
inline constexpr int loader_warps = warpgroup_warps - 1;

// Each stage has two barriers, and the order barrier or ClusterSplitK has two more.
constexpr int first_scheduler_barrier(int stages) { return 2 * stages + 2; }

// One tensor's part of a stage: `layers` along K, each of `boxes` boxes side by side. The blocks of a cluster
// that need the same box each load a slice of its lines for all of them.
struct SmemOperand {
  bool follows_columns;  // Otherwise the tile's rows select the data.
  bool mn_major;         // A line of a box then runs along the rows or columns, not along K.
  bool gathered;         // The loaders copy it, since TMA takes no index. If MN-major, that runs along K.
  bool padded_groups;    // Along a ragged K, groups start at padded_start().
  bool in_ring;          // It is not in the stage, but in a buffer of the ring that PositionRing describes.
  int offset_bytes;
  int line_bytes;  // Also the width of the swizzle, which 16 bytes are too narrow for.
  int layers;
  int layer_bytes;
  int layer_depth;  // In the tensor's own elements.
  int step_depth;   // The same. Less than a layer's where a step needs less than the narrowest box.
  int boxes;
  int box_extent;  // In rows or columns.
  int box_bytes;
  int slice_lines;
};

// How many layers' indices a loader reads at once, where it gathers along K.
constexpr int gather_layers(const SmemOperand& operand) { return greatest(operand.layers, 2); }

// How many lines of a gathered operand each loader thread helps to copy.
constexpr int gather_copies(const SmemOperand& operand) {
  return 2 * ((operand.box_extent - 1) / (loader_warps * swizzle_lines) + 1);
}

// Where one of wgmma's operands lies in a stage.
struct MmaOperand {
  bool mn_major;
  int offset_bytes;
  int row_bytes;
  int layer_bytes;
  int layer_mmas;     // How many wgmmas deep a layer is.
  int mma_bytes;      // From one of them to the next.
  uint64 descriptor;  // Without its address.
};

// How the left operand reaches wgmma.
enum class Feed : uint8 {
  shared,
  sparse,   // From shared memory, with its positions from registers.
  decoded,  // From registers.
};

// An operand's scales that change along K. The loaders leave them beside each stage, as [slots][entries]
// words, and then any zero points or exponents likewise. A gated operand has the gates' entries first. Where
// the codes are MN-major, a slot is two elements deep and has both their scales.
struct StagedScales {
  int slots;  // 0: there are none.
  int slot_depth;
  int entries;
  int run;     // How many lines share an entry.
  int vector;  // How many entries a loader's lane reads at once. More than 1 only if they lie side by side.
  bool interleaved;  // Those are then gates and ups in turn.
  DType element;
  bool may_be_bulk;   // Whether TMA could take them, if their strides allow.
  bool skips_blocks;  // They are compact.
  int offset_bytes;   // Within a scale buffer.
  int bytes;
};

// Where both operands' scales are. With two phases, each stage has one buffer for the pipeline's even phases
// and another for its odd ones.
struct ScaleBuffers {
  int phases;
  int place_bytes;
  int offset_bytes;
};

// A step's positions are 8 or 16 bytes of each row, which cost TMA and L2 nearly as much as its values. Where
// there is room, those of several steps come together, into two buffers in turn, which follow the stages. A
// kernel has at most one stage more than `steps`, so a buffer is free whenever the stage that refills it is.
struct PositionRing {
  int steps;  // 0: each stage has its own positions.
  int buffer_bytes;
};

// What the sm100 family adds. It has the same stages and epilogue, but multiplies with tcgen05.
struct Tcgen05Constants {
  int blocks;            // That multiply as one, each with its share of the right operand. 0 on Hopper.
  bool promotes;         // The consumers add up the batches, and so read the stages' scales.
  bool is_block_scaled;  // The tensor cores apply the scales.
  int accumulators;
  int barriers_offset_bytes;  // Two for each accumulator, and then the address of tensor memory.
};

inline constexpr int max_accumulators = 4;

// Templates take this by reference. By value it is spelt out in every mangled name, at 4 KB each, which slows
// the compiler and makes up most of the cubin.
struct Constants {
  DType left_input;
  DType right_input;
  // Fewer than 64 rows: wgmma reads past the box, and those rows of its result are ignored.
  SchedulerConfig scheduling;
  // A gated activation doubles mma_columns or, if swapped, row_blocks: the gates come first, then the ups.
  int mma_columns;
  int column_step;  // 0, or the steps in which wgmmas narrow to the columns that a group has in the tile.
  int row_blocks;   // wgmmas side by side in one consumer.
  int block_lines;  // From one of them to the next.
  int consumers;    // Warpgroups.
  int k_slices;     // Sliced-K: how many of them share the same rows, each with a part of every stage's K.
  bool pingpong;    // Consumers alternate whole tiles, so that one multiplies while the other stores.
  int producer_registers;  // Both 0: the budget at launch is enough.
  int consumer_registers;
  bool has_loaders;
  bool swapped;
  bool is_list;

  int stages;
  int stage_bytes;
  int operand_count;
  SmemOperand operands[max_operands];
  StagedScales left_scales;
  StagedScales right_scales;
  ScaleBuffers scale_buffers;
  PositionRing position_ring;

  Feed feed;
  Decoding decoding;
  MmaOperand left;
  MmaOperand positions;
  MmaOperand right;
  int mma_depth;     // In elements of K.
  int step_mmas;     // How many wgmmas deep a consumer's part of a stage is.
  int batch_mmas;    // How many of those are prepared, or promoted, together.
  int block_turns;   // 1, or row_blocks if the blocks take turns to be prepared, which saves registers.
  int scratch_sets;  // 0, or how many such batches of one block can await their promotion to float32.
  int run_steps;     // How many steps the promoting mainloop unrolls.

  EpilogueConfig epilogue;
  StoreConstants store;
  SourceConstants source;
  int epilogue_maps;
  int staged_offsets_bytes[max_vectors];  // Each has a word for each column, half and consumer.
  int reduction_offset_bytes;
  int scheduler_stages;  // 0: the tile scheduler is static.
  int scheduler_offset_bytes;
  int barriers_offset_bytes;
  Tcgen05Constants tcgen05;

  constexpr Tiling tiling() const { return scheduling.tiling; }
  constexpr bool has_issuer() const { return tcgen05.blocks > 0; }
  constexpr bool is_pair() const { return tcgen05.blocks > 1; }
  // Whether the next tile's mainloop runs while a consumer stores this one.
  constexpr bool overlaps_epilogue() const { return pingpong || has_issuer(); }
  constexpr int row_consumers() const { return consumers / k_slices; }
  constexpr int step_batches() const { return step_mmas / batch_mmas * row_blocks; }
  constexpr int row_halves() const { return swapped ? epilogue.halves() : 1; }
  constexpr int result_blocks() const { return row_blocks / row_halves(); }
  constexpr int tile_consumers() const { return pingpong ? 1 : row_consumers(); }
  constexpr int block_subtiles() const { return (tiling().tile_n - 1) / store.columns + 1; }
  constexpr int consumer_subtiles() const { return result_blocks() * block_subtiles(); }
  constexpr bool gathers() const { return operands[0].gathered || operands[operand_count - 1].gathered; }
};

// An operand's two maps. The second has the shorter box of the one slice that straddles the edge, if any
// does.
inline constexpr int whole_slice = 0;
inline constexpr int edge_slice = 1;

struct OperandParams {
  uint64 l2_policy;
  bool has_map[2];
  int32 inner_batch_step;  // 0 where the operand is broadcast, else 1.
  int32 outer_batch_step;
};

struct Params {
  TensorMap operand_maps[max_operands][2];
  WorkPlan work;
  OperandParams operands[max_operands];
  EpilogueParams epilogue;
  void* partials;
  DepthScales left_scales;
  DepthScales right_scales;
  ScaleTensor zeros;
  ScaleTensor row_scales;
  Source left;  // These two are for common/device/recompute.cuh.
  Source right;
  const void* gathered;
  uint32 gathered_row_bytes;
};

template <int count>
struct WithMaps : Params {
  TensorMap maps[count];
};

constexpr int map_room(const Constants& kernel) { return greatest(kernel.epilogue_maps, 1); }

template <const Constants& kernel>
using KernelParams = WithArrays<WithMaps<map_room(kernel)>, EpilogueArray, kernel.epilogue.array_count>;

inline constexpr int max_params_bytes = 32764;

// The size of KernelParams, for the host.
constexpr int params_bytes(const Constants& kernel) {
  constexpr int alignment = alignof(Params);
  const auto bytes = sizeof(Params) + map_room(kernel) * sizeof(TensorMap) +
                     kernel.epilogue.array_count * sizeof(EpilogueArray);
  return (static_cast<int>(bytes) + alignment - 1) / alignment * alignment;
}

constexpr int max_list_problems(const Constants& kernel) {
  return least((max_params_bytes - static_cast<int>(alignof(Params))) / params_bytes(kernel), 11);
}

template <const Constants& kernel>
struct ListParams {
  static_assert(sizeof(KernelParams<kernel>) == params_bytes(kernel));

  KernelParams<kernel> problems[max_list_problems(kernel)];
  int32 count;
};

}  // namespace tilemul::device::sm90
