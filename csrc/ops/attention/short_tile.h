/* A staged tile of K and V in 16-bit integers, for the blocks of rows that see all of it. So a
 * masked key never has a part in the rounding. */
#pragma once

#include "kernels/short_rounding.h"
#include "ops/attention/plan.h"

typedef struct {
    short_keys keys;
    short_values values;
    short_panel panel;
} short_tile;

INLINE short_tile take_short_tile(const attention *a, scratch_layout *layout) {
    if (!a->rounds) return (short_tile){0};
    const int64_t key_width = round_up(a->k->ne[0], LANES), width = round_up(a->v->ne[0], LANES);
    const int64_t keys = a->long_tile_keys;
    short_tile tile = {0};
    tile.keys.codes = scratch_take(layout, keys * key_width * sizeof(int16_t));
    tile.keys.centres = scratch_take(layout, key_width * sizeof(float));
    tile.keys.spreads = scratch_take(layout, 2 * key_width * sizeof(float));
    tile.values.codes = scratch_take(layout, keys * width * sizeof(int16_t));
    tile.values.sizes = scratch_take(layout, 2 * keys * sizeof(float));
    tile.values.steps = scratch_take(layout, width * sizeof(float));
    tile.panel.words = scratch_take(layout, max64(key_width, keys) / 2 * PANEL_BYTES);
    return tile;
}
