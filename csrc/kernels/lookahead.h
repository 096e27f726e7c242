/* Fetches the data that comes next, a little at a time between the arithmetic. */
#pragma once

#include "base.h"

enum { FETCH_LINES = 4, FETCH_BYTES = FETCH_LINES * CACHE_LINE };

typedef struct {
    uintptr_t start;
    int64_t offset, run, stride;
    int64_t left, share; /* fetches to go, and how many each turn should make */
} lookahead;

/* For `runs` runs of `run` bytes, `stride` apart, over so many turns. */
INLINE lookahead look_at(const char *start, int64_t run, int64_t stride, int64_t runs,
                         int64_t turns) {
    if (run == stride) run *= runs, runs = 1;
    run += stride % CACHE_LINE ? CACHE_LINE - 1 : (uintptr_t)start % CACHE_LINE;
    const int64_t fetches = runs * ceil_div(run, FETCH_BYTES);
    return (lookahead){(uintptr_t)start, 0, run, stride, fetches, ceil_div(fetches, turns)};
}

/* How many fetches to make in this turn, which has room for `most`. */
INLINE int64_t take_turn(lookahead *next, int64_t most) {
    const int64_t count = min64(min64(next->share, next->left), most);
    next->left -= count;
    return count;
}

INLINE void fetch_ahead(lookahead *next) {
    UNROLL
    for (int i = 0; i < FETCH_BYTES; i += CACHE_LINE)
        if (!i || next->offset + i < next->run)
            fetch_line((const void *)(next->start + next->offset + i));
    next->offset += FETCH_BYTES;
    if (next->offset >= next->run) next->offset = 0, next->start += next->stride;
}
