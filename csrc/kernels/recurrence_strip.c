/* Many tokens of a recurrence, on a strip of the state that has a line for each key and a lane for
 * each row. A token sweeps it once: it updates each line, and adds it both to its own output and to
 * the next token's probe. A decay that all keys share is kept aside as one factor, and multiplied
 * in only when that grows small, which saves a quarter to a third of the arithmetic. */
#include "kernels/columns.h"
#include "kernels/recurrence.h"

enum { STRIP_BYTES = 32 << 10, TOKENS_AHEAD = 3 };
/* Updates are divided by the factor, so this much of float's range is given up. */
#define SMALLEST_FACTOR 0x1p-20

int64_t strip_rows(int64_t keys) {
    return keys * STRIP_ROWS * sizeof(float) <= STRIP_BYTES ? STRIP_ROWS : STRIP_ROWS / 2;
}

typedef enum { PROBE_ONLY, KEEP, FADE, DECAY } sweep_kind;

/* A sum has STRIP_VECTORS chains whatever the width: a narrow strip spreads its lines over them. */
typedef struct {
    vf32 update[STRIP_VECTORS], recalled[STRIP_VECTORS];
    vf32 y[STRIP_VECTORS], probed[STRIP_VECTORS];
    token_terms terms;
    const float *next_probe;
    float factor;
} sweep;

INLINE bool rule_probes(recurrence_rule rule) { return rule_is_delta(rule) || rule == RULE_WKV7; }

INLINE void sweep_line(recurrence_rule rule, sweep_kind kind, int width, sweep *s, const char *from,
                       char *to, int64_t i, int chain) {
    const token_terms *t = &s->terms;
    const vf32 key = vf32_splat(t->key[i]), query = vf32_splat(t->query[i]);
    const vf32 decay = vf32_splat(kind == DECAY ? t->decay[i] : s->factor);
    const vf32 probe = vf32_splat(rule_probes(rule) ? s->next_probe[i] : 0);
    const vf32 recall = vf32_splat(rule == RULE_WKV7 ? t->recall[i] : 0);
    UNROLL
    for (int c = 0; c < width; c++, chain++) {
        const vf32 before = vf32_load(from + c * VEC_BYTES);
        vf32 after = before;
        if (kind != PROBE_ONLY) {
            after = vf32_fma(s->update[c], key, kind == KEEP ? before : before * decay);
            if (rule == RULE_WKV7) after = vf32_fma(s->recalled[c], recall, after);
            vf32_store(to + c * VEC_BYTES, after);
            s->y[chain] = vf32_fma(rule == RULE_WKV6 ? before : after, query, s->y[chain]);
        }
        if (rule_probes(rule)) s->probed[chain] = vf32_fma(after, probe, s->probed[chain]);
    }
}

INLINE void sweep_lines(recurrence_rule rule, sweep_kind kind, int width, sweep *s, int64_t keys,
                        state_lines from, state_lines to) {
    const int lines = STRIP_VECTORS / width;
    UNROLL
    for (int c = 0; c < STRIP_VECTORS; c++) s->y[c] = s->probed[c] = (vf32){0};
    int64_t i = 0;
    for (; i + lines <= keys; i += lines) {
        UNROLL
        for (int n = 0; n < lines; n++, from.data += from.stride, to.data += to.stride)
            sweep_line(rule, kind, width, s, from.data, to.data, i + n, n * width);
    }
    for (; lines > 1 && i < keys; i++, from.data += from.stride, to.data += to.stride)
        sweep_line(rule, kind, width, s, from.data, to.data, i, 0);
    UNROLL
    for (int c = width; c < STRIP_VECTORS; c++)
        s->y[c % width] += s->y[c], s->probed[c % width] += s->probed[c];
}

/* A token's rows are too far from the last one's for the hardware to see them coming. */
INLINE void fetch_token(series s, int64_t token, int64_t count) {
    for (int64_t i = 0; i < count; i += CACHE_LINE / sizeof(float))
        __builtin_prefetch(series_at(s, token) + i);
}

INLINE void fetch_terms(recurrence_rule rule, const recurrence *r, int64_t token) {
    fetch_token(r->query, token, r->keys), fetch_token(r->key, token, r->keys);
    fetch_token(r->value, token, r->rows), fetch_token(r->y, token, r->rows);
    if (rule != RULE_SCAN) fetch_token(r->gate, token, rule == RULE_DELTA ? 1 : r->keys);
    if (rule == RULE_SCAN || rule_is_delta(rule)) fetch_token(r->gain, token, 1);
    if (rule == RULE_WKV7)
        fetch_token(r->probe, token, r->keys), fetch_token(r->recall, token, r->keys);
}

static float bonus_weight(const token_terms *t, const float *bonus, int64_t keys) {
    vf32 sum = {0};
    for (int64_t i = 0; i < keys; i += LANES) {
        const int64_t count = min64(LANES, keys - i);
        const vf32 key = vf32_load_part(t->key + i, count) * vf32_load_part(bonus + i, count);
        sum = vf32_fma(key, vf32_load_part(t->query + i, count), sum);
    }
    return vf32_sum(sum);
}

/* The first token reads `from` and the last writes `to`; in between the state is in `strip`. */
typedef struct {
    state_lines from, strip, to;
    int64_t first, end;
    float *room;
} passage;

INLINE void run_tokens(recurrence_rule rule, int width, const recurrence *r, passage p) {
    const int64_t keys = r->keys, rows = r->rows;
    token_terms next = terms_of(rule, r, p.first, p.room);
    sweep s = {.terms = next, .next_probe = next.probe};
    if (rule_probes(rule)) sweep_lines(rule, PROBE_ONLY, width, &s, keys, p.from, p.from);
    double factor = 1; /* the state is the strip times this */
    for (int64_t token = p.first; token < p.end; token++, p.from = p.strip) {
        const bool last = token + 1 == p.end;
        s.terms = next;
        if (token + TOKENS_AHEAD < p.end) fetch_terms(rule, r, token + TOKENS_AHEAD);
        if (!last)
            next = terms_of(rule, r, token + 1,
                            p.room + (token + 1 - p.first) % 2 * terms_floats(keys));
        s.next_probe = next.probe;

        factor *= s.terms.fade;
        s.factor = (float)factor;
        const bool settles = last || !(factor >= SMALLEST_FACTOR && factor <= 1);
        if (settles) factor = 1;
        const float gain = (float)(s.terms.gain / factor), scale = (float)(r->scale * factor);
        const float *value = series_at(r->value, token);
        UNROLL
        for (int c = 0; c < width; c++) {
            const int64_t count = min64(LANES, rows - c * LANES);
            vf32 v = count > 0 ? floats_load_some(TYPE_f32, value + c * LANES, count) : (vf32){0};
            if (rule_is_delta(rule)) v -= s.probed[c] * s.factor;
            s.update[c] = v * gain, s.recalled[c] = s.probed[c];
        }

        const state_lines to = last ? p.to : p.strip;
        if (rule != RULE_DELTA && rule != RULE_SCAN)
            sweep_lines(rule, DECAY, width, &s, keys, p.from, to);
        else if (settles)
            sweep_lines(rule, FADE, width, &s, keys, p.strip, p.strip);
        else
            sweep_lines(rule, KEEP, width, &s, keys, p.strip, p.strip);

        const float bonus = rule == RULE_WKV6 ? bonus_weight(&s.terms, r->bonus, keys) : 0;
        float *y = series_at(r->y, token);
        UNROLL
        for (int c = 0; c < width; c++) {
            const int64_t count = min64(LANES, rows - c * LANES);
            if (rule == RULE_WKV6) s.y[c] += s.update[c] * bonus;
            if (count > 0) floats_store_some(TYPE_f32, y + c * LANES, s.y[c] * scale, count);
        }
    }
}

INLINE void run_width(recurrence_rule rule, const recurrence *r, passage p) {
    if (!rule_stores_by_key(rule)) p.from = p.to = p.strip;
    if (p.strip.stride == STRIP_VECTORS * VEC_BYTES)
        run_tokens(rule, STRIP_VECTORS, r, p);
    else
        run_tokens(rule, STRIP_VECTORS / 2, r, p);
}

static void copy_lines(state_lines to, state_lines from, int64_t lines, int64_t floats) {
    for (int64_t i = 0; i < lines; i++)
        memcpy(to.data + i * to.stride, from.data + i * from.stride, floats * sizeof(float));
}

void recur_strip(const recurrence *r, int64_t first, int64_t end, state_lines from, state_lines to,
                 float *scratch) {
    const int64_t lanes = r->rows > STRIP_ROWS / 2 ? STRIP_ROWS : STRIP_ROWS / 2;
    const state_lines strip = {(char *)scratch, lanes * sizeof(float)};
    const bool by_key = rule_stores_by_key(r->rule), direct = by_key && r->rows == lanes;
    if (r->rows < lanes) memset(scratch, 0, r->keys * strip.stride);
    if (!by_key)
        turn_floats(strip.data, strip.stride, from.data, from.stride, r->rows, r->keys);
    else if (!direct)
        copy_lines(strip, from, r->keys, r->rows);

    const passage p = {direct ? from : strip,    strip, direct ? to : strip, first, end,
                       scratch + r->keys * lanes};
    switch (r->rule) {
#define CASE(rule)                                                                                 \
    case rule:                                                                                     \
        run_width(rule, r, p);                                                                     \
        break;
        CASE(RULE_DELTA)
        CASE(RULE_DELTA_BY_KEY) CASE(RULE_SCAN) CASE(RULE_GATED) CASE(RULE_WKV6) CASE(RULE_WKV7)
    }

    if (!by_key)
        turn_floats(to.data, to.stride, strip.data, strip.stride, r->keys, r->rows);
    else if (!direct)
        copy_lines(to, strip, r->keys, r->rows);
}
