/* One token of a recurrence: each row of the state is read once from memory and written once. */
#include "kernels/recurrence.h"

enum { ROWS = 4 }; /* their sums are folded together */
/* Bytes ahead. The hardware does not see one stream in rows that are read side by side. */
enum { FETCH_DISTANCE = 4096 };

typedef struct {
    const char *from[ROWS];
    char *to[ROWS];
    vf32 update[ROWS], recalled[ROWS], sums[LANES];
} row_group;

INLINE void probe_some(row_group *g, int rows, const float *probe, int64_t i, int64_t count) {
    const vf32 p = floats_load_some(TYPE_f32, probe + i, count);
    UNROLL
    for (int j = 0; j < rows; j++)
        g->sums[j] = vf32_fma(floats_load_some(TYPE_f32, g->from[j] + 4 * i, count), p, g->sums[j]);
}

INLINE void update_some(recurrence_rule rule, row_group *g, int rows, const token_terms *t,
                        int64_t i, int64_t count) {
    const vf32 decay =
        t->decay ? floats_load_some(TYPE_f32, t->decay + i, count) : vf32_splat((float)t->fade);
    const vf32 key = floats_load_some(TYPE_f32, t->key + i, count);
    const vf32 query = floats_load_some(TYPE_f32, t->query + i, count);
    const vf32 recall = rule == RULE_WKV7 ? floats_load_some(TYPE_f32, t->recall + i, count) : key;
    UNROLL
    for (int j = 0; j < rows; j++) {
        vf32 s = floats_load_some(TYPE_f32, g->from[j] + 4 * i, count) * decay;
        s = vf32_fma(g->update[j], key, s);
        if (rule == RULE_WKV7) s = vf32_fma(g->recalled[j], recall, s);
        floats_store_some(TYPE_f32, g->to[j] + 4 * i, s, count);
        /* An infinite update would make NaN of the lanes past the end. */
        g->sums[j] = vf32_fma(count == LANES ? s : vf32_pad(s, count, 0), query, g->sums[j]);
    }
}

INLINE void step_rows(recurrence_rule rule, int rows, const recurrence *r, const token_terms *t,
                      const float *value, float *y, state_lines from, state_lines to, int64_t row) {
    const int64_t whole = r->keys / LANES * LANES, rest = r->keys - whole;
    row_group g;
    UNROLL
    for (int j = 0; j < rows; j++) {
        g.from[j] = from.data + (row + j) * from.stride, g.to[j] = to.data + (row + j) * to.stride;
        g.sums[j] = (vf32){0};
    }
    vf32 probed = {0}, update = vf32_load_part(value + row, rows);
    if (rule != RULE_SCAN) {
        for (int64_t i = 0; i < whole; i += LANES) probe_some(&g, rows, t->probe, i, LANES);
        if (rest) probe_some(&g, rows, t->probe, whole, rest);
        probed = vf32_fold_rows(FOLD_SUM, g.sums, rows);
    }
    if (rule_is_delta(rule)) update -= probed * (float)t->fade;
    update *= t->gain;
    UNROLL
    for (int j = 0; j < rows; j++) {
        g.update[j] = vf32_splat(update[j]), g.recalled[j] = vf32_splat(probed[j]);
        g.sums[j] = (vf32){0};
    }
    for (int64_t i = 0; i < whole; i += LANES) {
        UNROLL
        for (int line = 0; line < rows * VEC_BYTES; line += CACHE_LINE)
            fetch_line((const void *)((uintptr_t)g.from[0] + FETCH_DISTANCE +
                                      rows * i * sizeof(float) + line));
        update_some(rule, &g, rows, t, i, LANES);
    }
    if (rest) update_some(rule, &g, rows, t, whole, rest);
    const vf32 result = vf32_fold_rows(FOLD_SUM, g.sums, rows) * r->scale;
    memcpy(y + row, &result, rows * sizeof(float));
}

INLINE void step_all(recurrence_rule rule, const recurrence *given, int64_t token, state_lines from,
                     state_lines to, float *scratch) {
    const recurrence r = *given; /* which no store can then be thought to change */
    const token_terms terms = terms_of(rule, &r, token, scratch);
    const float *value = series_at(r.value, token);
    float *y = series_at(r.y, token);
    int64_t row = 0;
    for (; row + ROWS <= r.rows; row += ROWS)
        step_rows(rule, ROWS, &r, &terms, value, y, from, to, row);
    for (; row < r.rows; row++) step_rows(rule, 1, &r, &terms, value, y, from, to, row);
}

void recur_rows(const recurrence *r, int64_t token, state_lines from, state_lines to,
                float *scratch) {
    switch (r->rule) {
    case RULE_DELTA:
        return step_all(RULE_DELTA, r, token, from, to, scratch);
    case RULE_DELTA_BY_KEY:
        return step_all(RULE_DELTA_BY_KEY, r, token, from, to, scratch);
    case RULE_SCAN:
        return step_all(RULE_SCAN, r, token, from, to, scratch);
    case RULE_WKV7:
        return step_all(RULE_WKV7, r, token, from, to, scratch);
    case RULE_GATED: /* stored by key, their rows are lanes already */
    case RULE_WKV6:
        return recur_strip(r, token, token + 1, from, to, scratch);
    }
}
