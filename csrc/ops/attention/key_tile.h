/* Where a tile of K and V lies. */
#pragma once

#include "ops/attention/masking.h"

/* The keys [first, first + k.rows) of one KV head, and where the next ones will be read. */
typedef struct {
    matrix_block k, v;
    int64_t first;
    const char *next_k, *next_v;
    bool next_is_packed; /* its rows can be fetched as if they had no gaps */
} key_tile;

INLINE int64_t listed_part_size(const attention *a, const sim_tensor *t) {
    return a->list ? round_up(a->tile_keys * stored_row_size(t), CACHE_LINE) : 0;
}

INLINE int64_t listed_tile_size(const attention *a) {
    return listed_part_size(a, a->k) + listed_part_size(a, a->v);
}

/* For the KV head of `row`. Listed rows that are not consecutive are copied to `listed`. */
key_tile tile_of(const attention *a, attention_row row, int64_t first, int64_t count, char *listed)
    PER_TARGET(tile_of);

INLINE bool has_no_gaps(const sim_tensor *t, int64_t heads) {
    return t->nb[1] == heads * stored_row_size(t) && (heads == 1 || t->nb[2] == stored_row_size(t));
}

/* Points at the next tile, for one of the `heads` that a task reads together. Of a packed tile,
 * each head fetches one stretch, whichever heads that holds. */
INLINE void look_past(const attention *a, key_tile *tile, int64_t head, int64_t heads) {
    tile->next_is_packed = has_no_gaps(a->k, heads) && has_no_gaps(a->v, heads);
    const int64_t stretch = tile->next_is_packed ? head * (tile->k.rows - 1) : 0;
    tile->next_k = tile->k.data + tile->k.rows * a->k->nb[1] + stretch * a->k->nb[2];
    tile->next_v = tile->v.data + tile->k.rows * a->v->nb[1] + stretch * a->v->nb[2];
}
