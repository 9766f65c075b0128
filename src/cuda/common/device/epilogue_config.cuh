// The constants that describe an epilogue program's inputs and results. Its arithmetic is printed as code:
// see epilogue.cuh. The host includes this file too.
#pragma once

#include "cuda/common/device/types.cuh"

namespace tilemul::device {

inline constexpr int max_epilogue_inputs = 16;
inline constexpr int max_epilogue_results = 8;

// How a tile reads an epilogue input.
enum class AccessPattern : uint8 {
  absent,
  number,      // It is among the parameters.
  uniform,     // One value serves the whole tile.
  per_row,     // One value serves a whole row.
  per_column,  // One value serves a whole column.
  pairs,       // Two neighbouring columns of a table come in one aligned load.
  strided,
};

enum class InputKind : uint8 { values, table, index };

struct EpilogueInput {
  AccessPattern access{};
  DType element{};
  InputKind kind{};
  bool paired = false;  // Each column has two values, an up_offset apart.
  uint8 index = 0;      // Of a table: the input that chooses its row.

  constexpr bool is_present() const { return access != AccessPattern::absent; }
  constexpr bool is_vector() const {
    return access == AccessPattern::uniform || access == AccessPattern::per_row ||
           access == AccessPattern::per_column;
  }
  constexpr int halves() const { return paired ? 2 : 1; }
  constexpr bool operator==(const EpilogueInput&) const = default;
};

enum class ResultKind : uint8 { matrix, sum, max, logsumexp, quantized };

// The caller's axes, whether or not a kernel swaps them.
enum class Along : uint8 { none, m, n };

struct EpilogueOutput {
  ResultKind kind{};
  DType element{};
  bool paired = false;
  Along reduced{};
  // Its place among the kernel's arrays. A reduction has its partials there. Scales take the next place.
  uint8 array = 0;
  // The rest is for a quantised result.
  DType scale{};
  bool power_of_two = false;
  int block_m = 0;
  int block_n = 0;

  constexpr bool is_reduction() const { return reduced != Along::none; }
  constexpr bool is_quantized() const { return kind == ResultKind::quantized; }
  constexpr int halves() const { return paired ? 2 : 1; }
  // A row's partial covers both halves.
  constexpr int stored_halves() const { return reduced == Along::n ? 1 : halves(); }
  constexpr bool operator==(const EpilogueOutput&) const = default;
};

struct EpilogueConfig {
  DType sum{};
  DType number{};        // What the program computes in: float32, float64 or int64.
  bool paired = false;   // Each column has two accumulators: a gate, and an up.
  bool gathers = false;  // The rows of `a`, and so its scales, are found through an index.
  EpilogueInput a_scale{};
  EpilogueInput b_scale{};
  int input_count = 0;  // The inputs are the first of the kernel's arrays.
  int result_count = 0;
  int array_count = 0;
  EpilogueInput inputs[max_epilogue_inputs]{};
  EpilogueOutput results[max_epilogue_results]{};

  constexpr int halves() const { return paired ? 2 : 1; }

  constexpr int count(ResultKind kind) const {
    int found = 0;
    for (int i = 0; i < result_count; ++i) found += results[i].kind == kind ? 1 : 0;
    return found;
  }

  constexpr bool reduces(Along axis) const {
    for (int i = 0; i < result_count; ++i) {
      if (results[i].reduced == axis) return true;
    }
    return false;
  }

  constexpr bool reduces() const { return reduces(Along::m) || reduces(Along::n); }
  constexpr bool quantizes() const { return count(ResultKind::quantized) > 0; }
  constexpr bool stores_only_matrices() const { return count(ResultKind::matrix) == result_count; }
  constexpr bool operator==(const EpilogueConfig&) const = default;
};

}  // namespace tilemul::device
