/* The device that ggml sees. */
#include "ggml/plugin.h"

static const char *device_name(host_device *device) {
    (void)device;
    return "SIM0";
}

static const char *description(host_device *device) {
    (void)device;
    return sim_target(NULL);
}

/* llama.cpp gives whole layers only to GPUs, and keeps automatic flash attention on only where
 * attention runs on its layer's device. An integrated one still yields to a real graphics card. */
static int32_t device_type(host_device *device) {
    (void)device;
    return HOST_INTEGRATED_GPU;
}

static void properties(host_device *device, host_properties *props) {
    /* The memory is the CPU's, and so is what it can do. */
    host_device *cpu = ggml.backend_dev_by_type(HOST_CPU);
    if (cpu) ggml.backend_dev_get_props(cpu, props);
    props->name = device_name(device);
    props->description = description(device);
    props->type = device_type(device);
    props->host_buffer = true;
    props->buffer_from_pointer = false;
    props->mmap = true; /* see mapped.c */
}

static void memory(host_device *device, size_t *available, size_t *total) {
    host_properties props;
    ggml.backend_dev_get_props(device, &props);
    *available = props.memory_free;
    *total = props.memory_total;
}

static host_buffer_type *default_buffer_type(host_device *device) {
    (void)device;
    return &plain_buffer_type;
}

/* llama.cpp tries this before the CPU's repacked layouts, which SIM0 cannot read. So a weight that
 * is not in a buffer of ours still runs here, and does not split the graph. */
static host_buffer_type *buffer_type_for_cpu(host_device *device) {
    (void)device;
    return &shared_buffer_type;
}

static host_buffer_type **extra_buffer_types(host_device *device) {
    static host_buffer_type *types[] = {&packed_buffer_type, NULL};
    (void)device;
    return types;
}

static bool supports_buffer_type(host_device *device, host_buffer_type *type) {
    (void)device;
    end_adding_up();
    return type == &packed_buffer_type || ggml.backend_buft_is_host(type);
}

static bool supports_op(host_device *device, const host_tensor *op) {
    (void)device;
    end_adding_up();
    note_for_budget(op);
    sim_node node;
    operands storage;
    return host_is_passive(op) || (translate(op, &node, &storage) && !belongs_elsewhere(op) &&
                                   sim_supports(&node, NULL) == SIM_OK && supports_scaling(op));
}

static const char *registry_name(host_registry *registry) {
    (void)registry;
    return "SIM";
}

static size_t device_count(host_registry *registry) {
    (void)registry;
    return 1;
}

static host_device *device_at(host_registry *registry, size_t index) {
    (void)registry;
    return index == 0 ? &sim_device : NULL;
}

static void *function_named(host_registry *registry, const char *name) {
    (void)registry;
    if (!strcmp(name, "ggml_backend_set_n_threads")) return (void *)stream_set_threads;
    if (!strcmp(name, "ggml_backend_set_abort_callback")) return (void *)stream_set_abort_callback;
    if (!strcmp(name, "sim_default_threads")) return (void *)sim_default_threads;
    if (!strcmp(name, "ggml_backend_dev_get_extra_bufts")) return (void *)extra_buffer_types;
    return NULL;
}

host_registry sim_registry = {.name = registry_name,
                              .device_count = device_count,
                              .device = device_at,
                              .function_named = function_named};

host_device sim_device = {.name = device_name,
                          .description = description,
                          .memory = memory,
                          .type = device_type,
                          .properties = properties,
                          .new_backend = stream_new,
                          .buffer_type = default_buffer_type,
                          .host_buffer_type = buffer_type_for_cpu,
                          .supports_op = supports_op,
                          .supports_buffer_type = supports_buffer_type,
                          .registry = &sim_registry};
