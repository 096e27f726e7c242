/* With S the state before a chunk, left[t] the decay since then, and fade[t][s] the decay from
 * token s to token t: update[t] = gain[t] * (value[t] - left[t] * S . key[t]
 *                            - sum over s < t of fade[t][s] * (key[t] . key[s]) * update[s])
 *     y[t] = left[t] * S . query[t] + sum over s <= t of fade[t][s] * (query[t] . key[s]) *
 * update[s] Only the delta rule subtracts. S is held in panels, with a line for each key and a lane
 * for each row. Decays are only ever multiplied, so none can overflow by its inverse. */
#include "kernels/recurrence_chunks.h"

#include "kernels/columns.h"

enum { TILE = 6, TOKEN_VECTORS = (CHUNK_TOKENS + LANES - 1) / LANES };
_Static_assert(CHUNK_TOKENS % TILE == 0, "a chunk is whole tiles");
/* A smaller decay counts as 0, since its products would be subnormal, which is slow. */
#define SMALLEST_FADE 0x1p-100f

typedef vf32 token_line[TOKEN_VECTORS]; /* a lane for each token */
typedef vf32 panel_line[PANEL_VECTORS];

INLINE float lane_of(const token_line line, int token) { return ((const float *)line)[token]; }

/* What the heads share. Tokens past the last repeat it, and nothing reads their results. */
typedef struct {
    int64_t first, width;
    int count;
    token_line *keys, *queries; /* a line for each element, with spare keys up to whole tiles */
    token_line key_products[CHUNK_TOKENS], query_products[CHUNK_TOKENS];
} chunk;

/* The factors of one head, as in the formulas above, with the scale in those of y. */
typedef struct {
    token_line gains, recalls, reads; /* of the value, of S . key, and of S . query */
    token_line corrections[CHUNK_TOKENS], mixes[CHUNK_TOKENS]; /* of earlier updates */
    token_line last_fades;
    float last_left;
} chunk_factors;

INLINE int64_t padded_keys(int64_t keys) { return round_up(keys, TILE); }

size_t chunk_scratch(int64_t keys, int64_t rows) {
    return round_up(padded_keys(keys) * (2 * sizeof(token_line) + rows * sizeof(float)),
                    CACHE_LINE);
}

/* sums[c] += lines[i] * x[i * line_step + c * column_step], over `depth` lines of some vectors. */
INLINE void multiply_tile(int vectors, const vf32 *lines, int64_t depth, const float *x,
                          int line_step, int column_step, vf32 *sums) {
    NO_UNROLL
    for (const vf32 *end = lines + depth * vectors; lines < end; lines += vectors, x += line_step) {
        UNROLL
        for (int c = 0; c < TILE; c++) {
            const vf32 factor = vf32_splat(x[c * column_step]);
            UNROLL
            for (int v = 0; v < vectors; v++) {
                sums[c * vectors + v] = vf32_fma(lines[v], factor, sums[c * vectors + v]);
                VEC_OPAQUE(sums[c * vectors + v]);
            }
        }
    }
}

/* For each token, the sum of the lines times that token's elements. */
INLINE void project(int vectors, const vf32 *lines, const chunk *c, token_line *elements,
                    vf32 *to) {
    NO_UNROLL
    for (int first = 0; first < CHUNK_TOKENS; first += TILE) {
        vf32 sums[TILE * (PANEL_VECTORS + TOKEN_VECTORS)];
        UNROLL
        for (int i = 0; i < TILE * vectors; i++) sums[i] = (vf32){0};
        multiply_tile(vectors, lines, first < c->count ? c->width : 0, (float *)elements + first,
                      TOKEN_VECTORS * LANES, 1, sums);
        UNROLL
        for (int i = 0; i < TILE * vectors; i++) *to++ = sums[i];
    }
}

static NOINLINE void project_keys(const chunk *c, token_line *elements, token_line *to) {
    project(TOKEN_VECTORS, *c->keys, c, elements, *to);
}

static NOINLINE void project_state(panel_line *state, const chunk *c, token_line *elements,
                                   panel_line *to) {
    project(PANEL_VECTORS, *state, c, elements, *to);
}

static void turn_tokens(series s, const chunk *c, token_line *to) {
    for (int first = 0; first < CHUNK_TOKENS; first += LANES) {
        const float *rows[LANES];
        for (int t = 0; t < LANES; t++)
            rows[t] = series_at(s, c->first + min64(first + t, c->count - 1));
        for (int64_t i = 0; i < c->width; i += LANES) {
            const int64_t count = min64(LANES, c->width - i);
            vu32 square[LANES];
            UNROLL
            for (int t = 0; t < LANES; t++)
                square[t] = (vu32)floats_load_some(TYPE_f32, rows[t] + i, count);
            vu32_transpose(square);
            UNROLL
            for (int j = 0; j < LANES; j++)
                if (j < count) to[i + j][first / LANES] = (vf32)square[j];
        }
    }
}

static void stage_chunk(const recurrence *r, chunk *c) {
    turn_tokens(r->key, c, c->keys);
    turn_tokens(r->query, c, c->queries);
    project_keys(c, c->queries, c->query_products);
    if (r->rule == RULE_DELTA) project_keys(c, c->keys, c->key_products);
}

INLINE vf32 gather_tokens(series s, const chunk *c, int first) {
    vf32 v = {0};
    UNROLL
    for (int t = 0; t < LANES; t++)
        if (first + t < CHUNK_TOKENS)
            v[t] = *series_at(s, c->first + min64(first + t, c->count - 1));
    return v;
}

INLINE vf32 faded(vf32 earlier, float decay) {
    const vf32 fade = earlier * decay;
    return vf32_if_less(fade, vf32_splat(SMALLEST_FADE), (vf32){0}, fade);
}

static void find_factors(const recurrence *r, const chunk *c, chunk_factors *f) {
    const bool is_delta = r->rule == RULE_DELTA;
    token_line decays, fades = {0}, lefts = {0};
    UNROLL
    for (int v = 0; v < TOKEN_VECTORS; v++) {
        const vf32 gain = gather_tokens(r->gain, c, v * LANES);
        f->gains[v] = is_delta ? gain : vf32_softplus(gain);
        decays[v] =
            vf32_exp(is_delta ? gather_tokens(r->gate, c, v * LANES) : f->gains[v] * r->rate);
    }
    vf32 left = vf32_splat(1);
    for (int t = 0; t < CHUNK_TOKENS; t++) {
        const float decay = t < c->count ? lane_of(decays, t) : 1;
        left = faded(left, decay);
        UNROLL
        for (int v = 0; v < TOKEN_VECTORS; v++) {
            const vi32 is_own = vi32_iota() == t - v * LANES;
            fades[v] = vf32_select(is_own, vf32_splat(1), faded(fades[v], decay));
            lefts[v] = vf32_select(is_own, left, lefts[v]);
            f->mixes[t][v] = fades[v] * c->query_products[t][v] * r->scale;
            if (is_delta)
                f->corrections[t][v] = fades[v] * c->key_products[t][v] * -lane_of(f->gains, t);
        }
    }
    f->last_left = left[0];
    UNROLL
    for (int v = 0; v < TOKEN_VECTORS; v++) {
        f->last_fades[v] = fades[v];
        f->recalls[v] = -f->gains[v] * lefts[v], f->reads[v] = lefts[v] * r->scale;
    }
}

/* Vector `v` of a panel. Turns S . key into the updates as the new state takes them, and S . query
 * into y. `updates` comes with the values. */
INLINE void solve_vector(bool is_delta, const chunk_factors *f, int v, panel_line *probed,
                         panel_line *updates, panel_line *y) {
    vf32 u[CHUNK_TOKENS];
    UNROLL
    for (int t = 0; t < CHUNK_TOKENS; t++) {
        u[t] = updates[t][v] * lane_of(f->gains, t);
        if (is_delta) u[t] = vf32_fma(probed[t][v], vf32_splat(lane_of(f->recalls, t)), u[t]);
        vf32 sum = y[t][v] * lane_of(f->reads, t);
        UNROLL
        for (int s = 0; s < CHUNK_TOKENS; s++) {
            if (is_delta && s < t)
                u[t] = vf32_fma(u[s], vf32_splat(lane_of(f->corrections[t], s)), u[t]);
            if (s <= t) sum = vf32_fma(u[s], vf32_splat(lane_of(f->mixes[t], s)), sum);
        }
        y[t][v] = sum;
        updates[t][v] = u[t] * lane_of(f->last_fades, t);
    }
}

static NOINLINE void solve(bool is_delta, const chunk_factors *f, panel_line *probed,
                           panel_line *updates, panel_line *y) {
    NO_UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++)
        is_delta ? solve_vector(true, f, v, probed, updates, y)
                 : solve_vector(false, f, v, probed, updates, y);
}

/* A token's rows are too far from the last one's for the hardware to see them coming. */
INLINE void fetch_panel(series s, int64_t token, int64_t row) {
    UNROLL
    for (int i = 0; i < PANEL_BYTES; i += CACHE_LINE)
        fetch_line((const void *)((uintptr_t)s.data + token * s.step + row * sizeof(float) + i));
}

/* Meanwhile it fetches the same rows of the next chunk. */
static NOINLINE void update_state(const recurrence *r, int64_t row, panel_line *state,
                                  const chunk *c, float left, panel_line *updates) {
    int64_t ahead = c->first + CHUNK_TOKENS;
    for (int64_t key = 0; key < c->width; key += TILE) {
        if (key < CHUNK_TOKENS * TILE) {
            fetch_panel(r->value, ahead, row), fetch_panel(r->y, ahead, row);
            fetch_panel(r->key, ahead, row), fetch_panel(r->query, ahead++, row);
        }
        vf32 sums[TILE * PANEL_VECTORS], *lines = state[key];
        UNROLL
        for (int i = 0; i < COUNT_OF(sums); i++) sums[i] = lines[i] * left;
        multiply_tile(PANEL_VECTORS, *updates, c->count, (float *)c->keys[key], 1,
                      TOKEN_VECTORS * LANES, sums);
        UNROLL
        for (int i = 0; i < COUNT_OF(sums); i++) lines[i] = sums[i];
    }
}

/* Moves the chunk's tokens between a panel and the rows of a series from `row` on. */
INLINE void move_panel(bool inward, panel_line *panel, series s, const chunk *c, int64_t row,
                       int64_t rows) {
    char *at = (char *)(series_at(s, c->first) + row);
    if (inward && (rows < PANEL_ROWS || c->count < CHUNK_TOKENS))
        memset(panel, 0, CHUNK_TOKENS * PANEL_BYTES);
    for (int t = 0, count = c->count; t < count; t++, at += s.step) {
        char *to = inward ? (char *)panel[t] : at;
        const char *from = inward ? at : (char *)panel[t];
        if (rows < PANEL_ROWS) {
            memcpy(to, from, rows * sizeof(float));
            continue;
        }
        UNROLL
        for (int i = 0; i < PANEL_BYTES; i += VEC_BYTES) {
            vf32 part = vf32_load(from + i);
            VEC_OPAQUE(part); /* or gcc copies it in halves */
            vf32_store(to + i, part);
        }
    }
}

/* Gives the end of the head's panels. */
static panel_line *advance_head(const recurrence *r, const chunk *c, panel_line *state) {
    const bool is_delta = r->rule == RULE_DELTA;
    chunk_factors f;
    find_factors(r, c, &f);
    for (int64_t row = 0; row < r->rows; row += PANEL_ROWS, state += padded_keys(c->width)) {
        panel_line probed[CHUNK_TOKENS], updates[CHUNK_TOKENS], y[CHUNK_TOKENS];
        move_panel(true, updates, r->value, c, row, r->rows - row);
        if (is_delta) project_state(state, c, c->keys, probed);
        project_state(state, c, c->queries, y);
        solve(is_delta, &f, probed, updates, y);
        move_panel(false, y, r->y, c, row, r->rows - row);
        update_state(r, row, state, c, f.last_left, updates);
    }
    return state;
}

static void turn_states(const head_rows *heads, int count, panel_line *state, bool inward) {
    for (const head_rows *h = heads; h < heads + count; h++) {
        const int64_t keys = h->r.keys;
        for (int64_t row = 0; row < h->r.rows; row += PANEL_ROWS, state += padded_keys(keys)) {
            const int64_t rows = min64(PANEL_ROWS, h->r.rows - row);
            if (inward) {
                const int64_t filled = rows < PANEL_ROWS ? 0 : keys;
                memset(state + filled, 0, (padded_keys(keys) - filled) * PANEL_BYTES);
                turn_floats((char *)state, PANEL_BYTES, h->from.data + row * h->from.stride,
                            h->from.stride, rows, keys);
            } else {
                turn_floats(h->to.data + row * h->to.stride, h->to.stride, (char *)state,
                            PANEL_BYTES, keys, rows);
            }
        }
    }
}

void recur_chunks(const head_rows *heads, int count, int64_t first, int64_t end, char *scratch) {
    const int64_t keys = heads->r.keys, lines = padded_keys(keys);
    chunk c = {
        .width = keys, .keys = (token_line *)scratch, .queries = (token_line *)scratch + lines};
    panel_line *const states = (panel_line *)(c.queries + lines);
    memset(c.keys + keys, 0, (lines - keys) * sizeof(token_line));
    turn_states(heads, count, states, true);
    for (c.first = first; c.first < end; c.first += CHUNK_TOKENS) {
        c.count = (int)min64(CHUNK_TOKENS, end - c.first);
        stage_chunk(&heads->r, &c);
        panel_line *state = states;
        for (int i = 0; i < count; i++) state = advance_head(&heads[i].r, &c, state);
    }
    turn_states(heads, count, states, false);
}
