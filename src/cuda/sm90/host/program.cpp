// The generated part of a Hopper kernel's source.
#include "cuda/common/host/program.hpp"

#include "cuda/common/host/printing.hpp"
#include "cuda/sm90/host/traits.hpp"

namespace tilemul::cuda {

TILEMUL_PRINT_MEMBERS(device::sm90::SmemOperand, follows_columns, mn_major, gathered, padded_groups, in_ring,
                      offset_bytes, line_bytes, layers, layer_bytes, layer_depth, step_depth, boxes,
                      box_extent, box_bytes, slice_lines)
TILEMUL_PRINT_MEMBERS(device::sm90::MmaOperand, mn_major, offset_bytes, row_bytes, layer_bytes, layer_mmas,
                      mma_bytes, descriptor)
TILEMUL_PRINT_MEMBERS(device::sm90::StagedScales, slots, slot_depth, entries, run, vector, interleaved,
                      element, may_be_bulk, skips_blocks, offset_bytes, bytes)
TILEMUL_PRINT_MEMBERS(device::sm90::ScaleBuffers, phases, place_bytes, offset_bytes)
TILEMUL_PRINT_MEMBERS(device::sm90::PositionRing, steps, buffer_bytes)
TILEMUL_PRINT_MEMBERS(device::sm90::BoxShape, columns, line_bytes, swizzle_bytes)
TILEMUL_PRINT_MEMBERS(device::sm90::BoxLayout, boxes, by_tma, transposed, interleaved, full, tail, first_map,
                      box_bytes, offset_bytes)
TILEMUL_PRINT_MEMBERS(device::sm90::StoreConstants, rows, columns, uses_tma, tile_boxes, buffers,
                      buffer_bytes, offset_bytes, column_span, results)
TILEMUL_PRINT_MEMBERS(device::sm90::SourceConstants, subtile_bytes, steps, stage_subtiles, has_ring,
                      offset_bytes, barriers_offset_bytes, inputs)
TILEMUL_PRINT_MEMBERS(device::sm90::Tcgen05Constants, blocks, promotes, is_block_scaled, accumulators,
                      barriers_offset_bytes)
TILEMUL_PRINT_MEMBERS(device::sm90::Constants, left_input, right_input, scheduling, mma_columns, column_step,
                      row_blocks, block_lines, consumers, k_slices, pingpong, producer_registers,
                      consumer_registers, has_loaders, swapped, is_list, stages, stage_bytes, operand_count,
                      operands, left_scales, right_scales, scale_buffers, position_ring, feed, decoding, left,
                      positions, right, mma_depth, step_mmas, batch_mmas, block_turns, scratch_sets,
                      run_steps, epilogue, store, source, epilogue_maps, staged_offsets_bytes,
                      reduction_offset_bytes, scheduler_stages, scheduler_offset_bytes, barriers_offset_bytes,
                      tcgen05)

namespace sm90 {
namespace {

std::string wgmma_statement(const device::sm90::Constants& kernel, int columns) {
  const bool integer = is_integer(kernel.right_input);
  const bool sparse = kernel.feed == device::sm90::Feed::sparse;
  const bool decoded = kernel.feed == device::sm90::Feed::decoded;
  int count = 0;
  const auto operands = [&count](int how_many) {
    std::string text;
    for (int i = 0; i < how_many; ++i) text += concat(i == 0 ? "%" : ", %", count++);
    return text;
  };
  std::string outputs;
  for (int i = 0; i < columns / 2; ++i)
    outputs += concat(i == 0 ? "" : ", ", integer ? "\"+r\"" : "\"+f\"", "(accum[", i, "])");

  std::string text = concat(sparse ? "wgmma.mma_async.sp" : "wgmma.mma_async", ".sync.aligned.m64n", columns,
                            'k', kernel.mma_depth, integer ? ".s32." : ".f32.", ptx_name(kernel.left_input),
                            '.', ptx_name(kernel.right_input));
  text += concat(" {", operands(columns / 2), "}, ");
  text += decoded ? concat('{', operands(4), '}') : operands(1);
  text += concat(", ", operands(sparse ? 3 : 1), ", p");
  // Floating-point forms take two signs, and 16-bit ones then a transpose flag for each operand in shared
  // memory.
  if (!integer) text += ", 1, 1";
  if (device::size_of(kernel.right_input) == 2) {
    text += concat(decoded                ? ""
                   : kernel.left.mn_major ? ", 1"
                                          : ", 0",
                   kernel.right.mn_major ? ", 1" : ", 0");
  }

  return concat("asm volatile(\"{ .reg .pred p; setp.ne.u32 p, ", operands(1), ", 0; ", text,
                "; }\"\n      : ", outputs, "\n      : ",
                decoded ? R"("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]))" : R"("l"(left))",
                R"(, "l"(right), )", sparse ? R"("r"(positions), "n"(selector), )" : "",
                "\"r\"(static_cast<uint32>(accumulate)));\n");
}

// The definition of the kernel's one kind of wgmma, of those that ptx/wgmma.cuh declares, at each width.
std::string wgmma_wrapper(const device::sm90::Constants& kernel) {
  const bool sparse = kernel.feed == device::sm90::Feed::sparse;
  const bool decoded = kernel.feed == device::sm90::Feed::decoded;
  std::string body;
  for (int columns = kernel.column_step; columns > 0 && columns < kernel.mma_columns;
       columns += kernel.column_step)
    body +=
        concat("if constexpr (shape.columns == ", columns, ") ", wgmma_statement(kernel, columns), "  else ");
  const std::string_view signature =
      sparse
          ? "template <MmaShape shape, int selector, class Accumulator>\n__forceinline__ void wgmma_sparse("
      : decoded ? "template <MmaShape shape, class Accumulator>\n__forceinline__ void wgmma_from_registers("
                : "template <MmaShape shape, class Accumulator>\n__forceinline__ void wgmma(";
  return concat("namespace tilemul::device::ptx {\n", signature, "Accumulator (&accum)[shape.columns / 2], ",
                decoded ? "const uint32 (&left)[4]" : "uint64 left", ", uint64 right, ",
                sparse ? "uint32 positions, " : "", "bool accumulate) {\n  ", body,
                wgmma_statement(kernel, kernel.mma_columns), "}\n}\n");
}

}  // namespace

std::string definition_of(const device::sm90::Constants& kernel) {
  return concat("sm90::Constants constants", print(kernel));
}

Program program_of(const KernelConfig& config, const KernelTraits& traits, const EpilogueCode& code) {
  return cuda::program_of({.name = entry_name(config),
                           .header = "sm90/device/kernel.cuh",
                           .constants = definition_of(traits.constants),
                           .function = "sm90::run_block",
                           .params = "sm90::Problems<constants>",
                           .threads = traits.threads,
                           .assembly = wgmma_wrapper(traits.constants),
                           .epilogue = code.source});
}

}  // namespace sm90
}  // namespace tilemul::cuda
