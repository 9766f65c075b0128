// Quantises a matrix, such as an epilogue's result. A work-group takes a block at a time.

// It also fills an array, as the scales of blocks that have no rows.
__attribute__((reqd_work_group_size(WORK_ITEMS, 1, 1))) kernel void quantize(KERNEL_PARAMETERS) {
  local uint maxima[WORK_ITEMS];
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
      most = max(most, magnitude_of(load_real(value)));
    }
    maxima[item] = most;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = 0; i < WORK_ITEMS; ++i) most = max(most, maxima[i]);
    barrier(CLK_LOCAL_MEM_FENCE);

    const Element scale = element_in(job, array_scale, batch, down, across);
    const uint bits = choose_scale(scale.type, blocks->power_of_two, as_float(most), largest_value(type));
    if (item == 0) store_bits(scale, blocks->rows == 0 ? blocks->fill_bits : bits);
    for (long i = item; i < elements; i += WORK_ITEMS) {
      const Element value = element_in(job, array_values, batch, row + i / columns, column + i % columns);
      store_bits(element_in(job, array_data, batch, row + i / columns, column + i % columns),
                 encode(type, load_real(value) / widen(scale.type, bits)));
    }
  }
}
