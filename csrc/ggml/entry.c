/* The library's entry point. */
#include <stdio.h>

#include "ggml/plugin.h"

__attribute__((visibility("default"))) host_registry *ggml_backend_init(void) {
    sim_error error;
    const char *refusal = host_bind(__builtin_return_address(0));
    if (!refusal && !sim_target(&error)) refusal = error.message;
    if (refusal) {
        /* ggml's log is often silenced, and the host carries on without us. */
        fprintf(stderr, "libggml-sim: not loaded: %s\n", refusal);
        return NULL;
    }
    make_buffer_types();
    sim_registry.api_version = host.api_version;
    return &sim_registry;
}
