// The operations of an epilogue program, by the names of core/epilogue_program.hpp, and the reading of its
// inputs. The host prints calls of these.

static inline Real real_negate(Real x) { return -x; }
static inline Real real_abs(Real x) { return fabs(x); }
static inline Real real_exp(Real x) { return exp(x); }
static inline Real real_log(Real x) { return log(x); }
static inline Real real_erf(Real x) { return erf(x); }
static inline Real real_sqrt(Real x) { return sqrt(x); }
static inline Real real_rsqrt(Real x) { return rsqrt(x); }
static inline Real real_gelu(Real x) { return x * (erfc(x * (Real)-0.70710678118654752) / 2); }
static inline Real real_silu(Real x, Real beta) { return x / (1 + exp(-(beta * x))); }
static inline Real real_add(Real x, Real y) { return x + y; }
static inline Real real_subtract(Real x, Real y) { return x - y; }
static inline Real real_multiply(Real x, Real y) { return x * y; }
static inline Real real_divide(Real x, Real y) { return x / y; }
static inline Real real_less(Real x, Real y) { return x < y; }
static inline Real real_less_equal(Real x, Real y) { return x <= y; }
static inline Real real_equal(Real x, Real y) { return x == y; }
static inline Real real_not_equal(Real x, Real y) { return x != y; }
static inline Real real_fma(Real x, Real y, Real z) { return fma(x, y, z); }
static inline Real real_where(Real condition, Real x, Real y) { return condition != 0 ? x : y; }

// NaN passes through, which it would not through fmax() and fmin().
static inline Real real_maximum(Real x, Real y) { return x < y || isnan(y) ? y : x; }
static inline Real real_minimum(Real x, Real y) { return x > y || isnan(y) ? y : x; }

// PoCL's tanh() never quite reaches 1.
static inline Real real_tanh(Real x) { return fabs(x) > 20 ? copysign((Real)1, x) : tanh(x); }

static inline Real real_sigmoid(Real x) {
  const Real small = exp(-fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

static inline Real real_gelu_tanh(Real x) {
  return x / (1 + exp(-(x * (Real)1.5957691216057307 * (1 + (Real)0.044715 * x * x))));
}

// The keywords' integer results need only these.
static inline long integer_add(long x, long y) { return x + y; }
static inline long integer_multiply(long x, long y) { return x * y; }
static inline long integer_maximum(long x, long y) { return max(x, y); }
static inline long integer_minimum(long x, long y) { return min(x, y); }
static inline long integer_fma(long x, long y, long z) { return x * y + z; }

// A device need not have float64 for an argument to have that type.
static inline float float_from_float64(ulong bits) {
  const int exponent = bits >> 52 & 0x7ff;
  const ulong fraction = bits & ((1UL << 52) - 1);
  const float finite = ldexp(convert_float_rte(fraction | 1UL << 52), exponent - 1075);
  const float magnitude = exponent < 0x7ff ? finite : fraction == 0 ? INFINITY : NAN;
  return bits >> 63 != 0 ? -magnitude : magnitude;
}

static inline Real load_argument(Element element) {
#ifndef FOR_KEYWORDS
  if (element.type == type_int64) return as_long(load_bits(element));
  if (element.type == type_int32) return as_int((uint)load_bits(element));
  if (element.type == type_float64 && sizeof(Real) == 4) return float_from_float64(load_bits(element));
#endif
  return load_real(element);
}

static inline Real real_input(Job job, int input, long row, long column, int half_of_pair) {
#ifdef FOR_KEYWORDS
  if (half_of_pair == 1 && !is_gated(job)) return 0;  // Only another activation wants it.
#endif
  if (!has(job, first_input + input)) return job.numbers[input];
  return load_argument(half_at(job, first_input + input, row, column, half_of_pair));
}

static inline long integer_input(Job job, int input, long row, long column, int half_of_pair) {
  if (!has(job, first_input + input)) return job.numbers[input];
  return load_integer(half_at(job, first_input + input, row, column, half_of_pair));
}

// An index outside the table gives NaN.
static inline Real real_take(Job job, int table, int index, long row, long column, int half_of_pair) {
  constant struct Table* size = &job.shape->tables[table];
  const long table_row = load_integer(element_at(job, first_input + index, row, 0));
  if (table_row < 0 || table_row >= size->rows) return NAN;
  const long table_column = column - block_of(column, size->columns) * size->columns;
  return load_argument(half_at(job, first_input + table, table_row, table_column, half_of_pair));
}
