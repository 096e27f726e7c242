#include "runtime/memory.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { LARGEST_KEPT = 128 << 20 };

typedef struct {
    size_t size;
    _Alignas(CACHE_LINE) char data[];
} buffer;

static buffer *_Atomic spare;

static buffer *allocate(size_t size) {
    /* On huge pages, blocks sized for a cache cannot collide in it. */
    const size_t alignment = size >= HUGE_PAGE / 16 ? HUGE_PAGE : CACHE_LINE;
    if (size > INT64_MAX / 2) return NULL;
    const size_t total = round_up(sizeof(buffer) + size, alignment);
    buffer *fresh = aligned_alloc(alignment, total);
    if (!fresh) return NULL;
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE) madvise(fresh, total, MADV_HUGEPAGE);
#endif
    fresh->size = total - sizeof(buffer);
    return fresh;
}

void *borrow_scratch(size_t size) {
    buffer *found = atomic_exchange(&spare, NULL);
    if (!found || found->size < size) {
        free(found);
        found = allocate(size);
    }
    return found ? found->data : NULL;
}

void return_scratch(void *scratch) {
    buffer *used = (buffer *)((char *)scratch - offsetof(buffer, data));
    free(used->size > LARGEST_KEPT ? used : atomic_exchange(&spare, used));
}
