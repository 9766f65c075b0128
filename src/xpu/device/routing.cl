// The sort of a mixture of experts, and the passes between the tokens and their sorted rows.
// routing/params.hpp defines them. An array with one axis is a single row.

#define PASS_KERNEL __attribute__((reqd_work_group_size(WORK_ITEMS, 1, 1))) kernel void

typedef constant struct Routing* Pass;

// One that names no expert has a negative row. Its weight is then 0, or NaN if its id is bad.
typedef struct {
  int row;
  float weight;
} Choice;

static inline global Choice* choice_at(Job job, long index) {
  return (global Choice*)job.origins[moe_choices] + index;
}

static inline global int* integer_at(Job job, int array, long row, long column) {
  return (global int*)element_at(job, array, row, column).address;
}

static inline float number_at(Job job, int array, long row, long column) {
  return load_real(element_at(job, array, row, column));
}

static inline void store_number(Element element, float value) {
  store_bits(element, narrow(element.type, value));
}

static inline Element of_choice(Job job, int array, int index) {
  return element_at(job, array, index / job.shape->routing.top_k, index % job.shape->routing.top_k);
}

static inline void store_choice(Job job, int index, int row) {
  const Choice choice = {row, load_real(of_choice(job, moe_weights, index))};
  *choice_at(job, index) = choice;
  *integer_at(job, moe_rows, 0, row) = index / job.shape->routing.top_k;
  if (has(job, moe_row_weights)) store_number(element_at(job, moe_row_weights, 0, row), choice.weight);
  if (has(job, moe_narrow_weights)) store_number(element_at(job, moe_narrow_weights, 0, row), choice.weight);
}

// A work-group takes an expert, and each work-item a run of the choices, so none waits for another group. The
// first also sees to the choices that name no expert.
PASS_KERNEL sort_choices(KERNEL_PARAMETERS) {
  local int2 counts[WORK_ITEMS];  // Of the lower experts' choices, and of this one's.
  BEGIN_JOB(job);
  Pass pass = &shape->routing;
  const int item = get_local_id(0);
  const int expert = get_group_id(0);
  const int choices = pass->token_count * pass->top_k;
  const int run = (choices + WORK_ITEMS - 1) / WORK_ITEMS;
  const int end = min((item + 1) * run, choices);
  int2 own = 0;
  for (int index = item * run; index < end; ++index) {
    const long id = load_integer(of_choice(job, moe_ids, index));
    own += (int2)(id >= 0 && id < expert, id == expert);
  }
  counts[item] = own;
  barrier(CLK_LOCAL_MEM_FENCE);

  int row = 0;
  for (int other = 0; other < WORK_ITEMS; ++other)
    row += counts[other].x + (other < item ? counts[other].y : 0);
  for (int index = item * run; index < end; ++index) {
    const long id = load_integer(of_choice(job, moe_ids, index));
    if (id == expert) store_choice(job, index, row++);
    if (expert == 0 && (id < 0 || id >= pass->experts)) {
      const Choice none = {-1, id == -1 ? 0 : NAN};
      *choice_at(job, index) = none;
    }
  }
  if (item == WORK_ITEMS - 1) *integer_at(job, moe_offsets, 0, expert) = row;
}

PASS_KERNEL gather(KERNEL_PARAMETERS) {
  BEGIN_JOB(job);
  Pass pass = &shape->routing;
  for (long at = get_global_id(0); at < (long)pass->token_count * pass->columns; at += get_global_size(0)) {
    const long token = at / pass->columns;
    const long column = at % pass->columns;
    const ulong bits = load_bits(element_at(job, moe_tokens, token, column));
    for (int place = 0; place < pass->top_k; ++place) {
      const int row = choice_at(job, token * pass->top_k + place)->row;
      if (row >= 0) store_bits(element_at(job, moe_sorted, row, column), bits);
    }
  }
}

// A choice with no row adds its weight, which is how a bad id poisons its token.
PASS_KERNEL combine(KERNEL_PARAMETERS) {
  BEGIN_JOB(job);
  Pass pass = &shape->routing;
  for (long at = get_global_id(0); at < (long)pass->token_count * pass->columns; at += get_global_size(0)) {
    const long token = at / pass->columns;
    const long column = at % pass->columns;
    float sum = 0;
    for (int place = 0; place < pass->top_k; ++place) {
      const Choice choice = *choice_at(job, token * pass->top_k + place);
      sum = choice.row < 0 ? sum + choice.weight
                           : fma(pass->is_weighted ? choice.weight : 1.0F,
                                 number_at(job, moe_sorted, choice.row, column), sum);
    }
    store_number(element_at(job, moe_tokens, token, column), sum);
  }
}

PASS_KERNEL weights_gradient(KERNEL_PARAMETERS) {
  BEGIN_JOB(job);
  Pass pass = &shape->routing;
  for (int index = get_global_id(0); index < pass->token_count * pass->top_k; index += get_global_size(0)) {
    const Choice choice = *choice_at(job, index);
    float sum = 0;
    if (choice.row >= 0 && has(job, moe_bias)) {
      const long expert = load_integer(of_choice(job, moe_ids, index));
      for (int column = 0; column < pass->columns; ++column)
        sum = fma(number_at(job, moe_tokens, index / pass->top_k, column),
                  number_at(job, moe_bias, expert, column), sum);
    }
    sum += choice.row >= 0 ? number_at(job, moe_row_weights, 0, choice.row) : choice.weight;
    store_number(of_choice(job, moe_weights, index), sum);
  }
}
