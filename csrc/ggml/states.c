#include "ggml/states.h"

#include <pthread.h>

#include "runtime/tensor.h"

enum { DROPPED = -1 };

typedef struct {
    sim_node *nodes, *end;
    operands *storage;
} node_list;

static struct {
    int get_rows, cpy, concat, add, silu, conv, running_conv, delta_net, scan;
} ops;

static void look_up_ops(void) {
    ops.get_rows = sim_op_id("GET_ROWS");
    ops.cpy = sim_op_id("CPY");
    ops.concat = sim_op_id("CONCAT");
    ops.add = sim_op_id("ADD");
    ops.silu = sim_op_id("SILU");
    ops.conv = sim_op_id("SSM_CONV");
    ops.running_conv = sim_op_id("RUNNING_CONV");
    ops.delta_net = sim_op_id("GATED_DELTA_NET");
    ops.scan = sim_op_id("SSM_SCAN");
}

static translation editing(const node_list *list, sim_node *node) {
    operands *storage = list->storage + (node - list->nodes);
    return (translation){NULL, node, storage->src, storage->dst};
}

static bool meets(const sim_tensor *const *tensors, int count, const sim_tensor *t) {
    for (int i = 0; i < count; i++)
        if (tensors[i] && tensor_count(tensors[i], 0) && tensors_overlap(tensors[i], t))
            return true;
    return false;
}

static bool reads(const sim_node *node, const sim_tensor *t) {
    return node->op != DROPPED && meets(node->src, SIM_MAX_SOURCES, t);
}

static bool writes(const sim_node *node, const sim_tensor *t) {
    return node->op != DROPPED && meets(node->dst, SIM_MAX_OUTPUTS, t);
}

/* Whether any node of [first, end) does so. */
static bool any(typeof(reads) *does, const sim_node *first, const sim_node *end,
                const sim_tensor *t) {
    while (first < end && !does(first, t)) first++;
    return first < end;
}

static bool is_dense_f32(const sim_tensor *t) { return t->type == TYPE_f32 && is_contiguous(t); }

static bool same_floats(const sim_tensor *a, const sim_tensor *b) {
    return is_dense_f32(a) && is_dense_f32(b) && a->data == b->data &&
           tensor_count(a, 0) == tensor_count(b, 0);
}

/* For a node whose reads move elsewhere: what it read may no longer be left unwritten. */
static void pin_sources(const node_list *list, const sim_node *node) {
    for (sim_node *earlier = list->nodes; earlier < node; earlier++)
        if (earlier + earlier->transient >= node && reads(node, earlier->dst[0]))
            earlier->transient = 0;
}

static void drop(const node_list *list, sim_node *node) {
    pin_sources(list, node);
    node->op = DROPPED;
}

static sim_tensor states_in(sim_tensor memory, const sim_tensor *like, int64_t count) {
    memory.nb[0] = sizeof(float);
    return dense_part(memory, 0, SHAPE(like->ne[0], like->ne[1], like->ne[2], count));
}

/* GET_ROWS, and later the delta net that alone reads it. */
static void read_from_cache(const node_list *list, sim_node *gather) {
    sim_node *net = gather + gather->transient;
    if (net->op != ops.delta_net) return;
    const int state = sim_source_slot(net->op, "state");
    const sim_tensor *cache = gather->src[0], *ids = gather->src[1], *rows = gather->dst[0];
    if (!same_floats(rows, net->src[state]) || rows->ne[1] != net->src[state]->ne[3] ||
        tensor_count(rows, 2) > 1 || !is_dense_f32(cache) || ids->type != TYPE_i32 ||
        meets(net->src, state, rows) || any(reads, gather + 1, net, rows) ||
        any(writes, gather + 1, net + 1, cache) || any(writes, gather + 1, net + 1, ids))
        return;
    const translation t = editing(list, net);
    set_source(&t, state, states_in(*cache, net->src[state], cache->ne[1]));
    set_source(&t, sim_source_slot(net->op, "ids"), *ids);
    drop(list, gather);
}

/* A recurrence, and then a CPY that alone reads its one state for each sequence. */
static void write_to_cache(const node_list *list, sim_node *net) {
    sim_node *copy = net + 1;
    while (copy < net + net->transient && copy->op == DROPPED) copy++;
    const sim_tensor *states = net->dst[1], *old = net->src[sim_source_slot(net->op, "state")];
    if (!net->transient || copy->op != ops.cpy || !same_floats(states, copy->src[0]) ||
        states->ne[3] != net->dst[0]->ne[3] || !is_dense_f32(copy->dst[0]) || !is_dense_f32(old) ||
        any(reads, copy + 1, net + net->transient + 1, states) || writes(net, copy->dst[0]))
        return;
    const sim_tensor cells = states_in(*copy->dst[0], states, states->ne[3]);
    for (int s = 0; s < SIM_MAX_SOURCES; s++)
        if (net->src[s] != old && meets(net->src + s, 1, &cells)) return;
    const bool shares = tensors_overlap(old, &cells);
    if (shares && (!net->src[sim_source_slot(net->op, "ids")] ||
                   ((char *)cells.data - (char *)old->data) % cells.nb[3]))
        return;
    const translation t = editing(list, net);
    drop(list, copy);
    set_output(&t, 1, cells);
    set_param(&t, "shares_states", shares);
    net->transient = 0;
}

/* Whether `node` is this op, and overwrites `y` with a function of it. */
static bool updates(const node_list *list, const sim_node *node, int op, const sim_tensor *y) {
    return node < list->end && node->op == op && same_view(node->src[0], y) &&
           same_view(node->dst[0], y);
}

/* CONCAT of a history and the turned inputs, a CPY of its end, and SSM_CONV with what follows. */
static void fuse_conv(const node_list *list, sim_node *concat) {
    sim_node *copy = concat + 1, *conv = concat + concat->transient, *last = conv;
    if (conv->op != ops.conv || copy->op != ops.cpy || concat->params[0] != 0) return;
    const sim_tensor joined = *concat->dst[0], history = *concat->src[0], y = *conv->dst[0];
    const sim_tensor weights = *conv->src[1];
    sim_tensor x = *concat->src[1], end = moved_by(joined, x.ne[0] * sizeof(float));
    end.ne[0] = history.ne[0];
    swap_axes(&x, 0, 1);
    if (!is_dense_f32(&joined) || !same_view(conv->src[0], &joined) ||
        copy->src[0]->data != end.data || !same_shape(copy->src[0], &end, 0) ||
        memcmp(copy->src[0]->nb, end.nb, 3 * sizeof *end.nb) || copy->src[0]->type != TYPE_f32 ||
        !is_dense_f32(copy->dst[0]) || any(reads, copy + 1, conv, &joined) ||
        any(writes, concat, conv, &weights))
        return;
    const sim_tensor cells = states_in(*copy->dst[0], &history, 1), *bias = NULL;
    if (updates(list, last + 1, ops.add, &y) && tensor_count(last[1].src[1], 1) == 1 &&
        !any(writes, concat, last + 2, last[1].src[1]))
        bias = (++last)->src[1];
    const bool silu = updates(list, last + 1, ops.silu, &y);
    last += silu;

    sim_node fused = {.op = ops.running_conv,
                      .src = {&x, &weights, &history, bias},
                      .dst = {&y, &cells},
                      .params = {silu}};
    if (reads(&fused, &cells) || sim_supports(&fused, NULL)) return;
    /* The result's memory is given out only after the CONCAT, whose own memory can stand in. */
    const bool is_free = (same_floats(&x, &y) || !tensors_overlap(&x, &y)) &&
                         !tensors_overlap(&history, &y) && !any(reads, copy + 1, conv, &y) &&
                         !any(writes, copy + 1, conv, &y);
    const sim_tensor result = is_free ? y : dense_part(joined, 0, SHAPE(y.ne[0], y.ne[1], y.ne[2]));
    for (sim_node *node = last; node >= conv; node--) drop(list, node);
    drop(list, copy);
    drop(list, concat);
    const translation t = editing(list, concat);
    *concat = fused;
    for (int s = 0; s < SIM_MAX_SOURCES; s++)
        if (fused.src[s]) set_source(&t, s, *fused.src[s]);
    set_output(&t, 0, result), set_output(&t, 1, cells);
    if (is_free) return;
    const translation move = editing(list, conv);
    *conv = (sim_node){.op = ops.cpy};
    set_source(&move, 0, result), set_output(&move, 0, y);
}

static int remove_dropped(const node_list *list) {
    int count = 0;
    for (const sim_node *node = list->nodes; node < list->end; node++) {
        if (node->op == DROPPED) continue;
        int dropped = 0;
        for (int i = 1; i <= node->transient; i++) dropped += node[i].op == DROPPED;
        list->nodes[count] = *node;
        list->nodes[count++].transient -= dropped;
    }
    return count;
}

int keep_states_in_place(sim_node *nodes, operands *storage, int count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, look_up_ops);
    const node_list list = {nodes, nodes + count, storage};
    for (sim_node *node = nodes; node < list.end; node++)
        if (node->transient == UNREAD) drop(&list, node);
    for (sim_node *node = nodes; node < list.end; node++) {
        if (node->op == ops.get_rows) read_from_cache(&list, node);
        if (node->op == ops.delta_net || node->op == ops.scan) write_to_cache(&list, node);
    }
    for (sim_node *node = nodes; node < list.end; node++)
        if (node->op == ops.concat) fuse_conv(&list, node);
    return remove_dropped(&list);
}
