/* llama.cpp maps the whole model file, and keeps it mapped while we copy weights out of it. Giving
 * up the pages that have been copied keeps the process from holding each weight twice. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ggml/plugin.h"

bool is_mapped_file(const void *data, size_t size) {
    enum { WORTH_ASKING = 64 << 10 };
    FILE *maps = size >= WORTH_ASKING ? fopen("/proc/self/maps", "re") : NULL;
    if (!maps) return false;
    uintptr_t start, end = 0;
    char access[5] = "";
    while (end <= (uintptr_t)data &&
           fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %4s%*[^\n]", &start, &end, access) == 3) {
    }
    fclose(maps);
    return end >= (uintptr_t)data + size && !strcmp(access, "r--s");
}

/* Pages of a shared mapping come back from the file if they are read again, so it does no harm to
 * give up the neighbours' bytes in the first one. */
void give_up_pages(const void *data, size_t size) {
    const uintptr_t page = (uintptr_t)getpagesize(), start = (uintptr_t)data / page * page;
    madvise((void *)start, ((uintptr_t)data + size - start) / page * page, MADV_DONTNEED);
}
