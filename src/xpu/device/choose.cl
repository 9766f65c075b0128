// route(). A work-group takes a token, and finds its experts one after another, each as the greatest rank
// below the one before. A rank is a key of routing/params.hpp, and under it an index that puts the lower one
// first.

enum { no_key, nan_key };

static inline uint key_of(float value) {
  const uint bits = as_uint(value);
  return isnan(value) ? nan_key : bits > 0x80000000 ? ~bits : bits | 0x80000000;
}

static inline float value_of(uint key) { return as_float(key >= 0x80000000 ? key - 0x80000000 : ~key); }
static inline ulong rank_of(uint key, int index) { return upsample(key, ~(uint)index); }

// All work-items must call these two, and all get the result.
static inline ulong greatest_of_all(local ulong* shared, ulong own) {
  shared[get_local_id(0)] = own;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int item = 0; item < WORK_ITEMS; ++item) own = max(own, shared[item]);
  barrier(CLK_LOCAL_MEM_FENCE);
  return own;
}

static inline float sum_of_all(local ulong* shared, float own) {
  shared[get_local_id(0)] = as_uint(own);
  barrier(CLK_LOCAL_MEM_FENCE);
  float sum = 0;
  for (int item = 0; item < WORK_ITEMS; ++item) sum += as_float((uint)shared[item]);
  barrier(CLK_LOCAL_MEM_FENCE);
  return sum;
}

typedef struct {
  long index;
  float largest;  // These two are a softmax's.
  float sum;
} Token;

static inline float score_of(Job job, Token token, int expert) {
  const float logit = number_at(job, moe_tokens, token.index, expert);
  return job.shape->routing.is_softmax ? exp(logit - token.largest) / token.sum : 1 / (1 + exp(-logit));
}

static inline ulong rank_of_group(Pass pass, local const uint* keys, int group) {
  const int members = pass->experts / pass->groups;
  uint first = no_key;
  uint second = no_key;
  for (int expert = group * members; expert < (group + 1) * members; ++expert) {
    second = max(second, min(first, keys[expert]));
    first = max(first, keys[expert]);
  }
  return rank_of(pass->sums_two ? key_of(value_of(first) + value_of(second)) : first, group);
}

static inline Token measure_token(Job job, long index, local ulong* shared) {
  const int experts = job.shape->routing.experts;
  uint most = no_key;
  for (int expert = get_local_id(0); expert < experts; expert += WORK_ITEMS)
    most = max(most, key_of(number_at(job, moe_tokens, index, expert)));
  Token token = {index, value_of(greatest_of_all(shared, most)), 1};
  float sum = 0;
  for (int expert = get_local_id(0); expert < experts; expert += WORK_ITEMS)
    sum += score_of(job, token, expert);
  token.sum = sum_of_all(shared, sum);
  return token;
}

// Groups are compared by their biased scores. Without a bias, their experts are then compared by their
// logits.
static inline void make_keys(Job job, Token token, local uint* keys, local ulong* shared) {
  Pass pass = &job.shape->routing;
  const int item = get_local_id(0);
  for (int expert = item; expert < pass->experts; expert += WORK_ITEMS)
    keys[expert] =
        key_of(score_of(job, token, expert) + (has(job, moe_bias) ? number_at(job, moe_bias, 0, expert) : 0));
  barrier(CLK_LOCAL_MEM_FENCE);
  const bool drops_groups = pass->top_groups < pass->groups;
  ulong last = ULONG_MAX;
  for (int taken = 0; taken < (drops_groups ? pass->top_groups : 0); ++taken) {
    ulong best = 0;
    for (int group = item; group < pass->groups; group += WORK_ITEMS) {
      const ulong rank = rank_of_group(pass, keys, group);
      best = max(best, rank < last ? rank : 0);
    }
    last = greatest_of_all(shared, best);
  }
  // A work-item rewrites whole groups, so that no other reads their keys meanwhile.
  const int members = drops_groups ? pass->experts / pass->groups : 1;
  for (int group = item; group * members < pass->experts; group += WORK_ITEMS) {
    const bool is_dropped = drops_groups && rank_of_group(pass, keys, group) < last;
    for (int expert = group * members; expert < (group + 1) * members; ++expert) {
      if (!has(job, moe_bias)) keys[expert] = key_of(number_at(job, moe_tokens, token.index, expert));
      if (is_dropped) keys[expert] = no_key;
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}

PASS_KERNEL choose(KERNEL_PARAMETERS) {
  local uint keys[MAX_EXPERTS];
  local ulong shared[WORK_ITEMS];
  BEGIN_JOB(job);
  Pass pass = &shape->routing;
  const int item = get_local_id(0);
  for (long index = get_group_id(0); index < pass->token_count; index += get_num_groups(0)) {
    const Token token = measure_token(job, index, shared);
    make_keys(job, token, keys, shared);
    ulong last = ULONG_MAX;
    float sum = 0;
    for (int place = 0; place < pass->top_k; ++place) {
      ulong best = 0;
      for (int expert = item; expert < pass->experts; expert += WORK_ITEMS) {
        const ulong rank = rank_of(keys[expert], expert);
        best = max(best, rank < last ? rank : 0);
      }
      last = greatest_of_all(shared, best);
      const uint expert = ~(uint)last;
      sum += score_of(job, token, expert);
      if (place % WORK_ITEMS == item) store_bits(element_at(job, moe_ids, index, place), expert);
    }
    // Each work-item reads only the ids that it has stored.
    for (int place = item; place < pass->top_k; place += WORK_ITEMS) {
      const float score = score_of(job, token, load_integer(element_at(job, moe_ids, index, place)));
      store_number(element_at(job, moe_weights, index, place),
                   (pass->normalizes && sum != 0 ? score / sum : score) * pass->scale);
    }
  }
}
