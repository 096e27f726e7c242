/* Attention's two products for up to four queries, straight on K and V as they are stored. Scores
 * and weights have four floats for each key; spare queries repeat real ones. */
#pragma once

#include "kernels/convert.h"

enum { FEW_QUERIES = 4, LINE_KEYS = LANES / FEW_QUERIES };

/* What is fetched while a tile is read. For each 64 elements that it multiplies, a kernel fetches
 * `step` bytes from each of two streams, since a core gets more from memory that way. */
typedef struct {
    uintptr_t at, apart; /* the first stream, and how far the second is from it */
    int64_t step;
    int64_t run, gap; /* after each `run` steps, so many bytes are skipped */
} fetch_pattern;

/* Vector i of query r, zero-padded, is q[i * FEW_QUERIES + r]. The rows of `k` are dense. Scores
 * are written for up to three keys too many. */
void score_keys(const matrix_block *k, const fetch_pattern *next, const vf32 *q, int queries,
                vf32 *scores) PER_TARGET(score_keys);

/* Adds each key's value, times its weights, to `sums`, which is laid out like q above. */
void add_values(const matrix_block *v, const fetch_pattern *next, const float *weights, int queries,
                vf32 *sums) PER_TARGET(add_values);
