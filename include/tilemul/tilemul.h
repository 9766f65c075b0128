// The C API, in C99, of libtilemul.so. docs/reference/c.md has its conventions. Each call is the C++ function
// of the same name, whose header gives its shapes, types and rules.
//
// A member that is zero has its default, and an array that is all zeros is absent. A struct that may grow
// begins with `struct_size`, which you set to its sizeof. A pointer to options may be NULL. No call keeps a
// pointer to a struct. Later releases only add functions, constants, and members at the end of such structs.
#ifndef TILEMUL_TILEMUL_H
#define TILEMUL_TILEMUL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Contexts

typedef int32_t tilemul_status;
enum {
  TILEMUL_OK = 0,
  TILEMUL_INVALID_ARGUMENT = 1,
  TILEMUL_INVALID_TYPE = 2,
  TILEMUL_UNSUPPORTED = 3,  // The request is valid, but no permitted kernel serves it on this device.
  TILEMUL_UNAVAILABLE = 4,  // The driver, the compiler or the device is missing.
  TILEMUL_OUT_OF_MEMORY = 5,
  TILEMUL_COMPILE_FAILED = 6,
  TILEMUL_DEVICE_FAILED = 7,
  TILEMUL_WORKSPACE_TOO_SMALL = 8,  // Nothing was written. See tilemul_workspace_needed().
  TILEMUL_INTERNAL_ERROR = 9
};

typedef int32_t tilemul_device_kind;
enum { TILEMUL_CPU = 0, TILEMUL_CUDA = 1 };

// A device, a stream, a source of scratch memory, and the last call's message. All the arrays of its calls
// are on that device. One thread may use it at a time. It is cheap: plans and kernels belong to the process.
typedef struct tilemul_context tilemul_context;

// NULL only if there is no memory. A device that cannot be used is reported by the first call that needs it.
tilemul_context* tilemul_create(tilemul_device_kind kind, int32_t index);
void tilemul_destroy(tilemul_context* context);  // Takes NULL too, and does not wait for queued work.

// Why the context's last call failed, or "". It lasts until the next call that returns a status.
const char* tilemul_message(const tilemul_context* context);

// "major.minor.patch".
const char* tilemul_version(void);

// The hardware's own name. The text lasts as a message does.
tilemul_status tilemul_model_name(tilemul_context* context, const char** text);

// A cudaStream_t or CUstream. The default, NULL, is CUDA's default stream, and all that the CPU takes.
tilemul_status tilemul_set_stream(tilemul_context* context, void* stream);

// Later calls use this memory as their scratch, in stream order. It is aligned to 64 bytes, and apart from
// their arrays. With NULL and 0, they allocate again.
tilemul_status tilemul_set_workspace(tilemul_context* context, void* memory, size_t bytes);

// The most scratch memory that any call on this context has needed, with or without a workspace.
size_t tilemul_workspace_needed(const tilemul_context* context);

// The source of scratch memory where there is no workspace, and of the tuner's arrays.
typedef struct tilemul_allocator {
  size_t struct_size;
  void* (*allocate)(void* user, size_t bytes, void* stream);  // Aligned to 64 bytes, or NULL if it fails.
  void (*release)(void* user, void* memory, void* stream);    // Work on `stream` may still be using it.
  void* user;
} tilemul_allocator;

// NULL restores tilemul's own.
tilemul_status tilemul_set_allocator(tilemul_context* context, const tilemul_allocator* allocator);

// Changes a setting for the whole process. `scope` is NULL, "cpu" or "cuda". `value` is spelt as in an
// environment variable, and NULL undoes the change.
tilemul_status tilemul_set_setting(tilemul_context* context, const char* scope, const char* setting,
                                   const char* value);

// Arrays and operands

typedef int32_t tilemul_dtype;
enum {
  TILEMUL_FLOAT64 = 1,
  TILEMUL_FLOAT32 = 2,
  TILEMUL_FLOAT16 = 3,
  TILEMUL_BFLOAT16 = 4,
  TILEMUL_INT8 = 5,
  TILEMUL_INT32 = 6,
  TILEMUL_FLOAT8_E4M3FN = 7,
  TILEMUL_FLOAT8_E5M2 = 8,
  TILEMUL_FLOAT8_E8M0FNU = 9,
  TILEMUL_UINT8 = 10,
  TILEMUL_INT64 = 11
};

enum { TILEMUL_MAX_RANK = 8, TILEMUL_WHOLE_AXIS = -1 };

typedef struct tilemul_array {
  void* data;  // The element whose indices are all zero. An input is never written.
  tilemul_dtype dtype;
  int32_t rank;
  int64_t shape[TILEMUL_MAX_RANK];
  int64_t is_strided;                 // Otherwise it is dense and row-major, and `strides` is zero.
  int64_t strides[TILEMUL_MAX_RANK];  // In elements. They may be negative or zero.
} tilemul_array;

// The extent that one scale covers. The default is the whole axis.
typedef struct tilemul_block {
  int64_t rows;
  int64_t columns;
} tilemul_block;

typedef int32_t tilemul_format;
enum {
  TILEMUL_DENSE = 0,
  TILEMUL_SCALED = 1,
  TILEMUL_SPARSE = 2,
  TILEMUL_PACKED_INT4 = 3,
  TILEMUL_PACKED_INT8 = 4,
  TILEMUL_PACKED_FLOAT8_E4M3FN = 5,
  TILEMUL_PACKED_MXFP4 = 6,
  TILEMUL_PACKED_NVFP4 = 7,
  TILEMUL_PACKED_NF4 = 8
};

// A matrix in any format of operand.hpp. A member that its format does not have must be zero.
typedef struct tilemul_operand {
  size_t struct_size;
  tilemul_format format;
  int32_t is_transposed;  // The operand is the transpose of what the other members describe.
  tilemul_array data;     // The elements, a packed operand's codes, or a sparse one's values.
  tilemul_array scale;    // Scaled, packed, sparse.
  tilemul_block block;    // Scaled, sparse.
  int64_t columns;        // Packed, sparse.
  int64_t group_size;     // Packed, as are the next three.
  tilemul_array zeros;
  tilemul_array row_scale;
  tilemul_array order;
  tilemul_array positions;  // Sparse.
} tilemul_operand;

// A number, an array that is read when the kernel runs, or neither. The number comes first, so that {0.5}
// is refused for the lack of its flag, and is not taken for the flag.
typedef struct tilemul_scalar {
  double number;
  int64_t is_number;
  tilemul_array array;
} tilemul_scalar;

// Epilogue programs

typedef int32_t tilemul_gate_layout;
enum { TILEMUL_HALVES = 0, TILEMUL_INTERLEAVED = 1 };

typedef int32_t tilemul_operation;
enum {
  // No operands.
  TILEMUL_OP_ACCUMULATOR = 1,
  TILEMUL_OP_ARGUMENT = 2,
  TILEMUL_OP_CONSTANT = 3,
  TILEMUL_OP_ROW = 4,
  TILEMUL_OP_COLUMN = 5,
  // One.
  TILEMUL_OP_NEGATE = 6,
  TILEMUL_OP_ABS = 7,
  TILEMUL_OP_EXP = 8,
  TILEMUL_OP_LOG = 9,
  TILEMUL_OP_TANH = 10,
  TILEMUL_OP_ERF = 11,
  TILEMUL_OP_SIGMOID = 12,
  TILEMUL_OP_SQRT = 13,
  TILEMUL_OP_RSQRT = 14,
  TILEMUL_OP_RELU = 15,
  TILEMUL_OP_GELU = 16,
  TILEMUL_OP_GELU_TANH = 17,
  TILEMUL_OP_SILU = 18,
  TILEMUL_OP_SPLIT_FIRST = 19,
  TILEMUL_OP_SPLIT_SECOND = 20,
  // Two.
  TILEMUL_OP_ADD = 21,
  TILEMUL_OP_SUBTRACT = 22,
  TILEMUL_OP_MULTIPLY = 23,
  TILEMUL_OP_DIVIDE = 24,
  TILEMUL_OP_MAXIMUM = 25,
  TILEMUL_OP_MINIMUM = 26,
  TILEMUL_OP_LESS = 27,
  TILEMUL_OP_LESS_EQUAL = 28,
  TILEMUL_OP_EQUAL = 29,
  TILEMUL_OP_NOT_EQUAL = 30,
  TILEMUL_OP_TAKE = 31,
  TILEMUL_OP_JOIN = 32,
  // Three.
  TILEMUL_OP_FMA = 33,
  TILEMUL_OP_WHERE = 34
};

// One value of a program. A member that its operation does not use must be zero.
typedef struct tilemul_expression {
  tilemul_operation operation;
  int32_t operands[3];         // The indices of earlier expressions.
  int32_t argument;            // Which one, for TILEMUL_OP_ARGUMENT.
  tilemul_gate_layout layout;  // Of a split or a join.
  double constant;             // Of TILEMUL_OP_CONSTANT, or the beta of TILEMUL_OP_SILU, whose default is 1.
} tilemul_expression;

typedef int32_t tilemul_result_kind;
enum {
  TILEMUL_RESULT_MATRIX = 0,
  TILEMUL_RESULT_SUM = 1,
  TILEMUL_RESULT_MAX = 2,
  TILEMUL_RESULT_LOGSUMEXP = 3,
  TILEMUL_RESULT_QUANTIZED = 4  // Takes two arrays: the data, and then the scales.
};

// One thing that a program stores. A member that its kind does not use must be zero.
typedef struct tilemul_result {
  int32_t expression;
  tilemul_result_kind kind;
  int32_t axis;               // Of a reduction: -1 or -2.
  tilemul_dtype dtype;        // Of a quantised result. For a matrix, the default is its array's.
  tilemul_dtype scale_dtype;  // The last three are a quantised result's. The default is float32.
  int32_t power_of_two;
  tilemul_block block;
} tilemul_result;

// Immutable, so any contexts and threads may share it.
typedef struct tilemul_epilogue tilemul_epilogue;

tilemul_status tilemul_epilogue_create(tilemul_context* context, const tilemul_expression* expressions,
                                       size_t expression_count, const tilemul_result* results,
                                       size_t result_count, tilemul_epilogue** epilogue);
void tilemul_epilogue_destroy(tilemul_epilogue* epilogue);  // Takes NULL too. Queued work does not need it.

// Multiplies

typedef int32_t tilemul_activation;  // The default is none for a multiply, and SwiGLU for a layer.
enum {
  TILEMUL_NO_ACTIVATION = 1,
  TILEMUL_RELU = 2,
  TILEMUL_GELU = 3,
  TILEMUL_GELU_TANH = 4,
  TILEMUL_SILU = 5,
  TILEMUL_SWIGLU = 6,
  TILEMUL_GEGLU = 7,
  TILEMUL_SWIGLU_CLAMPED = 8
};

// For these two, the default is what the settings say.
typedef int32_t tilemul_reduction;
enum { TILEMUL_REDUCED_PRECISION = 1, TILEMUL_DETERMINISTIC = 2, TILEMUL_BATCH_INVARIANT = 3 };
typedef int32_t tilemul_permission;
enum { TILEMUL_ALLOW = 1, TILEMUL_FORBID = 2 };

// out = activation(alpha * a @ b + beta * c + bias) * out_scale, unless `epilogue` takes the place of that.
typedef struct tilemul_options {
  size_t struct_size;
  tilemul_array bias;
  tilemul_array c;
  tilemul_scalar alpha;
  tilemul_scalar beta;  // A number, which c needs. With 0, c is never read.
  tilemul_scalar out_scale;
  tilemul_activation activation;
  tilemul_gate_layout gate_layout;
  tilemul_reduction reduction;
  tilemul_permission tf32;
  tilemul_permission fast_accum;
  int32_t reserved;    // Zero.
  const char* kernel;  // Forces one, by the name that tilemul_explain() gives.
  const tilemul_epilogue* epilogue;
  const tilemul_scalar* arguments;  // The epilogue's.
  size_t argument_count;
  const tilemul_array* results;  // What the epilogue stores after `out`, which is its first result.
  size_t result_count;
} tilemul_options;

typedef struct tilemul_groups {
  size_t struct_size;
  tilemul_array offsets;
  tilemul_array counts;
  tilemul_array rows;
  tilemul_array row_weights;
} tilemul_groups;

tilemul_status tilemul_matmul(tilemul_context* context, const tilemul_operand* a, const tilemul_operand* b,
                              const tilemul_array* out, const tilemul_options* options);
tilemul_status tilemul_linear(tilemul_context* context, const tilemul_operand* x, const tilemul_operand* w,
                              const tilemul_array* out, const tilemul_options* options);
tilemul_status tilemul_grouped_matmul(tilemul_context* context, const tilemul_operand* a,
                                      const tilemul_operand* b, const tilemul_groups* groups,
                                      const tilemul_array* out, const tilemul_options* options);
tilemul_status tilemul_grouped_linear(tilemul_context* context, const tilemul_operand* x,
                                      const tilemul_operand* w, const tilemul_groups* groups,
                                      const tilemul_array* out, const tilemul_options* options);

// The arguments of tilemul_matmul(), or with `groups` of tilemul_grouped_matmul().
typedef struct tilemul_multiply {
  const tilemul_operand* a;
  const tilemul_operand* b;
  const tilemul_array* out;
  const tilemul_options* options;
  const tilemul_groups* groups;
} tilemul_multiply;

// None of them may have groups.
tilemul_status tilemul_matmul_many(tilemul_context* context, const tilemul_multiply* multiplies,
                                   size_t count);

// Which kernel would run, and why, for people. The text lasts as a message does.
tilemul_status tilemul_explain(tilemul_context* context, const tilemul_multiply* multiply, const char** text);

// Compiles and loads the kernels for these multiplies, and for the same with fewer rows. It runs none.
tilemul_status tilemul_prepare(tilemul_context* context, const tilemul_multiply* multiplies, size_t count);

// Conversions

typedef struct tilemul_quantization {
  size_t struct_size;
  tilemul_array offsets;  // For a ragged K, as are the next two.
  int32_t ragged_axis;    // -1, the default, or -2.
  int32_t compact_scales;
  int32_t power_of_two;
  int32_t reserved;  // Zero.
} tilemul_quantization;

// These three lay out an operand for the matrix x in one block of `memory`, which is aligned to 16 bytes and
// has `*bytes`. They fill in `out`, apart from its `struct_size`, and set `*bytes` to what it takes. With
// NULL for `memory` they only count. They read no element. A `scale_dtype` or `group_size` may be 0.
tilemul_status tilemul_scaled_arrays(tilemul_context* context, const tilemul_array* x, tilemul_dtype dtype,
                                     tilemul_block block, tilemul_dtype scale_dtype,
                                     const tilemul_quantization* quantization, void* memory, size_t* bytes,
                                     tilemul_operand* out);
tilemul_status tilemul_packed_arrays(tilemul_context* context, const tilemul_array* x, tilemul_format format,
                                     int64_t group_size, int32_t has_zeros, void* memory, size_t* bytes,
                                     tilemul_operand* out);
tilemul_status tilemul_sparse_arrays(tilemul_context* context, const tilemul_array* x, void* memory,
                                     size_t* bytes, tilemul_operand* out);

// These three write the arrays of `out`, which says what to make. It is not transposed.
tilemul_status tilemul_quantize(tilemul_context* context, const tilemul_array* x,
                                const tilemul_quantization* quantization, const tilemul_operand* out);
tilemul_status tilemul_pack(tilemul_context* context, const tilemul_array* w, const tilemul_operand* out);
tilemul_status tilemul_compress(tilemul_context* context, const tilemul_array* w, const tilemul_operand* out);

tilemul_status tilemul_to_dense(tilemul_context* context, const tilemul_operand* operand,
                                const tilemul_array* out);
tilemul_status tilemul_pack_codes(tilemul_context* context, const tilemul_array* codes, tilemul_format format,
                                  const tilemul_array* packed);
tilemul_status tilemul_unpack_codes(tilemul_context* context, const tilemul_array* packed,
                                    tilemul_format format, const tilemul_array* codes);
tilemul_status tilemul_check_order(tilemul_context* context, const tilemul_operand* weights);

typedef int32_t tilemul_pruning;
enum {
  TILEMUL_MAGNITUDE = 0,
  TILEMUL_LARGEST_VALUES_GREEDY = 1,
  TILEMUL_LARGEST_ABS_VALUES_GREEDY = 2,
  TILEMUL_CAUSAL1122 = 3
};

// What to make of a pruned matrix: any of these.
typedef struct tilemul_pruned {
  size_t struct_size;
  tilemul_array dense;
  tilemul_array mask;
  const tilemul_operand* compressed;
  const tilemul_operand* transposed;  // The compressed transpose.
} tilemul_pruned;

tilemul_status tilemul_prune(tilemul_context* context, const tilemul_array* x, tilemul_pruning algorithm,
                             const tilemul_pruned* out);
tilemul_status tilemul_apply_mask(tilemul_context* context, const tilemul_array* x, const tilemul_array* mask,
                                  const tilemul_pruned* out);

// The MLP. Here and below, `pre_activation` and the forward pass's `logsumexp` may be NULL.

typedef struct tilemul_mlp_options {
  size_t struct_size;
  tilemul_activation activation;
  tilemul_gate_layout gate_layout;
  tilemul_reduction reduction;
  int32_t quantize_input;
  tilemul_array gate_up_bias;
  tilemul_array down_bias;
} tilemul_mlp_options;

typedef struct tilemul_mlp_saved {
  size_t struct_size;
  tilemul_array pre_activation;
  tilemul_array pre_activation_gradient;
  tilemul_array activation;
} tilemul_mlp_saved;

typedef struct tilemul_mlp_gradients {
  size_t struct_size;
  tilemul_array x;
  tilemul_array gate_up;
  tilemul_array down;
  tilemul_array gate_up_bias;
  tilemul_array down_bias;
  tilemul_array pre_activation_gradient;
  tilemul_array activation;
} tilemul_mlp_gradients;

tilemul_status tilemul_mlp(tilemul_context* context, const tilemul_array* x, const tilemul_operand* gate_up,
                           const tilemul_operand* down, const tilemul_array* out,
                           const tilemul_mlp_options* options, const tilemul_array* pre_activation);
tilemul_status tilemul_mlp_backward(tilemul_context* context, const tilemul_array* out_gradient,
                                    const tilemul_array* x, const tilemul_operand* gate_up,
                                    const tilemul_operand* down, const tilemul_mlp_saved* saved,
                                    const tilemul_mlp_gradients* gradients,
                                    const tilemul_mlp_options* options);

// Mixtures of experts

typedef int32_t tilemul_scoring;
enum { TILEMUL_SOFTMAX = 0, TILEMUL_SIGMOID = 1 };

typedef struct tilemul_route_options {
  size_t struct_size;
  tilemul_scoring scoring;
  int32_t skip_normalize;
  tilemul_array bias;
  int64_t groups;  // The defaults of these four are 1, 1, 2 and 1.
  int64_t top_groups;
  int64_t group_top_k;
  double scale;
} tilemul_route_options;

typedef struct tilemul_rounded_weights {
  tilemul_array data;
  tilemul_array transposed;
  tilemul_array scale;
} tilemul_rounded_weights;

typedef struct tilemul_moe_options {
  size_t struct_size;
  tilemul_activation activation;
  tilemul_gate_layout gate_layout;
  tilemul_reduction reduction;
  int32_t quantize_input;
  tilemul_array gate_up_bias;
  tilemul_array down_bias;
  int32_t fp8_training;
  int32_t reserved;  // Zero.
  const tilemul_rounded_weights* rounded_gate_up;
  const tilemul_rounded_weights* rounded_down;
} tilemul_moe_options;

typedef struct tilemul_moe_saved {
  size_t struct_size;
  tilemul_array pre_activation;
  tilemul_array pre_activation_gradient;
  tilemul_array rounded_gradient;
} tilemul_moe_saved;

typedef struct tilemul_moe_gradients {
  size_t struct_size;
  tilemul_array x;
  tilemul_array gate_up;
  tilemul_array down;
  tilemul_array weights;
  tilemul_array gate_up_bias;
  tilemul_array down_bias;
  tilemul_array pre_activation_gradient;
  tilemul_array rounded_gradient;
} tilemul_moe_gradients;

tilemul_status tilemul_route(tilemul_context* context, const tilemul_array* logits, const tilemul_array* ids,
                             const tilemul_array* weights, const tilemul_route_options* options);
tilemul_status tilemul_moe(tilemul_context* context, const tilemul_array* x, const tilemul_operand* gate_up,
                           const tilemul_operand* down, const tilemul_array* ids,
                           const tilemul_array* weights, const tilemul_array* out,
                           const tilemul_moe_options* options, const tilemul_array* pre_activation);
tilemul_status tilemul_moe_backward(tilemul_context* context, const tilemul_array* out_gradient,
                                    const tilemul_array* x, const tilemul_operand* gate_up,
                                    const tilemul_operand* down, const tilemul_array* ids,
                                    const tilemul_array* weights, const tilemul_moe_saved* saved,
                                    const tilemul_moe_gradients* gradients,
                                    const tilemul_moe_options* options);
tilemul_status tilemul_round_weights(tilemul_context* context, const tilemul_array* w,
                                     const tilemul_rounded_weights* out);
// The length of the one axis of `rounded_gradient`.
tilemul_status tilemul_rounded_gradient_bytes(tilemul_context* context, const tilemul_operand* gate_up,
                                              const tilemul_array* ids, size_t* bytes);

// The loss

typedef struct tilemul_loss_options {
  size_t struct_size;
  tilemul_array bias;
  const int64_t* ignore_index;  // In the host's memory. The default is -100.
  double soft_cap;              // The default is none.
  int64_t max_scratch_bytes;
  int64_t first_class;  // With `total_classes`, w is a shard of the classes.
  int64_t total_classes;
  tilemul_reduction reduction;
  int32_t reserved;  // Zero.
} tilemul_loss_options;

typedef struct tilemul_loss_gradients {
  size_t struct_size;
  tilemul_array x;
  tilemul_array w;
  tilemul_array bias;
} tilemul_loss_gradients;

// `gradients` may be NULL.
tilemul_status tilemul_linear_cross_entropy(tilemul_context* context, const tilemul_array* x,
                                            const tilemul_operand* w, const tilemul_array* labels,
                                            const tilemul_array* loss,
                                            const tilemul_loss_gradients* gradients,
                                            const tilemul_loss_options* options);
tilemul_status tilemul_linear_cross_entropy_backward(tilemul_context* context,
                                                     const tilemul_array* loss_gradient,
                                                     const tilemul_array* gradient, const tilemul_array* out);
tilemul_status tilemul_linear_logprobs(tilemul_context* context, const tilemul_array* x,
                                       const tilemul_operand* w, const tilemul_array* labels,
                                       const tilemul_array* out, const tilemul_loss_options* options,
                                       const tilemul_array* logsumexp);
tilemul_status tilemul_linear_logprobs_backward(tilemul_context* context, const tilemul_array* out_gradient,
                                                const tilemul_array* x, const tilemul_operand* w,
                                                const tilemul_array* labels, const tilemul_array* logsumexp,
                                                const tilemul_loss_gradients* gradients,
                                                const tilemul_loss_options* options);

// As tilemul_prepare(), for layers. `call` is called on many threads at once, each time with a context of its
// own, on which it calls the layers for that many tokens. They then run nothing. Any status that it returns
// but TILEMUL_OK ends the preparation.
tilemul_status tilemul_prepare_layers(tilemul_context* context, int64_t most_tokens,
                                      tilemul_status (*call)(tilemul_context* own, int64_t tokens,
                                                             void* user),
                                      void* user);

#ifdef __cplusplus
}
#endif

#endif
