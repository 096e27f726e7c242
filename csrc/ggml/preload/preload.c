/* A library of its own, which `ggml-sim run` preloads. A program whose backends are linked in may
 * never read GGML_BACKEND_PATH, so this loads the plugin when the program first counts its devices.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((visibility("default"))) size_t ggml_backend_dev_count(void);

static size_t (*_Atomic real_count)(void);
static void *_Atomic libggml;

/* RTLD_NEXT would miss a ggml that was opened outside the global scope, as Python does. */
static void find_libggml(void) {
    struct link_map *library = NULL;
    Dl_info self;
    dladdr(&libggml, &self);
    dlinfo(dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD), RTLD_DI_LINKMAP, &library);
    while (library && (library = library->l_next) && !real_count) {
        void *handle = dlopen(library->l_name, RTLD_LAZY | RTLD_NOLOAD);
        if (!handle) continue;
        libggml = handle;
        real_count = dlsym(handle, "ggml_backend_dev_count");
    }
}

static bool has_cpu(void) {
    void *(*by_name)(const char *) = dlsym(libggml, "ggml_backend_dev_by_name");
    return by_name && by_name("CPU");
}

/* If so the program has loaded it, or is doing so now. */
static bool is_open(const char *library) { return dlopen(library, RTLD_LAZY | RTLD_NOLOAD); }

size_t ggml_backend_dev_count(void) {
    static _Atomic bool taken;
    if (!real_count) find_libggml();
    if (!real_count) return 0;
    /* ggml calls this function from those below. */
    if (atomic_exchange(&taken, true)) return real_count();
    void *(*load)(const char *) = dlsym(libggml, "ggml_backend_load");
    const char *plugin = getenv("GGML_SIM_RUN_PLUGIN");
    /* The CPU comes last of ggml's own backends: until it is there, a GPU may yet be. */
    if (!has_cpu())
        taken = false;
    else if (load && plugin && !is_open(plugin))
        load(plugin);
    return real_count();
}

/* The launcher's watcher would say this too, but a moment after whoever waits for the program has
 * gone on. It is left to speak for a program that is killed, or whose children may yet use SIM0. */
__attribute__((destructor)) static void say_if_unused(void) {
    const char *program = getenv("GGML_SIM_RUN_PID"), *token = getenv("GGML_SIM_RUN_TOKEN"),
               *message = getenv("GGML_SIM_RUN_UNUSED");
    if (!program || !token || !message || atol(program) != getpid()) return;
    const bool has_children = !waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT);
    if (!has_children && fcntl(STDERR_FILENO, F_GETFD) >= 0 && !rmdir(token))
        dprintf(STDERR_FILENO, "%s\n", message);
}
