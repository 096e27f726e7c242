/* A ggml of the future. It is linked to a real one, and replaces some of its functions with ones
 * that see another layout. The plugin takes the library that calls it for its host. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

void *ggml_backend_dev_by_name(const char *);
void ggml_backend_register(void *);

typedef long (*method)(void *, void *);
#define REAL(name) ((method)dlsym(RTLD_NEXT, #name))

#if defined(LARGER_TENSOR)
size_t ggml_tensor_overhead(void) { return 384; }
#elif defined(MOVED_COMPUTE)
int ggml_backend_graph_compute_async(method *backend, void *graph) {
    return backend[14](backend, graph);
}
#elif defined(LONGER_BUFFER_TABLE)
void *ggml_backend_buffer_get_type(void **buffer) { return buffer[15]; }
#elif defined(SWAPPED_TYPE_METHODS)
size_t ggml_backend_buft_get_alignment(method *type) { return type[4](type, NULL); }
#elif defined(INSERTED_DEVICE_METHOD)
int ggml_backend_dev_supports_op(method *device, void *op) { return device[10](device, op); }
#elif defined(LARGER_PROPERTIES)
void ggml_backend_dev_get_props(method *device, void *properties) {
    memset(properties, 0, 64);
    device[4](device, properties);
}
#elif defined(NEW_VERSION)
const char *ggml_version(void) { return "99.0.0"; }
#elif defined(REAL_GPU)
void *ggml_backend_dev_by_type(long type) {
    return type == 2 ? ggml_backend_dev_by_name("CPU")
                     : (void *)REAL(ggml_backend_dev_by_type)((void *)type, NULL);
}
#endif

int main(int argc, char **argv) {
    void *(*init)(void) = dlsym(dlopen(argv[argc - 1], RTLD_NOW), "ggml_backend_init");
    void *registry = init();
    if (registry) ggml_backend_register(registry);
    puts(ggml_backend_dev_by_name("SIM0") ? "with SIM0" : "without SIM0");
}
