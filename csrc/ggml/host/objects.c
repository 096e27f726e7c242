#include "ggml/host/objects.h"

host_buffer_type host_make_buffer_type(host_device *device, buffer_type_methods methods) {
    host_buffer_type type = {
        {[BUFFER_TYPE_NAME] = methods.name, [BUFFER_TYPE_ALLOCATE] = methods.allocate}};
    type.slots[host.buffer_type.alignment] = methods.alignment;
    type.slots[host.buffer_type.tensor_size] = methods.tensor_size;
    type.slots[host.buffer_type.is_host] = methods.is_host;
    type.slots[host.buffer_type.device] = device;
    return type;
}

/* ggml's constructor takes the table by value, whose size varies. So one of its CPU buffers is
 * made, and then altered. */
host_buffer *host_make_buffer(host_buffer_type *type, void *memory, size_t size,
                              buffer_methods methods) {
    host_buffer *buffer = ggml.backend_cpu_buffer_from_ptr(memory, size);
    void **slots = (void **)buffer;
    if (methods.get) {
        for (int slot = 0; slot < host.buffer.type; slot++)
            if (slot != BUFFER_BASE && slot != host.buffer.clear) slots[slot] = NULL;
        slots[BUFFER_FILL] = methods.fill;
        slots[BUFFER_GET] = methods.get;
    }
    if (methods.set) slots[BUFFER_SET] = methods.set;
    slots[BUFFER_FREE] = methods.free;
    slots[host.buffer.type] = type;
    return buffer;
}

host_backend host_make_backend(host_device *device, const uint8_t guid[16],
                               backend_methods methods) {
    host_backend backend = {{[BACKEND_GUID] = (void *)guid,
                             [BACKEND_NAME] = methods.name,
                             [BACKEND_FREE] = methods.free}};
    backend.slots[host.backend.compute] = methods.compute;
    backend.slots[host.backend.device] = device;
    return backend;
}
