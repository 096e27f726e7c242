/* Makes buffer types, buffers and backends in the host's layout. Absent methods are NULL. */
#pragma once

#include "ggml/host/host.h"

/* Room for the largest layout of each. A device may put state of its own after it. */
enum { HOST_SLOTS = 32 };
struct host_buffer_type {
    void *slots[HOST_SLOTS];
};
struct host_backend {
    void *slots[HOST_SLOTS];
};

/* The positions that no release has moved; `host` has the others. */
enum { BUFFER_TYPE_NAME, BUFFER_TYPE_ALLOCATE };
enum { BUFFER_FREE, BUFFER_BASE, BUFFER_INIT_TENSOR, BUFFER_FILL, BUFFER_SET, BUFFER_GET };
enum { BACKEND_GUID, BACKEND_NAME, BACKEND_FREE };

typedef struct {
    const char *(*name)(host_buffer_type *);
    host_buffer *(*allocate)(host_buffer_type *, size_t size);
    size_t (*alignment)(host_buffer_type *);
    size_t (*tensor_size)(host_buffer_type *, const host_tensor *);
    bool (*is_host)(host_buffer_type *);
} buffer_type_methods;

/* An absent method does as a CPU buffer's would. A buffer with a `get` has a layout of its own, and
 * needs them all. */
typedef struct {
    void (*free)(host_buffer *);
    void (*fill)(host_buffer *, host_tensor *, uint8_t value, size_t offset, size_t size);
    void (*set)(host_buffer *, host_tensor *, const void *data, size_t offset, size_t size);
    void (*get)(host_buffer *, const host_tensor *, void *data, size_t offset, size_t size);
} buffer_methods;

typedef struct {
    const char *(*name)(host_backend *);
    void (*free)(host_backend *);
    int32_t (*compute)(host_backend *, host_graph *);
} backend_methods;

host_buffer_type host_make_buffer_type(host_device *device, buffer_type_methods methods);
/* A buffer over `memory`, which is aligned to 64 bytes. */
host_buffer *host_make_buffer(host_buffer_type *type, void *memory, size_t size,
                              buffer_methods methods);
host_backend host_make_backend(host_device *device, const uint8_t guid[16],
                               backend_methods methods);
