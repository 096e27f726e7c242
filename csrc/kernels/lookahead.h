/* Fetches the data that comes next, a little at each pause in the arithmetic. */
#pragma once

#include "base.h"

typedef struct {
    uintptr_t start;
    int64_t run, stride, offset;
    int64_t lines, rate; /* cache lines left, and how many go with each pause */
} lookahead;

/* For `runs` runs of `run` bytes, `stride` apart. */
INLINE lookahead look_at(const char *start, int64_t run, int64_t stride, int64_t runs,
                         int64_t pauses) {
    if (run == stride) run *= runs, runs = 1;
    run += stride % CACHE_LINE ? CACHE_LINE - 1 : (uintptr_t)start % CACHE_LINE;
    const int64_t lines = runs * ceil_div(run, CACHE_LINE);
    return (lookahead){(uintptr_t)start, run, stride, 0, lines, ceil_div(lines, pauses)};
}

INLINE void fetch_ahead(lookahead *next) {
    for (int64_t i = min64(next->rate, next->lines); i > 0; i--, next->lines--) {
        __builtin_prefetch((const void *)(next->start + next->offset), 0, 2);
        next->offset += CACHE_LINE;
        if (next->offset >= next->run) next->offset = 0, next->start += next->stride;
    }
}
