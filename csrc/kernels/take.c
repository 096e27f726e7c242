#include "kernels/take.h"

#include <stdlib.h>

#include "kernels/move.h"
#include "types.h"

enum { FETCHED_BYTES = 2048, MOST_RUNS_AHEAD = 16, BURST = 8 };
/* Short runs from so few bytes are likely in the cache, and cost less than fetching them. */
enum { SHORT_RUN = 256, SMALL_SOURCE = 256 << 10 };

INLINE const char *source_of(const take_block *b, int index_type, int64_t i) {
    const int64_t index = index_at(index_type, b->index.data + i * b->index.along);
    return b->from.data + i * b->from.along + (index + (index >> 63 & b->length)) * b->stride;
}

INLINE void next_line(take_block *b) {
    b->from.data += b->from.across, b->index.data += b->index.across, b->to.data += b->to.across;
}

/* Adjacent elements at adjacent indices. Where the line is sure to be read nearly whole, the next
 * one is fetched meanwhile, since its reads will come in no order. */
INLINE void take_elements(int64_t size, int index_type, take_block b) {
    b.from.along = 0, b.stride = b.to.along = size, b.index.along = type_bytes(index_type);
    const int64_t pace = b.length * size * BURST / b.count;
    const bool fetches = pace <= 2 * CACHE_LINE && b.from.across;
    for (; b.lines--; next_line(&b)) {
        uintptr_t ahead = (uintptr_t)b.from.data + b.from.across;
        int64_t i = 0;
        for (; i + BURST <= b.count; i += BURST, ahead += pace) {
            if (fetches) {
                __builtin_prefetch((const void *)ahead);
                __builtin_prefetch((const void *)(ahead + pace / 2));
            }
            UNROLL
            for (int j = 0; j < BURST; j++)
                move_element(size, b.to.data + (i + j) * size, source_of(&b, index_type, i + j));
        }
        for (; i < b.count; i++)
            move_element(size, b.to.data + i * size, source_of(&b, index_type, i));
    }
}

INLINE void take_runs(int64_t size, int index_type, take_block b) {
    const int64_t fetched = min64(size, FETCHED_BYTES),
                  lead = min64(MOST_RUNS_AHEAD, 2 * FETCHED_BYTES / fetched);
    const bool fetches = size > SHORT_RUN || b.length * llabs(b.stride) > SMALL_SOURCE;
    for (; b.lines--; next_line(&b)) {
        for (int64_t i = 0; i < b.count; i++) {
            if (!__builtin_constant_p(size) && fetches && i + lead < b.count) {
                const char *ahead = source_of(&b, index_type, i + lead);
                for (int64_t byte = 0; byte < fetched; byte += CACHE_LINE) fetch_line(ahead + byte);
                fetch_line(ahead + fetched - 1);
            }
            char *to = b.to.data + i * b.to.along;
            if (!__builtin_constant_p(size) && b.streams)
                stream_bytes(to, source_of(&b, index_type, i), size);
            else
                move_element(size, to, source_of(&b, index_type, i));
        }
    }
    if (b.streams) vec_stream_fence();
}

/* Each line has one index. */
INLINE void take_spaced(int64_t size, int index_type, take_block b) {
    for (; b.lines--; next_line(&b))
        move_spaced(size, b.to.data, b.to.along, source_of(&b, index_type, 0), b.from.along,
                    b.count);
}

INLINE void take_as(int64_t size, int index_type, const take_block *b) {
    const bool adjacent = !b->from.along && b->stride == size && b->to.along == size &&
                          b->index.along == type_bytes(index_type);
    if (__builtin_constant_p(size) && adjacent)
        take_elements(size, index_type, *b);
    else if (__builtin_constant_p(size) && !b->index.along)
        take_spaced(size, index_type, *b);
    else
        take_runs(size, index_type, *b);
}

void take(const take_block *b) {
    if (b->index_type == TYPE_i32)
        WITH_SIZE(b->size, take_as, TYPE_i32, b);
    else
        WITH_SIZE(b->size, take_as, TYPE_i64, b);
}
