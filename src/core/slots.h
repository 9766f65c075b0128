// The slots of a multiply's arguments. OpenCL C compiles this file too.
#ifdef __cplusplus
#pragma once
namespace tilemul {
#endif

// An operand takes one slot for each part.
enum Part { part_data, part_scale, part_zeros, part_row_scale, part_positions, part_order, part_count };

enum Slot {
  slot_a = 0,
  slot_b = part_count,
  slot_out = 2 * part_count,
  slot_c,
  slot_bias,
  slot_row_weights,
  slot_offsets,  // Or the counts. From here on, no array has batch axes.
  slot_rows,
  slot_alpha,
  slot_out_scale,
  array_slot_count,
  slot_alpha_number = array_slot_count,
  slot_beta_number,
  slot_out_scale_number,
  slot_arguments,                      // Of an epilogue program. Each is an array or a number.
  slot_results = slot_arguments + 16,  // What that stores after `out`.
  slot_count = slot_results + 15,
};

#ifdef __cplusplus
constexpr int operator+(Slot operand, Part part) { return int{operand} + int{part}; }
}  // namespace tilemul
#endif
