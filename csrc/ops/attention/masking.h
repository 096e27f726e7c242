/* Which keys each row sees, and what is added to its logits. */
#pragma once

#include "ops/attention/plan.h"

typedef struct {
    int64_t batch, head, query;
} attention_row;

typedef struct {
    key_span span; /* with the causal limit applied */
    const char *mask;
    float slope;
    int64_t batch;
} row_masking;

INLINE int64_t span_count(const attention *a) {
    return a->mask ? min64(a->mask->ne[1], a->q->ne[1]) * tensor_count(a->mask, 2) : 0;
}

/* Fills a->spans and a->list_spans, once for all the heads. */
void find_spans(const attention *a) PER_TARGET(find_spans);

row_masking masking_of(const attention *a, attention_row row) PER_TARGET(masking_of);

/* The terms for `count` keys from `first`, padded to whole vectors. Gives whether any key is seen.
 */
bool mask_terms(const attention *a, const row_masking *row, int64_t first, int64_t count,
                float *terms) PER_TARGET(mask_terms);
