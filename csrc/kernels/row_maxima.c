#include "kernels/row_maxima.h"

#include "kernels/move.h"
#include "kernels/rows.h"

enum { TOGETHER = 8, VECTORS = 4, BYTES_AHEAD = 4096, STORES_AHEAD = 256 };

/* Up to TOGETHER rows, whose maxima stay in registers. */
typedef struct {
    const char *data[TOGETHER], *ahead[TOGETHER];
    const int32_t *numbers;
    int count;
    running_maxima running;
    final_maxima final; /* with null values, unless these rows are the last */
} row_group;

INLINE void store_winners(int type, char *to, vi32 winners, int64_t width) {
    if (type == TYPE_i32) return floats_store_some(TYPE_f32, to, (vf32)winners, width);
    vu32 wide[2];
    join_halves((vu32)winners, (vu32){0}, wide);
    floats_store_some(TYPE_f32, to, (vf32)wide[0], min64(2 * width, LANES));
    if (2 * width > LANES)
        floats_store_some(TYPE_f32, to + VEC_BYTES, (vf32)wide[1], 2 * width - LANES);
}

/* `vectors` whole vectors, or one of `width` lanes. */
INLINE void challenge_vectors(int type, int vectors, const row_group *g, int64_t column,
                              int64_t width) {
    const int step = LANES * type_bytes(type);
    const int64_t offset = column * type_bytes(type);
    float *values = g->running.values + column;
    int32_t *winners = g->running.winners + column;
    vf32 best[VECTORS];
    vi32 winner[VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++) {
        if (g->running.started) {
            best[v] = vf32_load(values + v * LANES);
            winner[v] = (vi32)vu8_load(winners + v * LANES);
        } else {
            if (v * step % CACHE_LINE == 0) fetch_line(g->ahead[0] + offset + v * step);
            best[v] = floats_load_some(type, g->data[0] + offset + v * step, width);
            winner[v] = vi32_load_splat(g->numbers);
        }
    }
    NO_UNROLL
    for (int i = !g->running.started; i < g->count; i++) {
        const vi32 number = vi32_load_splat(g->numbers + i);
        UNROLL
        for (int v = 0; v < vectors; v++) {
            if (v * step % CACHE_LINE == 0) fetch_line(g->ahead[i] + offset + v * step);
            vf32 value = floats_load_some(type, g->data[i] + offset + v * step, width);
            VEC_OPAQUE(value); /* or it is loaded twice */
            const vi32 stays = (value <= best[v]) | (best[v] != best[v]);
            best[v] = vf32_select(stays, best[v], value);
            winner[v] = vi32_select(stays, winner[v], number);
        }
    }
    const final_maxima to = g->final;
    const int winner_size = to.winner_type == TYPE_i32 ? 4 : 8;
    UNROLL
    for (int v = 0; v < vectors; v++) {
        if (to.values) {
            /* A store to a line that is not at hand holds up those behind it. */
            if (v * step % CACHE_LINE == 0)
                __builtin_prefetch(
                    to.values + offset + (v * LANES + STORES_AHEAD) * type_bytes(type), 1);
            __builtin_prefetch(to.winners + (column + v * LANES + STORES_AHEAD) * winner_size, 1);
            floats_store_some(type, to.values + offset + v * step, best[v], width);
            store_winners(to.winner_type, to.winners + (column + v * LANES) * winner_size,
                          winner[v], width);
        } else {
            vf32_store(values + v * LANES, best[v]);
            vu8_store(winners + v * LANES, (vu8)winner[v]);
        }
    }
}

INLINE void challenge_as(int type, listed_rows rows, const running_maxima *running,
                         const final_maxima *final) {
    const int64_t size = rows.columns * type_bytes(type);
    const int64_t least = rows.continues ? 0 : min64(ROWS_AHEAD, BYTES_AHEAD / size);
    const int64_t lead = max64(min64(rows.count, TOGETHER), least);
    const int32_t *const first = rows.list;
    row_group g;
    g.running = *running;
    for (; rows.count > 0; rows.count -= TOGETHER, rows.list += TOGETHER) {
        g.numbers = rows.list;
        g.count = (int)min64(TOGETHER, rows.count);
        g.final = final && rows.count <= TOGETHER ? *final : (final_maxima){0};
        NO_UNROLL
        for (int i = 0; i < g.count; i++) {
            g.data[i] = rows.data + rows.list[i] * rows.stride;
            const int64_t past = i + lead - rows.count;
            g.ahead[i] = rows.continues && past >= 0
                             ? rows.data + first[past] * rows.stride + size
                             : rows.data + rows.list[i + lead] * rows.stride;
            /* A row that starts inside a cache line reaches into one more. */
            fetch_line(g.ahead[i] + size - 1);
        }
        int64_t column = 0;
        for (; column + VECTORS * LANES <= rows.columns; column += VECTORS * LANES)
            challenge_vectors(type, VECTORS, &g, column, LANES);
        for (; column + LANES <= rows.columns; column += LANES)
            challenge_vectors(type, 1, &g, column, LANES);
        if (column < rows.columns) challenge_vectors(type, 1, &g, column, rows.columns % LANES);
        g.running.started = true;
    }
}

void challenge_rows(const listed_rows *rows, const running_maxima *running,
                    const final_maxima *final) {
    WITH_FLOAT_TYPE(rows->type, challenge_as, *rows, running, final);
}
