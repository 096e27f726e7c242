/* Many tokens of a recurrence whose keys share one decay, as matrix products. The state changes
 * once for each chunk of tokens, and within a chunk a token meets the earlier ones through the
 * products of their keys with its own key and query. */
#pragma once

#include "kernels/recurrence.h"
#include "kernels/stage.h"

enum { CHUNK_TOKENS = 12 };

INLINE bool rule_has_chunks(recurrence_rule rule) {
    return rule == RULE_DELTA || rule == RULE_SCAN;
}

/* Some rows of a head, and their state before and after, which may be the same. */
typedef struct {
    recurrence r;
    state_lines from, to;
} head_rows;

/* For heads with so many rows in all, each head's rounded up to PANEL_ROWS. */
size_t chunk_scratch(int64_t keys, int64_t rows) PER_TARGET(chunk_scratch);

/* Tokens [first, end) of `count` heads that share their queries and keys. */
void recur_chunks(const head_rows *heads, int count, int64_t first, int64_t end, char *scratch)
    PER_TARGET(recur_chunks);
