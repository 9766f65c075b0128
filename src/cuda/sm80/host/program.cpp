// The generated part of an sm80 kernel's source.
#include "cuda/common/host/program.hpp"

#include "cuda/common/host/printing.hpp"
#include "cuda/sm80/host/traits.hpp"

namespace tilemul::cuda {

TILEMUL_PRINT_MEMBERS(device::sm80::SmemOperand, follows_columns, mn_major, gathered, padded_groups, extent,
                      halves, element_bytes, step_bytes, offset_bytes, by_tma)
TILEMUL_PRINT_MEMBERS(device::sm80::SmemScales, slots, slot_depth, element, skips_blocks, offset_bytes)
TILEMUL_PRINT_MEMBERS(device::sm80::Constants, left_input, right_input, method, decoding, scheduling, swapped,
                      row_warps, column_warps, k_slices, stages, stage_bytes, barriers_offset_bytes, left,
                      right, positions, left_scales, right_scales, promoted_depth, epilogue, passes,
                      out_m_major, batch_chunks, m_span, n_span)

namespace sm80 {
namespace {

// Its selectors are all 0.
std::string scaled_mma_wrapper(const device::sm80::Constants& kernel) {
  const bool is_float8 = bits_in(kernel.left_input) == 8;
  const bool is_nvfp4 = kernel.mma_scale() == DType::float8_e4m3fn;
  return concat(
      "namespace tilemul::device::ptx {\ntemplate <DType left_input, DType right_input, DType scale>\n"
      "__forceinline__ void mma_scaled(float (&accum)[4], const uint32 (&left)[4], const uint32 (&right)[2], "
      "uint32 left_scales, uint32 right_scales) {\n  asm volatile(\"mma.sync.aligned.m16n8k",
      kernel.slice_depth(), ".row.col.kind::", is_float8 ? "mxf8f6f4" : "mxf4nvf4",
      ".block_scale.scale_vec::",
      is_float8  ? 1
      : is_nvfp4 ? 4
                 : 2,
      "X.f32.", ptx_name(kernel.left_input), '.', ptx_name(kernel.right_input), ".f32.",
      is_nvfp4 ? "ue4m3" : "ue8m0",
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}, %10, {0, 0}, %11, {0, 0};\"\n      "
      ": ",
      R"("+f"(accum[0]), "+f"(accum[1]), "+f"(accum[2]), "+f"(accum[3]))", "\n      : ",
      R"("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]), )",
      R"("r"(left_scales), "r"(right_scales));)", "\n}\n}\n");
}

// The definition of the kernel's one mma.sync, of those that ptx/mma.cuh declares.
std::string mma_wrapper(const device::sm80::Constants& kernel) {
  using device::sm80::Method;
  if (kernel.method == Method::float32 || kernel.method == Method::float64) return {};
  if (kernel.method == Method::block_scaled) return scaled_mma_wrapper(kernel);
  const bool sparse = kernel.method == Method::sparse;
  const DType left = kernel.method == Method::widened ? DType::float16 : kernel.left_input;
  const DType right = kernel.method == Method::widened ? DType::float16 : kernel.right_input;
  const std::string_view sum = is_integer(right) ? "s32" : "f32";
  std::string accum;
  for (int i = 0; i < device::sm80::block_accums; ++i)
    accum += concat(i == 0 ? "" : ", ", is_integer(right) ? "\"+r\"" : "\"+f\"", "(accum[", i, "])");
  // From CUDA 12.5 on there is a form for positions in ascending order, and newer GPUs are slow without it.
  const std::string_view ordered =
      "\n#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1205\n\"::ordered_metadata\"\n#endif\n";
  return concat(
      "namespace tilemul::device::ptx {\ntemplate <DType left_input, DType right_input, class "
      "Accumulator>\n__forceinline__ void ",
      sparse ? "mma_sparse" : "mma",
      "(Accumulator (&accum)[4], const uint32 (&left)[4], const uint32 (&right)",
      sparse ? "[4], uint32 positions" : "[2]", ") {\n  asm volatile(",
      sparse ? concat("\"mma.sp\"", ordered, '"') : "\"mma", ".sync.aligned.m16n8k",
      (sparse ? 64 : 32) / device::size_of(right), ".row.col.", sum, '.', ptx_name(left), '.',
      ptx_name(right), '.', sum, " {%0, %1, %2, %3}, {%4, %5, %6, %7}, ",
      sparse ? "{%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, 0" : "{%8, %9}, {%0, %1, %2, %3}",
      ";\"\n      : ", accum,
      "\n      : ", R"("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]))",
      sparse ? R"(, "r"(right[2]), "r"(right[3]), "r"(positions))" : "", ");\n}\n}\n");
}

}  // namespace

GemmKernel kernel_of(const Task& task, const KernelConfig& config, const KernelTraits& traits,
                     std::string_view header, std::string_view params) {
  if (!traits.refusal.empty()) return {.refusal = traits.refusal};
  const device::sm80::Constants& kernel = traits.constants;
  const auto program = [config, kernel, header, params, code = task.code] {
    return program_of({.name = entry_name(config),
                       .header = header,
                       .constants = concat("sm80::Constants constants", print(kernel)),
                       .function = "sm80::run_block",
                       .params = params,
                       .threads = kernel.threads(),
                       .blocks_per_sm = config.blocks_per_sm,
                       .assembly = mma_wrapper(kernel),
                       .epilogue = code.source});
  };
  return {.threads = kernel.threads(),
          .shared_bytes = traits.shared_bytes,
          .spans = {kernel.m_span, kernel.n_span},
          .estimated_seconds = estimate_seconds(task, config, traits),
          .program = program};
}

}  // namespace sm80
}  // namespace tilemul::cuda
