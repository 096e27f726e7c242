/* The two buffer types. Both are host memory, on huge pages where the system grants them. */
#include "ggml/plugin.h"

#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

size_t packed_weight(const host_tensor *tensor, sim_tensor *packed) {
    sim_tensor stored;
    if (!host_is_passive(tensor) || tensor->view_src || !describe(tensor, &stored)) return 0;
    size_t size = sim_packed_layout(&stored, packed);
    packed->data = tensor->data;
    return size;
}

bool in_packed_buffer(const host_tensor *tensor) {
    host_buffer *buffer = tensor->view_src ? tensor->view_src->buffer : tensor->buffer;
    return buffer && ggml.backend_buffer_get_type(buffer) == &packed_buffer_type;
}

/* ggml's standard layout of a whole weight, at `data`. */
static sim_tensor stored_at(const host_tensor *weight, const void *data) {
    sim_tensor stored;
    describe(weight, &stored);
    stored.data = (void *)data;
    return stored;
}

/* For access to part of a packed weight, which loaders never need. ggml gives no way to fail. */
static sim_tensor unpacked_copy(const host_tensor *weight, const sim_tensor *packed) {
    sim_tensor copy = stored_at(weight, malloc(ggml.nbytes(weight)));
    if (!copy.data) abort();
    sim_unpack(packed, &copy);
    return copy;
}

static void packed_set(host_buffer *buffer, host_tensor *tensor, const void *data, size_t offset,
                       size_t size) {
    (void)buffer;
    const host_tensor *weight = tensor->view_src ? tensor->view_src : tensor;
    sim_tensor packed;
    if (!packed_weight(weight, &packed)) {
        memcpy((char *)tensor->data + offset, data, size);
    } else if (size == ggml.nbytes(weight)) {
        sim_tensor stored = stored_at(weight, data);
        sim_pack(&stored, &packed, 1); /* -t is not known until a context is made */
    } else {
        sim_tensor copy = unpacked_copy(weight, &packed);
        memcpy((char *)copy.data + tensor->view_offset + offset, data, size);
        sim_pack(&copy, &packed, 1);
        free(copy.data);
    }
}

static void packed_get(host_buffer *buffer, const host_tensor *tensor, void *data, size_t offset,
                       size_t size) {
    (void)buffer;
    const host_tensor *weight = tensor->view_src ? tensor->view_src : tensor;
    sim_tensor packed;
    if (!packed_weight(weight, &packed)) {
        memcpy(data, (const char *)tensor->data + offset, size);
    } else {
        sim_tensor copy = unpacked_copy(weight, &packed);
        memcpy(data, (const char *)copy.data + tensor->view_offset + offset, size);
        free(copy.data);
    }
}

static void release(host_buffer *buffer) { free(ggml.backend_buffer_get_base(buffer)); }

static host_buffer *allocate(host_buffer_type *type, size_t size) {
    void *memory;
    bool huge = size >= HUGE_PAGE;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : CACHE_LINE, size)) return NULL;
#ifdef MADV_HUGEPAGE
    if (huge) madvise(memory, size, MADV_HUGEPAGE);
#endif
    const buffer_methods plain = {.free = release};
    const buffer_methods packed = {.free = release, .set = packed_set, .get = packed_get};
    return host_make_buffer(type, memory, size, type == &packed_buffer_type ? packed : plain);
}

static const char *name(host_buffer_type *type) {
    return type == &packed_buffer_type ? "SIM0_PACKED" : "SIM0";
}

static size_t alignment(host_buffer_type *type) {
    (void)type;
    return CACHE_LINE;
}

static size_t tensor_size(host_buffer_type *type, const host_tensor *tensor) {
    sim_tensor packed;
    size_t size = type == &packed_buffer_type ? packed_weight(tensor, &packed) : 0;
    return max64(size, ggml.nbytes(tensor));
}

/* To ggml, "host" also promises the standard layout. */
static bool is_host(host_buffer_type *type) { return type != &packed_buffer_type; }

host_buffer_type plain_buffer_type, packed_buffer_type;

void make_buffer_types(void) {
    plain_buffer_type = packed_buffer_type = host_make_buffer_type(
        &sim_device, (buffer_type_methods){name, allocate, alignment, tensor_size, is_host});
}
