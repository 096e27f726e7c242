/* The library's entry point, and its part in `ggml-sim run`. */
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "ggml/plugin.h"
#include "ggml/recorder/recorder.h"

/* `ggml-sim run` makes this empty folder, and says that SIM0 went unused if it is left at the end.
 * Of several processes, only the one that removes it speaks. */
void announce_use(void) {
    static _Atomic bool announced;
    if (announced || atomic_exchange(&announced, true)) return;
    const char *token = getenv("GGML_SIM_RUN_TOKEN");
    if (token && !rmdir(token))
        fprintf(stderr, "ggml-sim: SIM0 is in use, with %s\n", sim_target(NULL));
}

static bool is_registered(void) {
    for (size_t i = 0; i < ggml.backend_dev_count(); i++)
        if (!strcmp(ggml.backend_dev_name(ggml.backend_dev_get(i)), "SIM0")) return true;
    return false;
}

/* Some releases would share a model's layers between SIM0 and a real integrated GPU. */
static bool must_give_way(void) {
    return getenv("GGML_SIM_RUN_GIVES_WAY") &&
           (ggml.backend_dev_by_type(HOST_GPU) || ggml.backend_dev_by_type(HOST_INTEGRATED_GPU));
}

static size_t no_devices(host_registry *registry) {
    (void)registry;
    return 0;
}

__attribute__((visibility("default"))) host_registry *ggml_backend_init(void) {
    sim_error error;
    const char *refusal = host_bind(__builtin_return_address(0));
    if (!refusal && !sim_target(&error)) refusal = error.message;
    if (refusal) {
        /* ggml's log is often silenced, and the host carries on without us. */
        static _Atomic bool told;
        if (!atomic_exchange(&told, true))
            fprintf(stderr, "libggml-sim: not loaded: %s\n", refusal);
        return NULL;
    }
    if (recorder_socket()) return recorder_registry();
    sim_registry.api_version = host.api_version;
    /* Older releases would list the device again each time that they load us. */
    if (is_registered() || must_give_way()) {
        static host_registry empty;
        empty = sim_registry;
        empty.device_count = no_devices;
        return &empty;
    }
    make_buffer_types();
    return &sim_registry;
}
