/* The device that ggml sees, and the library's entry point. */
#include "plugin.h"

#include <stdio.h>

static const char *device_name(ggml_backend_dev_t device) {
    (void)device;
    return "SIM0";
}

static const char *description(ggml_backend_dev_t device) {
    (void)device;
    return sim_target(NULL);
}

/* llama.cpp gives whole layers only to GPUs, and keeps automatic flash attention on only where
 * attention runs on its layer's device. An integrated one still yields to a real graphics card. */
static enum ggml_backend_dev_type device_type(ggml_backend_dev_t device) {
    (void)device;
    return GGML_BACKEND_DEVICE_TYPE_IGPU;
}

static void properties(ggml_backend_dev_t device, struct ggml_backend_dev_props *props) {
    /* The memory is the CPU's, and so is what it can do. */
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    if (cpu) ggml_backend_dev_get_props(cpu, props);
    props->name = device_name(device);
    props->description = description(device);
    props->type = device_type(device);
    props->caps.host_buffer = true;
    props->caps.buffer_from_host_ptr = false;
}

static void memory(ggml_backend_dev_t device, size_t *available, size_t *total) {
    struct ggml_backend_dev_props props;
    ggml_backend_dev_get_props(device, &props);
    *available = props.memory_free;
    *total = props.memory_total;
}

static ggml_backend_buffer_type_t default_buffer_type(ggml_backend_dev_t device) {
    (void)device;
    return &plain_buffer_type;
}

/* llama.cpp tries this before the CPU's repacked layouts, which SIM0 cannot read. So a weight that
 * is not in a buffer of ours still runs here, and does not split the graph. */
static ggml_backend_buffer_type_t host_buffer_type(ggml_backend_dev_t device) {
    (void)device;
    return ggml_backend_cpu_buffer_type();
}

static ggml_backend_buffer_type_t *extra_buffer_types(ggml_backend_dev_t device) {
    static ggml_backend_buffer_type_t types[] = {&packed_buffer_type, NULL};
    (void)device;
    return types;
}

static bool supports_buffer_type(ggml_backend_dev_t device, ggml_backend_buffer_type_t type) {
    (void)device;
    return type == &packed_buffer_type || ggml_backend_buft_is_host(type);
}

/* A loader places a weight by offering it in an empty buffer of each type in turn (plain, packed,
 * host) and taking the first that supports its op. Turn down the offers before the best one. */
static bool has_better_place(const struct ggml_tensor *op) {
    const struct ggml_tensor *weight = op->src[0];
    ggml_backend_buffer_t offer = weight->buffer;
    if (!is_product(op) || !offer || offer->size || offer->buft->device != &plugin_device)
        return false;
    /* An output matrix tied to the embeddings shares their host buffer instead of doubling. */
    if (!strcmp(weight->name, "token_embd.weight")) return true;
    sim_tensor packed;
    return offer->buft == &plain_buffer_type && packed_layout(weight, &packed);
}

static bool supports_op(ggml_backend_dev_t device, const struct ggml_tensor *op) {
    (void)device;
    sim_node node;
    operands storage;
    return ggml_op_is_empty(op->op) || (translate(op, &node, &storage) && !has_better_place(op) &&
                                        sim_supports(&node, NULL) == SIM_OK);
}

static const char *registry_name(ggml_backend_reg_t registry) {
    (void)registry;
    return "SIM";
}

static size_t device_count(ggml_backend_reg_t registry) {
    (void)registry;
    return 1;
}

static ggml_backend_dev_t device_at(ggml_backend_reg_t registry, size_t index) {
    (void)registry;
    return index == 0 ? &plugin_device : NULL;
}

static void *function_named(ggml_backend_reg_t registry, const char *name) {
    (void)registry;
    if (!strcmp(name, "ggml_backend_set_n_threads")) return (void *)stream_set_threads;
    if (!strcmp(name, "ggml_backend_set_abort_callback")) return (void *)stream_set_abort_callback;
    if (!strcmp(name, "ggml_backend_dev_get_extra_bufts")) return (void *)extra_buffer_types;
    return NULL;
}

static struct ggml_backend_reg plugin_registry = {.api_version = GGML_BACKEND_API_VERSION,
                                                  .iface = {.get_name = registry_name,
                                                            .get_device_count = device_count,
                                                            .get_device = device_at,
                                                            .get_proc_address = function_named}};

struct ggml_backend_device plugin_device = {.iface = {.get_name = device_name,
                                                      .get_description = description,
                                                      .get_memory = memory,
                                                      .get_type = device_type,
                                                      .get_props = properties,
                                                      .init_backend = stream_new,
                                                      .get_buffer_type = default_buffer_type,
                                                      .get_host_buffer_type = host_buffer_type,
                                                      .supports_op = supports_op,
                                                      .supports_buft = supports_buffer_type},
                                            .reg = &plugin_registry};

/* Refusals go to stderr: ggml's log is often silenced, and the host carries on without us. */
static bool can_run_here(void) {
    /* Commits between two releases share a version, and may still move the op numbers. */
    bool same_version = !strcmp(ggml_version(), SIM_GGML_VERSION);
    const char *moved = same_version ? renumbered_op() : NULL;
    if (!same_version || moved) {
        fprintf(stderr,
                "libggml-sim: not loaded: built for ggml %s, but this program has ggml %s%s%s. "
                "Rebuild it with `python build.py --ggml-src DIR` on this program's source.\n",
                SIM_GGML_VERSION, ggml_version(), moved ? " with another number for " : "",
                moved ? moved : "");
        return false;
    }
    sim_error error;
    if (!sim_target(&error)) {
        fprintf(stderr, "libggml-sim: not loaded: %s\n", error.message);
        return false;
    }
    return true;
}

__attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init(void) {
    if (!can_run_here()) return NULL;
    resolve_names();
    return &plugin_registry;
}
