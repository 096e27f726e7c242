/* A staged tile of K and V in 16-bit integers, for the blocks of rows that see all of it. So a
 * masked key never has a part in the rounding. */
#pragma once

#include "kernels/short_rounding.h"
#include "ops/attention/plan.h"

typedef struct {
    short_keys keys;
    short_rows values;
    vu32 *panel_words;
    bool values_are_fine;
} short_tile;

INLINE short_tile take_short_tile(const attention *a, scratch_layout *layout) {
    if (!a->rounds) return (short_tile){0};
    const int64_t key_width = round_up(a->k->ne[0], LANES), width = round_up(a->v->ne[0], LANES);
    const int64_t longer = max64(key_width, MAX_TILE_KEYS + 2);
    short_tile tile = {0};
    tile.keys.codes.data = scratch_take(layout, MAX_TILE_KEYS * key_width * sizeof(int16_t));
    tile.keys.codes.scales = scratch_take(layout, longer * sizeof(float));
    tile.keys.centres = scratch_take(layout, key_width * sizeof(float));
    tile.keys.spreads = scratch_take(layout, key_width * sizeof(float));
    tile.values.data = scratch_take(layout, MAX_TILE_KEYS * width * sizeof(int16_t));
    tile.values.scales = scratch_take(layout, width * sizeof(float));
    tile.panel_words = scratch_take(layout, longer / 2 * PANEL_BYTES);
    return tile;
}

INLINE void round_tile(const matrix_block *k, const matrix_block *v, short_tile *tile) {
    round_keys(k, &tile->keys);
    tile->values_are_fine = round_values(v, &tile->values);
}

/* These two give false, having written no result, where f32 must do the work. */
INLINE bool score_in_shorts(const short_tile *tile, const vf32 *q, int vectors, vf32 *logits,
                            lookahead *next) {
    short_panel panel = {.words = tile->panel_words, .vectors = vectors};
    if (!round_queries(q, &tile->keys, &panel)) return false;
    short_product(&panel, &tile->keys.codes, logits, false, next);
    return true;
}

INLINE bool add_in_shorts(const short_tile *tile, const vf32 *weights, int vectors, vf32 *sums,
                          lookahead *next) {
    if (!tile->values_are_fine) return false;
    short_panel panel = {.words = tile->panel_words, .vectors = vectors};
    round_weights(weights, tile->keys.codes.rows, &panel);
    short_product(&panel, &tile->values, sums, true, next);
    return true;
}
