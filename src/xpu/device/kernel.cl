// The multiply. A method, plain.cl or xe.cl, has given it Scratch, multiply_tile() and sum_at().

#ifdef LANES
__attribute__((intel_reqd_sub_group_size(LANES)))
#endif
__attribute__((reqd_work_group_size(WORK_ITEMS, 1, 1))) kernel void
multiply(KERNEL_PARAMETERS) {
  local Address origins[ARRAY_COUNT];
  local Scratch scratch;
  BEGIN_JOB(job);

  Cursor cursor = {.next_tile = get_group_id(0)};
  for (;;) {
    job.origins = starts;
    const Tile tile = next_tile(job, &cursor);
    if (tile.rows == 0) break;
    for (int array = get_local_id(0); array < ARRAY_COUNT; array += WORK_ITEMS)
      origins[array] = starts[array] + batch_offset_bytes(shape, array, tile.batch);
    job.origins = origins;
    barrier(CLK_LOCAL_MEM_FENCE);
    multiply_tile(job, tile, &scratch);
    barrier(CLK_LOCAL_MEM_FENCE);
#ifdef REDUCES
    reduce_tile(job, tile, &scratch);
    barrier(CLK_GLOBAL_MEM_FENCE);  // It may have read what is stored next.
#endif
#ifdef STORES_MATRICES
    store_tile(job, tile, &scratch);
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}
