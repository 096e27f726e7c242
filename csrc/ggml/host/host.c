/* Finds the host's functions, and tells its layout by which newer ones it has. */
#include "ggml/host/host.h"

#include <dlfcn.h>
#include <stdio.h>

host_functions ggml;
host_layout host;
static void *library;

void *host_symbol(const char *name) { return dlsym(library, name); }

/* The library that holds `code`, with those it needs, or NULL. */
static void *library_of(const void *code) {
    Dl_info place;
    return dladdr(code, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

void *host_cpu_symbol(const char *name) {
    void *global = dlsym(RTLD_DEFAULT, name);
    host_device *cpu = ggml.backend_dev_by_type(HOST_CPU);
    void *own = !global && cpu ? library_of(cpu->name) : NULL;
    return own ? dlsym(own, name) : global;
}

/* A program may keep its ggml out of the global scope, or have two. */
static void *ggml_of(const void *caller) {
    void *found = library_of(caller);
    return found && dlsym(found, "ggml_backend_dev_count") ? found : RTLD_DEFAULT;
}

static const char *first_missing_function(void) {
#define X(result, name, parameters)                                                                \
    if (!(ggml.name = host_symbol("ggml_" #name))) return "ggml_" #name;
    HOST_FUNCTIONS(X)
#undef X
    return NULL;
}

/* Version strings tell none of these apart, but each change came with a public function. */
static host_layout expected_layout(void) {
    const int strided = host_symbol("ggml_backend_tensor_set_2d") ? 2 : 0;
    const int lists = host_symbol("ggml_backend_buft_alloc_buffer_n") ? 1 : 0;
    const int batches = host_symbol("ggml_backend_tensor_set_n") ? 3 : 0;
    const int32_t compute_flag = host_symbol("ggml_build_forward_select") ? HOST_COMPUTE : 0;
    return (host_layout){.buffer_type = {2 + lists, 4 + lists, 5 + 2 * lists, 6 + 2 * lists},
                         .buffer = {7 + strided, 9 + strided + batches},
                         .backend = {11 + strided, 15 + strided},
                         .api_version = 2 + lists,
                         .known_flags =
                             HOST_INPUT | HOST_OUTPUT | HOST_TRAINED | HOST_LOSS | compute_flag,
                         .has_use_counts = true,
                         .has_uid = lists || host_symbol("ggml_graph_next_uid")};
}

const char *host_bind(const void *caller) {
    static char reason[160];
    static bool bound;
    void *found = ggml_of(caller);
    if (bound)
        return dlsym(found, "ggml_init") == (void *)ggml.init
                   ? NULL
                   : "another copy of ggml in this process has loaded it already";
    library = found;
    const char *missing = first_missing_function();
    if (missing) {
        snprintf(reason, sizeof reason,
                 "this program does not export %s: its ggml is linked statically, or is not a "
                 "release that we know",
                 missing);
        return reason;
    }
    host = expected_layout();
    const char *unknown = host_confirm();
    bound = !unknown;
    if (bound) return NULL;
    snprintf(reason, sizeof reason, "the layout of %s in this ggml (%.20s) is not one that we know",
             unknown, ggml.version());
    return reason;
}
