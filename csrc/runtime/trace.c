#include "runtime/trace.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/clock.h"
#include "runtime/tensor.h"

/* A run's lines are gathered in memory, so that those of several callers do not mingle. */
struct trace {
    FILE *lines;
    char *text;
    size_t size;
    int64_t since;
};

static FILE *file;
static bool pieces;

static void open_file(void) {
    const char *path = getenv("GGML_SIM_TRACE"), *each = getenv("GGML_SIM_TRACE_PIECES");
    if (!path || !*path) return;
    pieces = each && *each;
    file = fopen(path, "ae");
    if (!file) fprintf(stderr, "SIM0: cannot write the trace %s: %s\n", path, strerror(errno));
}

bool traces_pieces(void) { return pieces; }

struct trace *start_trace(int threads) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_file);
    struct trace *t = file ? calloc(1, sizeof *t) : NULL;
    if (!t) return NULL;
    t->lines = open_memstream(&t->text, &t->size);
    if (!t->lines) return free(t), NULL;
    fprintf(t->lines, "run %d\n", threads);
    t->since = now_ns();
    return t;
}

void finish_trace(struct trace *t) {
    if (!fclose(t->lines)) fwrite(t->text, 1, t->size, file);
    fflush(file);
    free(t->text);
    free(t);
}

void trace_time(struct trace *t, const char *event) {
    fprintf(t->lines, "%s %" PRId64 "\n", event, now_ns() - t->since);
    t->since = now_ns();
}

static void write_operand(FILE *lines, const sim_tensor *operand) {
    if (!operand) return;
    fprintf(lines, " %s:%" PRId64, type_name(operand->type),
            row_bytes(operand->type, tensor_count(operand, 0)));
    for (int axis = 0; axis == 0 || tensor_count(operand, axis) > 1; axis++)
        fprintf(lines, "%c%" PRId64, axis ? 'x' : ':', operand->ne[axis]);
}

void trace_node(struct trace *t, const char *op, const sim_node *node) {
    fprintf(t->lines, "node %s", op);
    write_operand(t->lines, node->dst[0]);
    for (int i = 0; i < SIM_MAX_SOURCES; i++) write_operand(t->lines, node->src[i]);
    fputc('\n', t->lines);
    t->since = now_ns();
}
