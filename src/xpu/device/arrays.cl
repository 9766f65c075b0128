// Loading and storing single elements of the multiply's arrays by their numbers in interface.h.

typedef struct Array Array;
typedef struct Operand Operand;
typedef struct Region Region;
typedef global char* Address;

typedef struct {
  constant struct Shape* shape;
  local const Address* origins;  // Of each array's matrix in the batch at hand.
  local const Real* numbers;     // For each input of the epilogue that is no array.
} Job;

// The host has defined the ARRAY_ macros for the arrays that this program takes.
#define KERNEL_PARAMETERS constant struct Shape *shape, struct Call call, ARRAY_PARAMETERS

// Begins a kernel. The origins are those of the whole arrays, `starts`.
#define BEGIN_JOB(job)                                                                   \
  local Address starts[ARRAY_COUNT];                                                     \
  local Real numbers[input_limit];                                                       \
  if (get_local_id(0) == 0) {                                                            \
    const Address buffers[ARRAY_COUNT] = {ARRAY_ARGUMENTS};                              \
    _Pragma("unroll") for (int array = 0; array < ARRAY_COUNT; ++array) starts[array] =  \
        buffers[array] + call.offsets_or_numbers[array];                                 \
    _Pragma("unroll") for (int input = 0; input < INPUT_COUNT; ++input) numbers[input] = \
        real_from_bits(call.offsets_or_numbers[first_input + input]);                    \
  }                                                                                      \
  barrier(CLK_LOCAL_MEM_FENCE);                                                          \
  Job job = {shape, starts, numbers}

static inline bool has(Job job, int array) { return job.shape->arrays[array].element_bytes != 0; }

static inline long batch_offset_bytes(constant struct Shape* shape, int array, long batch) {
  constant Array* layout = &shape->arrays[array];
  long offset = 0;
  for (int axis = shape->batch_axes - 1; axis > 0; --axis) {
    offset += batch % shape->batch_shape[axis] * layout->batch_strides[axis];
    batch /= shape->batch_shape[axis];
  }
  return (offset + batch * layout->batch_strides[0]) * layout->element_bytes;
}

typedef struct {
  Address address;
  int type;
  int bytes;
} Element;

static inline Element element_at(Job job, int array, long row, long column) {
  constant Array* layout = &job.shape->arrays[array];
  const long offset = row * layout->row_stride + column * layout->column_stride;
  const Element element = {job.origins[array] + offset * layout->element_bytes, layout->type,
                           layout->element_bytes};
  return element;
}

static inline Element element_in(Job job, int array, long batch, long row, long column) {
  Element element = element_at(job, array, row, column);
  element.address += batch_offset_bytes(job.shape, array, batch);
  return element;
}

static inline Element half_at(Job job, int array, long row, long column, int half_of_pair) {
  Element element = element_at(job, array, row, column);
  element.address += half_of_pair * job.shape->arrays[array].up_offset * element.bytes;
  return element;
}

static inline ulong load_bits(Element element) {
  if (element.bytes == 1) return *(global const uchar*)element.address;
  if (element.bytes == 2) return *(global const ushort*)element.address;
  if (element.bytes == 4) return *(global const uint*)element.address;
  return *(global const ulong*)element.address;
}

static inline void store_bits(Element element, ulong bits) {
  if (element.bytes == 1) {
    *(global uchar*)element.address = bits;
  } else if (element.bytes == 2) {
    *(global ushort*)element.address = bits;
  } else if (element.bytes == 4) {
    *(global uint*)element.address = bits;
  } else {
    *(global ulong*)element.address = bits;
  }
}

// Only a multiply of float64 reads that type this way.
static inline Real decode(int type, ulong bits) {
  return type == type_float64 ? real_from_bits(bits) : widen(type, bits);
}

static inline Real load_real(Element element) { return decode(element.type, load_bits(element)); }

static inline long load_integer(Element element) {
  const int unused_bits = 64 - 8 * element.bytes;
  return as_long(load_bits(element) << unused_bits) >> unused_bits;
}

// An entry of a list of indices, forced into range. `most` wins over `least`.
static inline long load_index(Job job, int array, long position, long least, long most) {
  return min(max(load_integer(element_at(job, array, position, 0)), least), most);
}
