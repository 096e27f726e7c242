/* ggml's "backend" object: runs each split of a graph in one call of the core. */
#include "plugin.h"

typedef struct {
    struct ggml_backend backend;
    sim_options options;
    ggml_abort_callback should_abort;
    void *abort_data;

    /* The last split, translated. llama.cpp runs the same graph for token after token. */
    uint64_t uid;
    sim_node *nodes;
    operands *storage;
    int count, capacity;
} stream;

/* ggml's CPU backend usually runs on OpenMP, whose idle threads spin for milliseconds and cannot be
 * told to stop. So where the host has loaded it, the core works on those same threads. */
__attribute__((weak, visibility("default"))) void GOMP_parallel(void (*)(void *), void *,
                                                                unsigned threads, unsigned flags);
__attribute__((weak, visibility("default"))) int omp_get_thread_num(void);

typedef struct {
    void (*task)(void *argument, int thread);
    void *argument;
} lent_task;

static void run_lent(void *argument) {
    const lent_task *lent = argument;
    lent->task(lent->argument, omp_get_thread_num());
}

static void launch_on_openmp(void (*task)(void *, int), void *argument, int threads) {
    GOMP_parallel(run_lent, &(lent_task){task, argument}, (unsigned)threads, 0);
}

static bool is_work(const struct ggml_tensor *node) {
    return !ggml_op_is_empty(node->op) && !ggml_is_empty(node) &&
           (node->flags & GGML_TENSOR_FLAG_COMPUTE);
}

/* Whether nothing but the next piece of work reads node `i`, directly or through views. */
static bool is_transient(const struct ggml_cgraph *graph, int i) {
    const struct ggml_tensor *output = graph->nodes[i];
    if (output->view_src) return false;
    for (int next = i + 1; next < graph->n_nodes; next++) {
        const struct ggml_tensor *value = graph->nodes[i], *node = graph->nodes[next];
        bool reads = false;
        for (int s = 0; s < GGML_MAX_SRC; s++) reads |= node->src[s] == value;
        if (reads &&
            (ggml_node_get_use_count(graph, i) != 1 || (value->flags & GGML_TENSOR_FLAG_OUTPUT)))
            return false;
        if (is_work(node)) return reads && node->view_src != output;
        if (reads) i = next;
    }
    return false;
}

static bool reserve(stream *s, int count) {
    if (count > s->capacity) {
        free(s->nodes);
        free(s->storage);
        s->nodes = malloc((size_t)count * sizeof *s->nodes);
        s->storage = malloc((size_t)count * sizeof *s->storage);
        s->capacity = s->nodes && s->storage ? count : 0;
    }
    return count <= s->capacity;
}

static enum ggml_status translate_graph(stream *s, const struct ggml_cgraph *graph) {
    s->uid = 0;
    s->count = 0;
    if (!reserve(s, graph->n_nodes)) return GGML_STATUS_ALLOC_FAILED;
    for (int i = 0; i < graph->n_nodes; i++) {
        const struct ggml_tensor *node = graph->nodes[i];
        if (!is_work(node)) continue;
        if (!translate(node, &s->nodes[s->count], &s->storage[s->count])) {
            GGML_LOG_ERROR("SIM0: cannot run %s (%s)\n", ggml_op_desc(node), node->name);
            return GGML_STATUS_FAILED;
        }
        s->nodes[s->count++].transient = is_transient(graph, i);
    }
    s->uid = graph->uid;
    return GGML_STATUS_SUCCESS;
}

static enum ggml_status compute(ggml_backend_t backend, struct ggml_cgraph *graph) {
    stream *s = backend->context;
    if (!graph->uid || graph->uid != s->uid) {
        enum ggml_status translated = translate_graph(s, graph);
        if (translated != GGML_STATUS_SUCCESS) return translated;
    }
    if (!s->count) return GGML_STATUS_SUCCESS;

    sim_error error;
    sim_status status = sim_run(s->nodes, s->count, &s->options, &error);
    /* A split that ends short of an output is followed by one that needs our pool's cores. */
    if (!(graph->nodes[graph->n_nodes - 1]->flags & GGML_TENSOR_FLAG_OUTPUT)) sim_rest();

    if (status == SIM_OK) return GGML_STATUS_SUCCESS;
    if (status == SIM_INTERRUPTED) return GGML_STATUS_ABORTED;
    GGML_LOG_ERROR("SIM0: %s\n", error.message);
    return status == SIM_NO_MEMORY ? GGML_STATUS_ALLOC_FAILED : GGML_STATUS_FAILED;
}

static const char *name(ggml_backend_t backend) { return ggml_backend_dev_name(backend->device); }

static void release(ggml_backend_t backend) {
    stream *s = backend->context;
    free(s->nodes);
    free(s->storage);
    free(s);
}

ggml_backend_t stream_new(ggml_backend_dev_t device, const char *params) {
    static ggml_guid guid = {0x5f, 0x1c, 0x83, 0xd6, 0x2e, 0xa7, 0x44, 0x09,
                             0xb1, 0x6d, 0x97, 0x30, 0xe8, 0x52, 0xcb, 0x7a};
    (void)params;
    stream *s = calloc(1, sizeof *s);
    if (!s) return NULL;
    s->backend = (struct ggml_backend){
        .guid = &guid,
        .iface = {.get_name = name, .free = release, .graph_compute = compute},
        .device = device,
        .context = s};
    s->options.launch = GOMP_parallel ? launch_on_openmp : NULL;
    return &s->backend;
}

void stream_set_threads(ggml_backend_t backend, int threads) {
    stream *s = backend->context;
    s->options.threads = MIN(MAX(threads, 0), SIM_MAX_THREADS);
}

static int interrupted(void *context) {
    stream *s = context;
    return s->should_abort(s->abort_data);
}

void stream_set_abort_callback(ggml_backend_t backend, ggml_abort_callback callback, void *data) {
    stream *s = backend->context;
    s->should_abort = callback;
    s->abort_data = data;
    s->options.interrupted = callback ? interrupted : NULL;
    s->options.context = s;
}
