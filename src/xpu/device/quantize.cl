// The second step of a quantised result, with the bits of quantize(), whose rules formats/host_device has. A
// work-group takes a block at a time. The program is built with division that rounds correctly.

static inline float largest_value(int type) {
  return type == type_float8_e4m3fn ? 448 : type == type_float8_e5m2 ? 57344 : 127;
}

// The quotient, rounded up to the scale's type so that nothing is clipped.
static inline uint choose_scale(int type, bool power_of_two, float range, float limit) {
  if (!isfinite(range)) return type == type_float8_e8m0fnu ? 0xff : type == type_float32 ? INT_MAX : 0x7fff;
  uint wanted = as_uint(range == 0 ? 1 : fmax(range / limit, 0x1p-126F));
  if (power_of_two || type == type_float8_e8m0fnu) wanted = (wanted + 0x7fffff) & 0x7f800000;
  if (type == type_float32) return wanted;
  if (type == type_float8_e8m0fnu) return wanted >> 23;
  const uint nearest = narrow(type, as_float(wanted));
  const uint above = nearest + (widen(type, nearest) < as_float(wanted) ? 1 : 0);
  if (type == type_float16) return min(above, power_of_two ? 0x7800U : 0x7bffU);
  return min(above, power_of_two ? 0x7f00U : 0x7f7fU);
}

static inline uint encode(int type, float value) {
  if (type == type_int8) return (uchar)convert_char_sat_rte(isnan(value) ? 0 : value);
  return isnan(value) ? 0x7f : narrow(type, value);
}

static inline Element element_in(Job job, int array, long batch, long row, long column) {
  Element element = element_at(job, array, row, column);
  element.address += batch_offset_bytes(job.shape, array, batch);
  return element;
}

// With no elements, a block has the scale of zeros.
__attribute__((reqd_work_group_size(WORK_ITEMS, 1, 1))) kernel void quantize(KERNEL_PARAMETERS) {
  local uint maxima[WORK_ITEMS];  // As unsigned numbers, magnitudes are in order, with NaN above them all.
  BEGIN_JOB(job);
  constant struct Blocks* blocks = &shape->blocks;
  const int item = get_local_id(0);
  const int type = shape->arrays[array_data].type;
  const long count = blocks->down * blocks->across;
  for (long block = get_group_id(0); block < shape->batches * count; block += get_num_groups(0)) {
    const long batch = block / count;
    const long down = block % count / blocks->across;
    const long across = block % blocks->across;
    const long row = down * blocks->rows;
    const long column = across * blocks->columns;
    const long columns = min(blocks->columns, shape->n - column);
    const long elements = min(blocks->rows, shape->m - row) * columns;
    uint most = 0;
    for (long i = item; i < elements; i += WORK_ITEMS) {
      const Element value = element_in(job, array_values, batch, row + i / columns, column + i % columns);
      most = max(most, (uint)load_bits(value) & INT_MAX);
    }
    maxima[item] = most;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = 0; i < WORK_ITEMS; ++i) most = max(most, maxima[i]);
    barrier(CLK_LOCAL_MEM_FENCE);

    const Element scale = element_in(job, array_scale, batch, down, across);
    const uint bits = choose_scale(scale.type, blocks->power_of_two, as_float(most), largest_value(type));
    if (item == 0) store_bits(scale, bits);
    for (long i = item; i < elements; i += WORK_ITEMS) {
      const Element value = element_in(job, array_values, batch, row + i / columns, column + i % columns);
      store_bits(element_in(job, array_data, batch, row + i / columns, column + i % columns),
                 encode(type, load_real(value) / widen(scale.type, bits)));
    }
  }
}
