/* One product with block-type weights, cut into parts for threads to share. Each row of x is a
 * column of the product, and a part is some rows of a matrix times a band of columns. */
#pragma once

#include "ops/products/block_bundles.h"
#include "ops/products/expert_routes.h"

typedef struct {
    block_operands operands;
    const band *listed; /* MUL_MAT_ID's bands, or NULL */
    /* MUL_MAT's bands: the columns that meet each matrix, and how they are cut. */
    int64_t columns, width, bands;
    bool tiled;           /* some band is; its parts are then strips, and otherwise bundles */
    int64_t band_parts;   /* parts in each band */
    int64_t count, grain; /* of parts */
} block_job;

/* Whether any part may need a strip_scratch. */
bool may_be_tiled(const sim_node *node) PER_TARGET(may_be_tiled);

/* `routes` is NULL for MUL_MAT. */
block_job plan_block_job(const sim_node *node, char *activations, const expert_routes *routes,
                         int threads) PER_TARGET(plan_block_job);

typedef struct {
    const char *matrix;
    int64_t begin, end;
    bool tiled;
} band_operands;

band_operands band_at(const block_job *job, int64_t index) PER_TARGET(band_at);

/* The bundle that a part of an untiled band stands for, or -1. A tiled job has a part for each
 * strip, and a matrix has fewer bundles than strips. */
INLINE int64_t bundle_of_part(const block_job *job, int64_t part) {
    if (!job->tiled) return part;
    const int64_t bundles = bundle_count(job->operands.w->ne[1]);
    const int64_t index = part * bundles / job->band_parts;
    return index < (part + 1) * bundles / job->band_parts ? index : -1;
}

void multiply_parts(const block_job *job, int64_t begin, int64_t end, strip_scratch *scratch)
    PER_TARGET(multiply_parts);
