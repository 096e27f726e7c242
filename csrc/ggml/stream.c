/* ggml's "backend" object: runs each split of a graph in one call of the core. */
#include "ggml/plugin.h"
#include "ggml/states.h"
#include "runtime/tensor.h"

enum { TINY_SPLIT = 1 << 15 }; /* elements, over all operands */

typedef struct {
    host_backend backend;
    sim_options options;
    bool (*should_abort)(void *data);
    void *abort_data;

    /* The last split, translated. llama.cpp runs the same graph for token after token. */
    uint64_t uid, layout_changes;
    sim_needs needs;
    sim_node *nodes;
    operands *storage;
    int count, capacity;
    bool is_tiny;
    void *room; /* for scales.c */
    size_t room_size;
} stream;

/* ggml's CPU backend usually runs on OpenMP, whose idle threads spin for milliseconds and cannot be
 * told to stop. So where the host has loaded it, the core works on those same threads. */
static void (*_Atomic openmp_parallel)(void (*)(void *), void *, unsigned threads, unsigned flags);
static int (*_Atomic openmp_thread)(void);

static bool find_openmp(void) {
    if (!openmp_thread) openmp_thread = host_cpu_symbol("omp_get_thread_num");
    if (!openmp_parallel) openmp_parallel = host_cpu_symbol("GOMP_parallel");
    return openmp_thread && openmp_parallel;
}

typedef struct {
    void (*task)(void *argument, int thread);
    void *argument;
} lent_task;

static void run_lent(void *argument) {
    const lent_task *lent = argument;
    lent->task(lent->argument, openmp_thread());
}

static void launch_on_openmp(void (*task)(void *, int), void *argument, int threads) {
    openmp_parallel(run_lent, &(lent_task){task, argument}, (unsigned)threads, 0);
}

enum { FARTHEST_READER = 64 }; /* of a graph's nodes, views included */

/* The core's `transient` for node `i`: how many pieces of work later its last reader comes. ggml
 * counts the uses of each tensor in the whole graph, so readers are met, directly or through views,
 * until none is outstanding. */
static int last_reader(host_graph *graph, int i) {
    host_tensor **nodes = ggml.graph_nodes(graph);
    const host_tensor *output = nodes[i];
    int outstanding = host_use_count(graph, output), distance = 0;
    if (output->view_src || output->flags & HOST_OUTPUT) return 0;
    const int end = min64(ggml.graph_n_nodes(graph), i + FARTHEST_READER);
    for (int next = i + 1; next < end && outstanding > 0; next++) {
        const host_tensor *node = nodes[next];
        if (weight_scale(node)) return 0; /* it is several of the core's nodes */
        distance += host_is_work(node);
        for (int s = 0; s < HOST_SOURCES; s++)
            outstanding -=
                node->src[s] && (node->src[s] == output || node->src[s]->view_src == output);
        if (node->view_src == output) {
            const int uses = host_use_count(graph, node);
            if (!host_is_passive(node) || node->flags & HOST_OUTPUT || !uses) return 0;
            outstanding += uses;
        }
        /* A graph that ends short of an output may have been cut for a callback, such as
         * llama-imatrix's, which reads the sources of its last node. */
        const bool inspected =
            next + 1 == ggml.graph_n_nodes(graph) && !(node->flags & HOST_OUTPUT);
        if (!outstanding) return host_is_work(node) && !inspected ? distance : 0;
    }
    return 0;
}

/* Whether only the next node uses node `i`, as a view of no rows. So it is with the Mamba states
 * that llama.cpp gathers to move those of idle sequences, when none is idle. */
static bool is_unread(host_graph *graph, int i) {
    host_tensor **nodes = ggml.graph_nodes(graph);
    const host_tensor *output = nodes[i];
    if (output->view_src || output->flags & HOST_OUTPUT || host_use_count(graph, output) != 1)
        return false;
    /* The view is not the last node, whose sources a callback may read. */
    if (i + 2 >= ggml.graph_n_nodes(graph)) return false;
    const host_tensor *view = nodes[i + 1];
    return view->src[0] == output && host_is_passive(view) && !view->ne[1];
}

static bool reserve(stream *s, host_graph *graph) {
    int count = ggml.graph_n_nodes(graph);
    size_t room_size = 0;
    for (int i = count - 1; i >= 0; i--) {
        const host_tensor *node = ggml.graph_nodes(graph)[i];
        if (!weight_scale(node)) continue;
        count += MOST_SCALING_NODES;
        if (scaling_room(node) > room_size) room_size = scaling_room(node);
    }
    if (room_size > s->room_size) {
        free(s->room);
        s->room = malloc(room_size);
        s->room_size = s->room ? room_size : 0;
    }
    if (count > s->capacity) {
        free(s->nodes);
        free(s->storage);
        s->nodes = malloc((size_t)count * sizeof *s->nodes);
        s->storage = malloc((size_t)count * sizeof *s->storage);
        s->capacity = s->nodes && s->storage ? count : 0;
    }
    return count <= s->capacity && room_size <= s->room_size;
}

static bool append(stream *s, const host_tensor *op) {
    sim_node *node = &s->nodes[s->count];
    operands *storage = &s->storage[s->count];
    if (!translate(op, node, storage)) return false;
    const int more = translate_scaling(op, s->room, node + 1, storage + 1);
    s->count += 1 + more;
    return more >= 0;
}

/* Whether the nodes would be done before other threads had joined them. */
static bool are_tiny(const sim_node *nodes, int count) {
    int64_t elements = 0;
    for (const sim_node *node = nodes; node < nodes + count && elements <= TINY_SPLIT; node++) {
        elements += tensor_count(node->dst[0], 0);
        for (int i = 0; i < SIM_MAX_SOURCES; i++)
            elements += node->src[i] ? tensor_count(node->src[i], 0) : 0;
    }
    return elements <= TINY_SPLIT;
}

static int32_t translate_graph(stream *s, host_graph *graph) {
    s->uid = 0;
    s->count = 0;
    s->needs.threads = 0; /* so that the core checks the new nodes */
    if (!reserve(s, graph)) return HOST_NO_MEMORY;
    for (int i = 0; i < ggml.graph_n_nodes(graph); i++) {
        const host_tensor *node = ggml.graph_nodes(graph)[i];
        if (!host_is_work(node)) continue;
        if (!append(s, node)) {
            ggml.log_internal(HOST_LOG_ERROR, "SIM0: cannot run %s (%s)\n", ggml.op_desc(node),
                              node->name);
            return HOST_FAILED;
        }
        s->nodes[s->count - 1].transient = is_unread(graph, i) ? UNREAD : last_reader(graph, i);
    }
    s->count = keep_states_in_place(s->nodes, s->storage, s->count);
    s->is_tiny = are_tiny(s->nodes, s->count);
    s->uid = host_graph_uid(graph);
    return HOST_SUCCESS;
}

/* Called with the weights' layouts held. */
static int32_t run(stream *s, host_graph *graph) {
    if (!s->count) return HOST_SUCCESS;
    announce_use();

    sim_error error;
    sim_options options = s->options;
    if (s->is_tiny) options.threads = 1;
    const sim_status status = sim_run(s->nodes, s->count, &options, &error);
    /* A split that ends short of an output is followed by one that needs our pool's cores. */
    if (!(ggml.graph_nodes(graph)[ggml.graph_n_nodes(graph) - 1]->flags & HOST_OUTPUT)) sim_rest();

    if (status == SIM_OK) return HOST_SUCCESS;
    if (status == SIM_INTERRUPTED) return HOST_ABORTED;
    ggml.log_internal(HOST_LOG_ERROR, "SIM0: %s\n", error.message);
    return status == SIM_NO_MEMORY ? HOST_NO_MEMORY : HOST_FAILED;
}

static int32_t compute(host_backend *backend, host_graph *graph) {
    stream *s = (stream *)backend;
    const bool seen = s->uid && s->uid == host_graph_uid(graph);
    host_tensor **nodes = ggml.graph_nodes(graph);
    for (int i = 0, count = seen ? 0 : ggml.graph_n_nodes(graph); i < count; i++)
        if (host_is_work(nodes[i]) && !unpack_operands(nodes[i])) return HOST_NO_MEMORY;

    const uint64_t layout_changes = hold_layouts();
    int32_t status = HOST_SUCCESS;
    if (!seen || layout_changes != s->layout_changes) status = translate_graph(s, graph);
    s->layout_changes = layout_changes;
    if (status == HOST_SUCCESS) status = run(s, graph);
    release_layouts();
    return status;
}

static const char *name(host_backend *backend) {
    return ggml.backend_dev_name(ggml.backend_get_device(backend));
}

static void release(host_backend *backend) {
    stream *s = (stream *)backend;
    forget_dry_run();
    free(s->nodes);
    free(s->storage);
    free(s->room);
    free(s);
}

host_backend *stream_new(host_device *device, const char *options) {
    static const uint8_t guid[16] = {0x5f, 0x1c, 0x83, 0xd6, 0x2e, 0xa7, 0x44, 0x09,
                                     0xb1, 0x6d, 0x97, 0x30, 0xe8, 0x52, 0xcb, 0x7a};
    (void)options;
    stream *s = calloc(1, sizeof *s);
    if (!s) return NULL;
    s->backend = host_make_backend(device, guid, (backend_methods){name, release, compute});
    s->options.needs = &s->needs;
    s->options.polls_each_node = true;
    s->options.launch = find_openmp() ? launch_on_openmp : NULL;
    return &s->backend;
}

void stream_set_threads(host_backend *backend, int threads) {
    stream *s = (stream *)backend;
    s->options.threads = min64(max64(threads, 0), SIM_MAX_THREADS);
}

static int interrupted(void *context) {
    stream *s = context;
    return s->should_abort(s->abort_data);
}

void stream_set_abort_callback(host_backend *backend, bool (*callback)(void *), void *data) {
    stream *s = (stream *)backend;
    s->should_abort = callback;
    s->abort_data = data;
    s->options.interrupted = callback ? interrupted : NULL;
    s->options.context = s;
}
