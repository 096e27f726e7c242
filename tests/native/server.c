/* Runs the nodes that remote.py sends, so that testops can check a build of the core that Python
 * cannot load: one for another CPU, or one under a sanitizer. */
#include <stdio.h>
#include <stdlib.h>

#include "api.h"

enum { OPERANDS = SIM_MAX_SOURCES + SIM_MAX_OUTPUTS, CACHE_LINE = 64 };

/* Comes after each tensor, and before the bytes that it spans. */
typedef struct {
    int64_t size, offset; /* of the span, and of the tensor's data in it */
    int64_t twin;         /* an earlier operand with the very same span, or -1 */
} span;

static void receive(void *to, size_t size) {
    if (size && !fread(to, size, 1, stdin)) _Exit(0);
}

static void *allocate(size_t size) {
    void *memory;
    if (posix_memalign(&memory, CACHE_LINE, size)) abort();
    return memory;
}

/* Each instruction set has its own packed layout, so weights come as they are stored. */
static void *pack_if_asked(sim_tensor *w, int threads) {
    sim_tensor packed;
    if (!w->packed) return NULL;
    w->packed = 0;
    const size_t size = sim_packed_layout(w, &packed);
    if (!size) return NULL;
    packed.data = allocate(size);
    sim_pack(w, &packed, threads);
    *w = packed;
    return packed.data;
}

static void serve(int threads) {
    sim_node node;
    sim_tensor tensors[OPERANDS] = {0};
    span spans[OPERANDS] = {0};
    char *memory[OPERANDS] = {0};
    receive(&node, sizeof node);
    for (int i = 0; i < OPERANDS; i++) {
        const sim_tensor **slot =
            i < SIM_MAX_SOURCES ? &node.src[i] : &node.dst[i - SIM_MAX_SOURCES];
        if (!*slot) continue;
        *slot = &tensors[i];
        receive(&tensors[i], sizeof tensors[i]);
        receive(&spans[i], sizeof spans[i]);
        memory[i] = spans[i].twin < 0 ? allocate(spans[i].size) : memory[spans[i].twin];
        receive(memory[i], spans[i].size);
        tensors[i].data = memory[i] + spans[i].offset;
    }
    void *packed = pack_if_asked(&tensors[0], threads);

    /* Exactly what the core asks for, so that a sanitizer sees any use past it. */
    sim_options options = {.threads = threads, .scratch_size = sim_scratch_size(&node, 1, threads)};
    options.scratch = allocate(options.scratch_size);
    sim_error error = {0};
    sim_run(&node, 1, &options, &error);
    fwrite(&error, sizeof error, 1, stdout);
    for (int i = 0; i < OPERANDS; i++)
        if (memory[i]) fwrite(memory[i], 1, spans[i].size, stdout);
    fflush(stdout);

    for (int i = 0; i < OPERANDS; i++)
        if (spans[i].twin < 0) free(memory[i]);
    free(packed);
    free(options.scratch);
}

int main(int count, char **arguments) {
    if (count != 2) return fputs("usage: server THREADS\n", stderr), 2;
    for (;;) serve(atoi(arguments[1]));
}
