/* The slots of MUL_MAT_ID, sorted by the expert that they chose. */
#pragma once

#include "ops/products/product.h"

enum { PRODUCT_IDS = PRODUCT_X + 1 };
enum { SKIPPED = -1 }; /* an id whose row of the output is zero */

INLINE int64_t id_at(const sim_tensor *ids, int64_t token, int64_t slot) {
    return index_at(ids->type, (const char *)ids->data + token * ids->nb[1] + slot * ids->nb[0]);
}

/* Columns [begin, end) meet one expert. */
typedef struct {
    int64_t expert, begin, end;
} band;

typedef struct {
    column_route *routes; /* of each column */
    band *bands;
    int64_t *ends; /* of each expert's columns */
    int64_t column_count, band_count, widest;
} expert_routes;

expert_routes take_routes(const sim_node *node, scratch_layout *layout) PER_TARGET(take_routes);

/* An expert's columns are cut evenly into bands of at most `most`, in multiples of `unit`. */
void find_routes(const sim_node *node, int64_t most, int64_t unit, expert_routes *found)
    PER_TARGET(find_routes);

void clear_skipped_rows(const sim_tensor *ids, const sim_tensor *out)
    PER_TARGET(clear_skipped_rows);
