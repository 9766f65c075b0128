// The kernels by name, and the source of each one's programs. Nothing here calls OpenCL.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/epilogue_program.hpp"
#include "jit/source_file.hpp"
#include "tilemul/dtype.hpp"
#include "xpu/device/interface.h"
#include "xpu/hardware.hpp"

namespace tilemul::xpu {

// Every file under src/xpu/device, embedded at build time.
[[nodiscard]] std::span<const jit::SourceFile> device_sources();

struct Tiling {
  std::string_view name;
  bool uses_engine;
  int rows;
  int columns;

  // Of the matrix engine's method. Thirty-two rows by 32 columns need the large register file.
  static constexpr int sub_group_columns = 32;
  [[nodiscard]] constexpr int sub_group_rows() const { return rows < 32 ? rows : 32; }

  [[nodiscard]] constexpr int work_items() const {
    return uses_engine ? 16 * (rows / sub_group_rows()) * (columns / sub_group_columns) : 256;
  }
};

// Within a method, the largest comes first.
inline constexpr std::array tilings{Tiling{"xe_128x128", true, 128, 128}, Tiling{"xe_32x64", true, 32, 64},
                                    Tiling{"xe_8x64", true, 8, 64}, Tiling{"plain_64x64", false, 64, 64}};
inline constexpr const Tiling& plain_tiling = tilings.back();

enum class Sums : std::uint8_t { float32, float64, int64 };

[[nodiscard]] Sums sums_of(const device::Shape& shape);

// What the matrix engine's method is compiled for.
struct EngineInputs {
  DType a;
  DType b;
  bool b_columns_adjoin;  // Otherwise its K is contiguous.
};

struct Program {
  std::string source;
  std::string options;
};

// `epilogue` is null for the keywords. `inputs` are given for the matrix engine's method. `built_ins` is
// source that stands in for Intel's.
[[nodiscard]] Program program_for(const Hardware& hardware, const Tiling& tiling, Sums sums,
                                  const EpilogueProgram* epilogue, std::optional<EngineInputs> inputs = {},
                                  std::string_view built_ins = {});

// A program's options as Level Zero spells them. Its driver passes over OpenCL's word for 64-bit offsets.
[[nodiscard]] std::string for_level_zero(std::string options);

inline constexpr int quantizing_work_items = 32;

[[nodiscard]] Program quantizing_program(const Hardware& hardware);

inline constexpr int routing_work_items = 128;

// It has a kernel for each pass of a mixture of experts.
[[nodiscard]] Program routing_program(const Hardware& hardware);

}  // namespace tilemul::xpu
