/* The linear recurrences. A head's state S has a row for each value and a column for each key, and
 * each token does
 *     S = S * decay + update x key + (S . probe) x recall,    y = scale * S . query
 * No row depends on another, so a kernel takes any run of them. */
#pragma once

#include "kernels/rows.h"
#include "simd/math.h"

typedef enum {
    RULE_DELTA,        /* decay = exp(gate), update = gain * (value - S * decay . key) */
    RULE_DELTA_BY_KEY, /* the same with a gate for each key */
    RULE_SCAN,         /* step = softplus(gain), decay = exp(step * rate), update = step * value */
    RULE_GATED,        /* decay = gate, update = value */
    RULE_WKV6,         /* the same, but y reads the earlier S, plus value x (bonus * key) */
    RULE_WKV7          /* as RULE_GATED, with probe and recall */
} recurrence_rule;

/* A row of floats for each token, `step` bytes apart. */
typedef struct {
    char *data;
    int64_t step;
} series;

INLINE float *series_at(series s, int64_t token) { return (float *)(s.data + token * s.step); }

/* Some rows of one head of one sequence. `value` and `y` start at the first of them. */
typedef struct {
    recurrence_rule rule;
    int64_t keys, rows;
    series query, key, value, gate, gain, probe, recall, y;
    const float *bonus;
    float rate, scale;
} recurrence;

INLINE bool rule_is_delta(recurrence_rule rule) {
    return rule == RULE_DELTA || rule == RULE_DELTA_BY_KEY;
}
/* Whether the state is stored with a line for each key, rather than for each value. */
INLINE bool rule_stores_by_key(recurrence_rule rule) {
    return rule == RULE_GATED || rule == RULE_WKV6;
}

/* What one token does to the state. */
typedef struct {
    const float *query, *key, *probe, *recall;
    const float *decay; /* NULL where `fade` is the decay of every key */
    double fade;
    float gain;
} token_terms;

/* The floats that `terms_of` may use. */
INLINE int64_t terms_floats(int64_t keys) { return 2 * round_up(keys, LANES); }

INLINE token_terms terms_of(recurrence_rule rule, const recurrence *r, int64_t token, float *room) {
    token_terms terms = {series_at(r->query, token), series_at(r->key, token), .fade = 1,
                         .gain = 1};
    if (rule == RULE_SCAN) {
        const float dt = *series_at(r->gain, token);
        terms.gain = dt > 20 ? dt : log1pf(expf(dt));
        terms.fade = exp((double)terms.gain * r->rate);
        return terms;
    }
    const float *gate = series_at(r->gate, token);
    if (rule_is_delta(rule)) terms.gain = *series_at(r->gain, token);
    if (rule == RULE_DELTA) {
        terms.fade = exp(*gate);
        terms.probe = terms.key;
    } else if (rule == RULE_DELTA_BY_KEY) {
        float *decay = room, *probe = room + round_up(r->keys, LANES);
        for (int64_t i = 0; i < r->keys; i += LANES) {
            const int64_t count = min64(LANES, r->keys - i);
            const vf32 factor = vf32_exp(floats_load_some(TYPE_f32, gate + i, count));
            vf32_store(decay + i, factor);
            vf32_store(probe + i, factor * floats_load_some(TYPE_f32, terms.key + i, count));
        }
        terms.decay = decay, terms.probe = probe;
    } else {
        terms.decay = gate;
    }
    if (rule == RULE_WKV7)
        terms.probe = series_at(r->probe, token), terms.recall = series_at(r->recall, token);
    return terms;
}

/* A stored state, at the first of the rows. Its lines are `stride` bytes apart. */
typedef struct {
    char *data;
    int64_t stride;
} state_lines;

enum { STRIP_VECTORS = 4, STRIP_ROWS = STRIP_VECTORS * LANES };

/* How many rows `recur_strip` should be given at once, and the scratch of either kernel. */
int64_t strip_rows(int64_t keys) PER_TARGET(strip_rows);
INLINE size_t recurrence_scratch(int64_t keys) {
    return round_up((keys * strip_rows(keys) + 2 * terms_floats(keys)) * sizeof(float), CACHE_LINE);
}

/* Tokens [first, end), from one state to another, which may be the same. The rows become lanes, so
 * that no sum is folded, and stay in L1 from the first token to the last. */
void recur_strip(const recurrence *r, int64_t first, int64_t end, state_lines from, state_lines to,
                 float *scratch) PER_TARGET(recur_strip);

/* One token, straight on a state that has a line for each value. */
void recur_rows(const recurrence *r, int64_t token, state_lines from, state_lines to,
                float *scratch) PER_TARGET(recur_rows);
