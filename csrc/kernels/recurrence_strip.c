/* Many tokens of a recurrence, on a strip of the state that has a line for each key and a lane for
 * each row. A token sweeps it once: it updates each line, and adds it both to its own output and to
 * the next token's probe. A decay that all keys share is kept aside as one factor, and multiplied
 * in only when that grows small, which saves a quarter to a third of the arithmetic. */
#include "kernels/columns.h"
#include "kernels/recurrence.h"

enum { STRIP_BYTES = 32 << 10, TOKENS_AHEAD = 4 };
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
    float factor, scale;
} sweep;

INLINE bool rule_probes(recurrence_rule rule) { return rule_is_delta(rule) || rule == RULE_WKV7; }

/* Stores are the limit, so tokens that need no probe share a sweep where that pays. */
INLINE int tokens_per_sweep(recurrence_rule rule) {
    return (VEC_REGISTERS >= 32 && !rule_probes(rule)) || rule == RULE_SCAN ? 2 : 1;
}

/* All constants. */
typedef struct {
    recurrence_rule rule;
    int width, tokens;
} sweep_form;

INLINE void sweep_line(sweep_form form, sweep_kind kind, sweep *s, const char *from, char *to,
                       int64_t i, int chain) {
    const recurrence_rule rule = form.rule;
    vf32 line[STRIP_VECTORS];
    UNROLL
    for (int c = 0; c < form.width; c++) line[c] = vf32_load(from + c * VEC_BYTES);
    UNROLL
    for (int n = 0; n < form.tokens; n++, s++) {
        const token_terms *t = &s->terms;
        const vf32 key = vf32_splat(t->key[i]), query = vf32_splat(t->query[i]);
        const vf32 decay = vf32_splat(kind == DECAY ? t->decay[i] : s->factor);
        const vf32 probe = vf32_splat(rule_probes(rule) ? s->next_probe[i] : 0);
        const vf32 recall = vf32_splat(rule == RULE_WKV7 ? t->recall[i] : 0);
        UNROLL
        for (int c = 0; c < form.width; c++) {
            const vf32 before = line[c];
            vf32 *y = &s->y[chain + c], *probed = &s->probed[chain + c];
            if (kind != PROBE_ONLY) {
                line[c] = vf32_fma(s->update[c], key, kind == KEEP ? before : before * decay);
                if (rule == RULE_WKV7) line[c] = vf32_fma(s->recalled[c], recall, line[c]);
                if (n == form.tokens - 1) vf32_store(to + c * VEC_BYTES, line[c]);
                *y = vf32_fma(rule == RULE_WKV6 ? before : line[c], query, *y);
            }
            if (rule_probes(rule)) *probed = vf32_fma(line[c], probe, *probed);
        }
    }
}

/* With few registers, two tokens sweep two vectors of the strip at a time. */
INLINE void sweep_pairs(sweep_form form, sweep_kind kind, sweep *s, int64_t keys,
                        state_lines strip) {
    UNROLL
    for (int first = 0; first < form.width; first += 2) {
        sweep part[2];
        UNROLL
        for (int n = 0; n < 2; n++) {
            part[n].terms = s[n].terms, part[n].factor = s[n].factor;
            UNROLL
            for (int c = 0; c < 2; c++)
                part[n].update[c] = s[n].update[first + c], part[n].y[c] = (vf32){0};
        }
        char *line = strip.data + first * VEC_BYTES;
        for (int64_t i = 0; i < keys; i++, line += form.width * VEC_BYTES)
            sweep_line((sweep_form){form.rule, 2, 2}, kind, part, line, line, i, 0);
        UNROLL
        for (int n = 0; n < 2; n++) s[n].y[first] = part[n].y[0], s[n].y[first + 1] = part[n].y[1];
    }
}

INLINE void sweep_lines(sweep_form form, sweep_kind kind, sweep *s, int64_t keys, state_lines from,
                        state_lines to) {
    if (VEC_REGISTERS < 32 && form.tokens == 2) return sweep_pairs(form, kind, s, keys, to);
    const int width = form.width, lines = STRIP_VECTORS / width;
    UNROLL
    for (int n = 0; n < form.tokens; n++) {
        UNROLL
        for (int c = 0; c < STRIP_VECTORS; c++) s[n].y[c] = s[n].probed[c] = (vf32){0};
    }
    int64_t i = 0;
    for (; i + lines <= keys; i += lines) {
        UNROLL
        for (int n = 0; n < lines; n++, from.data += from.stride, to.data += to.stride)
            sweep_line(form, kind, s, from.data, to.data, i + n, n * width);
    }
    if (lines > 1 && i < keys) sweep_line(form, kind, s, from.data, to.data, i, 0);
    UNROLL
    for (int n = 0; n < form.tokens; n++) {
        UNROLL
        for (int c = width; c < STRIP_VECTORS; c++)
            s[n].y[c - width] += s[n].y[c], s[n].probed[c - width] += s[n].probed[c];
    }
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

/* What passes from token to token. The state is the strip times `factor`. */
typedef struct {
    token_terms next;
    double factor;
} carried;

/* Gives whether the factor is to be multiplied in. */
INLINE bool begin_token(sweep_form form, const recurrence *r, const passage *p, int64_t token,
                        carried *held, sweep *s) {
    const bool last = token + 1 == p->end;
    s->terms = held->next;
    if (token + TOKENS_AHEAD < p->end) fetch_terms(form.rule, r, token + TOKENS_AHEAD);
    float *room = p->room + (token + 1 - p->first) % 2 * terms_floats(r->keys);
    if (!last) held->next = terms_of(form.rule, r, token + 1, room);
    s->next_probe = held->next.probe;

    const double factor = held->factor * s->terms.fade;
    const bool settles = last || !(factor >= SMALLEST_FACTOR && factor <= 1);
    held->factor = settles ? 1 : factor;
    s->factor = settles ? (float)factor : 1;
    s->scale = (float)(r->scale * held->factor);
    const float gain = (float)(s->terms.gain / held->factor), *value = series_at(r->value, token);
    UNROLL
    for (int c = 0; c < form.width; c++) {
        const int64_t count = min64(LANES, r->rows - c * LANES);
        vf32 v = count > 0 ? floats_load_some(TYPE_f32, value + c * LANES, count) : (vf32){0};
        if (rule_is_delta(form.rule)) v -= s->probed[c] * (float)factor;
        s->update[c] = v * gain, s->recalled[c] = s->probed[c];
    }
    return settles;
}

INLINE void end_token(sweep_form form, const recurrence *r, int64_t token, const sweep *s) {
    const float bonus = form.rule == RULE_WKV6 ? bonus_weight(&s->terms, r->bonus, r->keys) : 0;
    UNROLL
    for (int c = 0; c < form.width; c++) {
        const int64_t count = min64(LANES, r->rows - c * LANES);
        const vf32 y = form.rule == RULE_WKV6 ? s->y[c] + s->update[c] * bonus : s->y[c];
        if (count > 0)
            floats_store_some(TYPE_f32, series_at(r->y, token) + c * LANES, y * s->scale, count);
    }
}

INLINE void sweep_tokens(sweep_form form, const recurrence *r, const passage *p, int64_t token,
                         carried *held, sweep *s) {
    bool settles = false;
    UNROLL
    for (int n = 0; n < form.tokens; n++)
        settles |= begin_token(form, r, p, token + n, held, s + n);
    if (form.rule != RULE_DELTA && form.rule != RULE_SCAN)
        sweep_lines(form, DECAY, s, r->keys, token == p->first ? p->from : p->strip,
                    token + form.tokens == p->end ? p->to : p->strip);
    else if (settles)
        sweep_lines(form, FADE, s, r->keys, p->strip, p->strip);
    else
        sweep_lines(form, KEEP, s, r->keys, p->strip, p->strip);
    UNROLL
    for (int n = 0; n < form.tokens; n++) end_token(form, r, token + n, s + n);
}

INLINE void run_tokens(recurrence_rule rule, int width, const recurrence *r, passage p) {
    const sweep_form single = {rule, width, 1}, full = {rule, width, tokens_per_sweep(rule)};
    carried held = {terms_of(rule, r, p.first, p.room), 1};
    sweep s[2] = {{.terms = held.next, .next_probe = held.next.probe}};
    if (rule_probes(rule)) sweep_lines(single, PROBE_ONLY, s, r->keys, p.from, p.from);
    int64_t token = p.first;
    for (; token + full.tokens <= p.end; token += full.tokens)
        sweep_tokens(full, r, &p, token, &held, s);
    if (full.tokens > 1 && token < p.end) sweep_tokens(single, r, &p, token, &held, s);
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
#define CASE(rule)                                                                                 \
    case rule:                                                                                     \
        run_width(rule, r, p);                                                                     \
        break
    switch (r->rule) {
        CASE(RULE_DELTA);
        CASE(RULE_DELTA_BY_KEY);
        CASE(RULE_SCAN);
        CASE(RULE_GATED);
        CASE(RULE_WKV6);
        CASE(RULE_WKV7);
    }
#undef CASE

    if (!by_key)
        turn_floats(to.data, to.stride, strip.data, strip.stride, r->keys, r->rows);
    else if (!direct)
        copy_lines(to, strip, r->keys, r->rows);
}
