/* The buffer types. All are the CPU's memory, on huge pages where the system grants them. */
#include <sys/mman.h>

#include "ggml/plugin.h"
#include "runtime/memory.h"

host_buffer_type plain_buffer_type, packed_buffer_type, shared_buffer_type;

void plain_set(host_buffer *buffer, host_tensor *tensor, const void *data, size_t offset,
               size_t size) {
    const bool mapped =
        ggml.backend_buffer_get_usage(buffer) == HOST_WEIGHTS && is_mapped_file(data, size);
    const size_t step = mapped ? HUGE_PAGE : size;
    for (size_t done = 0; done < size; done += step) {
        const size_t part = (size_t)min64(step, size - done);
        memcpy((char *)tensor->data + offset + done, (const char *)data + done, part);
        if (mapped) give_up_pages((const char *)data + done, part);
    }
}

static void release(host_buffer *buffer) { free(ggml.backend_buffer_get_base(buffer)); }

static host_buffer *allocate(host_buffer_type *type, size_t size) {
    end_adding_up();
    void *memory;
    const bool huge = size >= HUGE_PAGE;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : CACHE_LINE, size)) return NULL;
#ifdef MADV_HUGEPAGE
    if (huge) madvise(memory, size, MADV_HUGEPAGE);
#endif
    const buffer_methods plain = {.free = release, .set = plain_set};
    const buffer_methods packed = {release, packed_fill, packed_set, packed_get};
    return host_make_buffer(type, memory, size, type == &packed_buffer_type ? packed : plain);
}

/* llama.cpp fills its buffers in the order of their names, and with mmap off it holds a copy of the
 * largest weight while it fills a packed one. That copy is gone before the embeddings arrive. */
static const char *name(host_buffer_type *type) {
    return type == &packed_buffer_type   ? "SIM0_PACKED"
           : type == &shared_buffer_type ? "SIM0_SHARED"
                                         : "SIM0";
}

static size_t alignment(host_buffer_type *type) {
    (void)type;
    return CACHE_LINE;
}

static size_t tensor_size(host_buffer_type *type, const host_tensor *tensor) {
    sim_tensor packed;
    const size_t size = type == &packed_buffer_type ? packed_size(tensor, &packed) : 0;
    return budgeted_size(tensor, max64(size, ggml.nbytes(tensor)));
}

/* To ggml, "host" also promises the standard layout. */
static bool is_host(host_buffer_type *type) {
    return type != &packed_buffer_type && !is_adding_up();
}

void make_buffer_types(void) {
    plain_buffer_type = packed_buffer_type = shared_buffer_type = host_make_buffer_type(
        &sim_device, (buffer_type_methods){name, allocate, alignment, tensor_size, is_host});
}
