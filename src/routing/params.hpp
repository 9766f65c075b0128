// What a mixture of experts asks of a device, besides its multiplies. NVRTC compiles this file too.
//
// A choice is one entry of `ids`, and choices count through it in row-major order. The sort gives each choice
// that names an expert a row of the multiplies: by expert, and then in the choices' order.
#pragma once

#include "formats/host_device/numbers.hpp"

namespace tilemul::routing {

using formats::int32, formats::int64, formats::uint8, formats::uint32, formats::uint64;

// With what each reads, and then what it writes.
enum class Pass : uint8 {
  choose,             // tokens (the logits), bias; ids, weights.
  sort,               // ids, weights; choices, offsets, rows, and any row_weights, narrow_weights and strips.
  sort_and_quantize,  // As sort, and also tokens; quantized, scales. A device has it only where it gains.
  gather,             // choices, tokens; sorted, whose rows become copies of their tokens'.
  combine,            // choices, sorted; tokens, each of which becomes the sum of its rows.
  weights_gradient,   // choices, row_weights (their gradient), and with a bias also ids and tokens; weights.
  pad_groups,         // offsets; padded_offsets, row_blocks. This and the next are explained in tiles.hpp.
  quantize_tiles      // tokens, and any rows and row_blocks; quantized, transposed, and their scales.
};

// An array with one axis is a single row.
struct Array {
  void* data = nullptr;  // Null if the pass has no such array.
  int64 row_stride = 0;
  int64 column_stride = 0;
  DType dtype = DType::float32;
  int64 matrix_stride = 0;  // Only quantize_tiles takes several matrices.

  [[nodiscard]] TILEMUL_INLINE char* at(DType type, int64 row, int64 column) const {
    return static_cast<char*>(data) + (row * row_stride + column * column_stride) * (bits_in(type) / 8);
  }
};

// One that names no expert has no row. Its weight is then 0, or NaN if its id is bad.
struct alignas(8) Choice {
  int32 row;
  float weight;
};

inline constexpr int32 no_row = -1;
inline constexpr int64 skipped_id = -1;

// As StripFormat, for one of the multiplies that follow a sort.
struct Strips {
  Array table{};
  int32 length = 0;
  uint32 raster_width = 0;
};

inline constexpr int strip_tables = 2;
inline constexpr int most_histograms = 64;
inline constexpr int scale_columns = 128;

// As RouteOptions.
struct Rule {
  bool is_softmax = true;
  bool normalizes = true;
  bool sums_two = true;
  int32 groups = 1;
  int32 top_groups = 1;
  float scale = 1;
};

struct Tiles {
  int32 matrices = 1;
  int32 row_blocks = 0;       // In each matrix.
  bool scales_lines = false;  // Each row of a result has its own scale in a tile. Otherwise they share one.
  bool transposed_has_one_scale = false;  // Under scales_lines, with both results. Not on an Intel GPU.
};

struct Params {
  int32 token_count = 0;
  int32 top_k = 0;
  int32 experts = 0;
  int32 columns = 0;        // Of `tokens` and `sorted`.
  int64 first_token = 0;    // Of this chunk, for an error's message.
  bool is_weighted = true;  // Otherwise `combine` takes each row once.
  Rule rule{};
  Tiles tiles{};

  Array tokens{};
  Array bias{};  // A row for `choose`, and otherwise a row for each expert.
  Array ids{};
  Array weights{};

  // These are scratch, whose rows are contiguous and padded to 16 bytes.
  Array choices{};
  Array offsets{};  // int32: where each expert's rows end.
  Array rows{};     // int32: each row's token.
  Array row_weights{};
  Array narrow_weights{};  // The same in the multiplies' dtype.
  Array sorted{};
  Array histograms{};  // int32 [most_histograms, experts], for the sort's own use.
  Array quantized{};
  Array scales{};  // float32, with any strides.
  Array padded_offsets{};
  Array row_blocks{};

  Array transposed{};  // These two may have any strides, as may `quantized` under quantize_tiles.
  Array transposed_scales{};
  Strips strips[strip_tables]{};
};

// Experts and groups are compared by keys. Above every key that is out of the race comes NaN's, and then come
// the numbers' in order, with both zeros alike.
inline constexpr uint32 no_key = 0;
inline constexpr uint32 nan_key = 1;
inline constexpr uint32 float_sign = formats::sign_bit(DType::float32);

TILEMUL_INLINE uint32 key_of(float value) {
  const uint32 bits = formats::bits_of(value);
  return formats::is_nan(value) ? nan_key : bits > float_sign ? ~bits : bits | float_sign;
}

TILEMUL_INLINE float value_of(uint32 key) {
  return formats::float_from_bits(key >= float_sign ? key - float_sign : ~key);
}

// The two greatest keys of a group.
struct TopTwo {
  uint32 first = no_key;
  uint32 second = no_key;

  TILEMUL_INLINE void add(uint32 key) {
    second = formats::greatest(second, formats::least(first, key));
    first = formats::greatest(first, key);
  }

  [[nodiscard]] TILEMUL_INLINE uint32 key(const Rule& rule) const {
    return rule.sums_two ? key_of(value_of(first) + value_of(second)) : first;
  }
};

TILEMUL_INLINE float weight_of(const Rule& rule, float score, float sum_of_chosen) {
  return (rule.normalizes && sum_of_chosen != 0 ? score / sum_of_chosen : score) * rule.scale;
}

// A type that is a constant expression folds to its own few instructions.
template <class Machine>
TILEMUL_INLINE float load_number(DType type, const Array& array, int64 row, int64 column) {
  const char* const address = array.at(type, row, column);
  if (type == DType::float32) return Machine::template load<float>(address);
  const uint32 bits = Machine::template load<formats::uint16>(address);
  return type == DType::float16 ? Machine::widen_float16(bits) : formats::float_from_bits(bits << 16);
}

template <class Machine>
TILEMUL_INLINE void store_number(DType type, const Array& array, int64 row, int64 column, float value) {
  char* const address = array.at(type, row, column);
  if (type == DType::float32) return Machine::store(address, value);
  const uint32 bits = type == DType::float16 ? formats::narrow(DType::float16, value)
                                             : formats::narrow(DType::bfloat16, value);
  Machine::store(address, static_cast<formats::uint16>(bits));
}

template <class Machine>
TILEMUL_INLINE int64 load_id(DType type, const Array& ids, int64 token, int64 place) {
  const char* const address = ids.at(type, token, place);
  if (type == DType::int64) return Machine::template load<int64>(address);
  return Machine::template load<int32>(address);
}

template <class Machine>
TILEMUL_INLINE void store_id(const Array& ids, int64 token, int64 place, int32 id) {
  char* const address = ids.at(ids.dtype, token, place);
  if (ids.dtype == DType::int64) return Machine::store(address, int64{id});
  Machine::store(address, id);
}

// What the sort writes of a choice that has its row.
template <class Machine>
TILEMUL_INLINE void store_row(const Params& params, int32 token, Choice choice) {
  Machine::store(params.rows.at(DType::int32, 0, choice.row), token);
  if (params.row_weights.data != nullptr)
    Machine::store(params.row_weights.at(DType::float32, 0, choice.row), choice.weight);
  if (const Array& narrow = params.narrow_weights; narrow.data != nullptr)
    store_number<Machine>(narrow.dtype, narrow, 0, choice.row, choice.weight);
}

}  // namespace tilemul::routing
