/* The recorder as ggml sees it: a GPU whose memory is the CPU's. */
#include <stdlib.h>
#include <string.h>

#include "ggml/recorder/recorder.h"

typedef struct {
    host_backend backend;
    host_backend *cpu;
} recording;

static host_device recorder;
static host_registry registry;

static host_device *cpu_device(void) { return ggml.backend_dev_by_type(HOST_CPU); }

static const char *backend_name(host_backend *backend) {
    return ggml.backend_dev_name(ggml.backend_get_device(backend));
}

static void release(host_backend *backend) {
    ggml.backend_free(((recording *)backend)->cpu);
    free(backend);
}

static int32_t compute(host_backend *backend, host_graph *graph) {
    return record_graph(((recording *)backend)->cpu, graph);
}

static host_backend *new_backend(host_device *device, const char *options) {
    static const uint8_t guid[16] = {0xc4, 0x71, 0x0e, 0x9b, 0x3a, 0x65, 0x48, 0xd2,
                                     0x8f, 0x17, 0xa9, 0x5c, 0x20, 0xee, 0x43, 0xb6};
    (void)options;
    recording *r = cpu_device() ? malloc(sizeof *r) : NULL;
    if (!r || !(r->cpu = ggml.backend_dev_init(cpu_device(), NULL))) {
        free(r);
        return NULL;
    }
    r->backend = host_make_backend(device, guid, (backend_methods){backend_name, release, compute});
    return &r->backend;
}

static void set_threads(host_backend *backend, int threads) {
    void (*set)(host_backend *, int) = ggml.backend_reg_get_proc_address(
        ggml.backend_dev_backend_reg(cpu_device()), "ggml_backend_set_n_threads");
    if (set) set(((recording *)backend)->cpu, threads);
}

static const char *device_name(host_device *device) {
    (void)device;
    return "REC0";
}

static const char *description(host_device *device) {
    (void)device;
    return "the CPU, recorded for testops";
}

static int32_t device_type(host_device *device) {
    (void)device;
    return HOST_GPU;
}

static void memory(host_device *device, size_t *available, size_t *total) {
    (void)device;
    *available = *total = 0;
    if (cpu_device()) ggml.backend_dev_memory(cpu_device(), available, total);
}

static void properties(host_device *device, host_properties *props) {
    if (cpu_device()) ggml.backend_dev_get_props(cpu_device(), props);
    props->name = ggml.backend_dev_name(device);
    props->description = description(device);
    props->type = device_type(device);
    props->host_buffer = true;
}

/* As the device's own type, this leaves weights in the mapped file. As its "host" type, it comes
 * before the CPU's repacked layouts, whose nodes would pass us by. */
static host_buffer_type *buffer_type(host_device *device) {
    (void)device;
    return ggml.backend_cpu_buffer_type();
}

static host_buffer *buffer_from_pointer(host_device *device, void *data, size_t size,
                                        size_t largest) {
    (void)device, (void)largest;
    return ggml.backend_cpu_buffer_from_ptr(data, size);
}

static bool supports_op(host_device *device, const host_tensor *op) {
    (void)device;
    return cpu_device() && ggml.backend_dev_supports_op(cpu_device(), op);
}

static bool supports_buffer_type(host_device *device, host_buffer_type *type) {
    (void)device;
    return ggml.backend_buft_is_host(type);
}

/* A real GPU would get the layers, and nothing would be recorded. So each becomes a recorder under
 * its own name, which the program's command line may give. Says whether there was one. */
static bool take_over_gpus(void) {
    bool found = false;
    for (size_t i = 0; i < ggml.backend_dev_count(); i++) {
        host_device *device = ggml.backend_dev_get(i), standing_in = recorder;
        const int32_t type = ggml.backend_dev_type(device);
        if (type != HOST_GPU && type != HOST_INTEGRATED_GPU) continue;
        standing_in.name = device->name;
        standing_in.context = device->context;
        *device = standing_in;
        found = true;
    }
    return found;
}

static const char *registry_name(host_registry *self) {
    (void)self;
    return "REC";
}

static size_t own_devices;

static size_t device_count(host_registry *self) { return self == &registry ? own_devices : 0; }

static host_device *device_at(host_registry *self, size_t index) {
    return index < device_count(self) ? &recorder : NULL;
}

static void *function_named(host_registry *self, const char *name) {
    (void)self;
    return strcmp(name, "ggml_backend_set_n_threads") ? NULL : (void *)set_threads;
}

static host_registry registry = {.name = registry_name,
                                 .device_count = device_count,
                                 .device = device_at,
                                 .function_named = function_named};

static host_device recorder = {.name = device_name,
                               .description = description,
                               .memory = memory,
                               .type = device_type,
                               .properties = properties,
                               .new_backend = new_backend,
                               .buffer_type = buffer_type,
                               .host_buffer_type = buffer_type,
                               .buffer_from_pointer = buffer_from_pointer,
                               .supports_op = supports_op,
                               .supports_buffer_type = supports_buffer_type,
                               .registry = &registry};

host_registry *recorder_registry(void) {
    /* Older releases would list the device again each time that they load us. */
    static host_registry empty;
    const bool again = registry.api_version, had_gpu = take_over_gpus();
    registry.api_version = host.api_version;
    empty = registry;
    if (again) return &empty;
    own_devices = !had_gpu;
    return &registry;
}
