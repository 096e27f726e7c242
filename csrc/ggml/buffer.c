/* The two buffer types. Both are host memory, on huge pages where the system grants them. */
#include "plugin.h"

#include <sys/mman.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

size_t packed_layout(const struct ggml_tensor *tensor, sim_tensor *packed) {
    sim_tensor stored;
    if (tensor->op != GGML_OP_NONE || tensor->view_src || !describe(tensor, &stored)) return 0;
    size_t size = sim_packed_layout(&stored, packed);
    packed->data = tensor->data;
    return size;
}

bool in_packed_buffer(const struct ggml_tensor *tensor) {
    ggml_backend_buffer_t buffer = tensor->view_src ? tensor->view_src->buffer : tensor->buffer;
    return buffer && buffer->buft == &packed_buffer_type;
}

/* ggml's standard layout of a whole weight, at `data`. */
static sim_tensor stored_at(const struct ggml_tensor *weight, const void *data) {
    sim_tensor stored;
    describe(weight, &stored);
    stored.data = (void *)data;
    return stored;
}

/* For access to part of a packed weight, which loaders never need. ggml gives no way to fail. */
static sim_tensor unpacked_copy(const struct ggml_tensor *weight, const sim_tensor *packed) {
    sim_tensor copy = stored_at(weight, malloc(ggml_nbytes(weight)));
    GGML_ASSERT(copy.data && "out of memory");
    sim_unpack(packed, &copy);
    return copy;
}

static void packed_set(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, const void *data,
                       size_t offset, size_t size) {
    (void)buffer;
    const struct ggml_tensor *weight = tensor->view_src ? tensor->view_src : tensor;
    sim_tensor packed;
    if (!packed_layout(weight, &packed)) {
        memcpy((char *)tensor->data + offset, data, size);
    } else if (size == ggml_nbytes(weight)) {
        sim_tensor stored = stored_at(weight, data);
        sim_pack(&stored, &packed, 1); /* -t is not known until a context is made */
    } else {
        sim_tensor copy = unpacked_copy(weight, &packed);
        memcpy((char *)copy.data + tensor->view_offs + offset, data, size);
        sim_pack(&copy, &packed, 1);
        free(copy.data);
    }
}

static void packed_get(ggml_backend_buffer_t buffer, const struct ggml_tensor *tensor, void *data,
                       size_t offset, size_t size) {
    (void)buffer;
    const struct ggml_tensor *weight = tensor->view_src ? tensor->view_src : tensor;
    sim_tensor packed;
    if (!packed_layout(weight, &packed)) {
        memcpy(data, (const char *)tensor->data + offset, size);
    } else {
        sim_tensor copy = unpacked_copy(weight, &packed);
        memcpy(data, (const char *)copy.data + tensor->view_offs + offset, size);
        free(copy.data);
    }
}

static void release(ggml_backend_buffer_t buffer) { free(buffer->context); }

static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size) {
    void *memory;
    bool huge = size >= HUGE_PAGE;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : CACHE_LINE, size)) return NULL;
#ifdef MADV_HUGEPAGE
    if (huge) madvise(memory, size, MADV_HUGEPAGE);
#endif
    ggml_backend_buffer_t buffer = ggml_backend_cpu_buffer_from_ptr(memory, size);
    buffer->buft = type;
    if (type == &packed_buffer_type)
        buffer->iface = (struct ggml_backend_buffer_i){.get_base = buffer->iface.get_base,
                                                       .clear = buffer->iface.clear,
                                                       .set_tensor = packed_set,
                                                       .get_tensor = packed_get};
    buffer->iface.free_buffer = release;
    return buffer;
}

static const char *name(ggml_backend_buffer_type_t type) {
    return type == &packed_buffer_type ? "SIM0_PACKED" : "SIM0";
}

static size_t alignment(ggml_backend_buffer_type_t type) {
    (void)type;
    return CACHE_LINE;
}

static size_t tensor_size(ggml_backend_buffer_type_t type, const struct ggml_tensor *tensor) {
    sim_tensor packed;
    size_t size = type == &packed_buffer_type ? packed_layout(tensor, &packed) : 0;
    return MAX(size, ggml_nbytes(tensor));
}

/* To ggml, "host" also promises the standard layout. */
static bool is_host(ggml_backend_buffer_type_t type) { return type != &packed_buffer_type; }

#define BUFFER_TYPE                                                                                \
    {                                                                                              \
        .iface = {.get_name = name,                                                                \
                  .alloc_buffer = allocate,                                                        \
                  .get_alignment = alignment,                                                      \
                  .get_alloc_size = tensor_size,                                                   \
                  .is_host = is_host},                                                             \
        .device = &plugin_device                                                                   \
    }

struct ggml_backend_buffer_type plain_buffer_type = BUFFER_TYPE, packed_buffer_type = BUFFER_TYPE;
