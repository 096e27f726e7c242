/* Takes a few tokens at a time through a whole chain of nodes, each by its op's own `run`. That
 * leaves one join, and what passes between the nodes stays in a core's cache. */
#include "ops/fusion/chain_plan.h"
#include "ops/fusion/fusion.h"
#include "ops/ops.h"
#include "ops/products/block_rounding.h"
#include "runtime/target.h"

/* In elements, but for the last. */
enum {
    LEAST_ELEMENTS = 8192,   /* of a chain's first node; fewer are quicker done than planned for */
    LEAST_PIECE = 8192,      /* over all the links */
    SLICE = 16384,           /* of the largest link, where a token has fewer */
    LARGEST_TOKEN = 1 << 16, /* a larger one is better shared by several threads */
    PIECES_PER_THREAD = 4,
    LOCAL_OUTPUTS = 3, /* of the largest size, that there is room for */
};

typedef struct {
    const chain *chain;
    const op_spec *const *ops;
    int64_t slice; /* tokens */
    char *own;     /* for each thread: the local outputs, and then the ops' scratch */
    size_t locals_size, own_size;
    char *rounded;
    int64_t rounded_size; /* of a token */
} chain_job;

typedef struct {
    sim_node node;
    sim_tensor operands[LINK_OPERANDS];
} node_slice;

/* `locals` is NULL where only the shape matters. */
static sim_tensor slice_operand(const chain_job *job, const link_operand *operand, int64_t first,
                                int64_t count, char *locals) {
    sim_tensor slice = operand->tensor;
    if (operand->axis == WHOLE) return slice;
    slice.ne[operand->axis] = count;
    if (operand->producer < 0 || !locals) {
        slice.data = (char *)slice.data + first * slice.nb[operand->axis];
        return slice;
    }
    const char *made = job->chain->links[operand->producer].operands[LINK_OUTPUT].tensor.data;
    slice.data = locals + job->chain->local_offsets[operand->producer] * job->slice +
                 ((char *)slice.data - made);
    return slice;
}

static const sim_node *slice_link(const chain_job *job, int position, int64_t first, int64_t count,
                                  char *locals, node_slice *slice) {
    const chain_link *link = &job->chain->links[position];
    slice->node = *link->node;
    for (int i = 0; i < LINK_OPERANDS; i++) {
        if (link->operands[i].axis == ABSENT) continue;
        slice->operands[i] = slice_operand(job, &link->operands[i], first, count, locals);
        *(i == LINK_OUTPUT ? &slice->node.dst[0] : &slice->node.src[i]) = &slice->operands[i];
    }
    return &slice->node;
}

static void run_slice(const void *argument, int64_t begin, int64_t end, int thread) {
    const chain_job *job = argument;
    const chain *c = job->chain;
    char *locals = job->own + thread * job->own_size;
    run_context alone = {.team = team_of(1), .scratch = locals + job->locals_size};
    for (int i = 0; i < c->count; i++) {
        node_slice own, next;
        const sim_node *node = slice_link(job, i, begin, end - begin, locals, &own);
        const op_spec *op = job->ops[node->op];
        if (node->transient == 1 && op->run_fused && i + 1 < c->count &&
            op->run_fused(node, slice_link(job, i + 1, begin, end - begin, locals, &next), &alone))
            i++;
        else
            op->run(node, &alone);
    }
    if (!c->product) return;
    const sim_tensor x = slice_operand(job, &c->activations, begin, end - begin, locals);
    const rounding to = {c->product->src[PRODUCT_W]->type,
                         job->rounded + begin * job->rounded_size};
    round_activations(&x, &to, 1, &alone.team);
}

static int64_t token_elements(const sim_node *node) {
    const sim_tensor *counted = token_operand(node), *first = node->src[0];
    const int64_t tokens = counted->ne[outermost_axis(counted)];
    return max64(tensor_count(counted, 0), tensor_count(first, 0)) / tokens;
}

static bool may_start_chain(const sim_node *node) {
    const sim_tensor *counted = token_operand(node);
    return counted && tensor_count(counted, 0) >= LEAST_ELEMENTS && outermost_axis(counted) &&
           token_elements(node) <= LARGEST_TOKEN;
}

/* The tokens in a slice, or 0 if a token is too large. */
static int64_t choose_slice(const chain *c, int threads) {
    int64_t largest = 0, total = 0;
    for (int i = 0; i < c->count; i++) {
        largest = max64(largest, token_elements(c->links[i].node));
        total += token_elements(c->links[i].node);
    }
    if (largest > LARGEST_TOKEN) return 0;
    const int64_t even = ceil_div(c->tokens, PIECES_PER_THREAD * threads);
    return min64(max64(ceil_div(LEAST_PIECE, total), min64(even, SLICE / largest)), c->tokens);
}

static void size_own_memory(chain_job *job) {
    const int64_t counts[] = {job->slice, job->chain->tokens % job->slice};
    size_t largest = 0;
    for (int i = 0; i < job->chain->count; i++) {
        const op_spec *op = job->ops[job->chain->links[i].node->op];
        for (int j = 0; op->scratch_size && j < COUNT_OF(counts) && counts[j]; j++) {
            node_slice slice;
            largest =
                max64(largest, op->scratch_size(slice_link(job, i, 0, counts[j], NULL, &slice), 1));
        }
    }
    job->locals_size = job->chain->local_size * job->slice;
    job->own_size = job->locals_size + round_up(largest, CACHE_LINE);
}

static NOINLINE int run_chain(const sim_node *nodes, int64_t count, size_t room,
                              run_context *context) {
    const int threads = context->team.threads;
    chain c;
    if (!find_chain(nodes, count, context, &c)) return 0;
    chain_job job = {&c, chosen_target()->ops, choose_slice(&c, threads), .own = context->scratch,
                     .rounded = context->kept.data};
    for (; job.slice; job.slice /= 2) {
        size_own_memory(&job);
        if (job.own_size <= room / threads) break;
    }
    if (!job.slice) return 0;
    for (int i = 0; i < c.count; i++) forget_if_overwritten(&context->kept, nodes + i);
    if (c.product) {
        const sim_tensor *x = c.product->src[PRODUCT_X];
        const int type = c.product->src[PRODUCT_W]->type;
        job.rounded_size = tensor_count(x, 1) / c.tokens * rounded_row_size(type, x->ne[0]);
        keep_source(&context->kept, x, rounding_key(type));
    }
    parallel_for(&context->team, c.tokens, job.slice, run_slice, &job);
    return c.count;
}

static int run(const sim_node *nodes, int64_t count, fusion_state *state, run_context *context) {
    return may_start_chain(nodes) ? run_chain(nodes, count, state->scratch_size, context) : 0;
}

static void allow_for(const sim_node *nodes, int64_t count, int threads, sim_needs *needs) {
    for (const sim_node *node = nodes; node + 1 < nodes + count; node++) {
        if (!may_start_chain(node) || !(token_operand(node + 1) || is_block_product(node + 1)))
            continue;
        const op_spec *op = chosen_target()->ops[node->op];
        const size_t locals = LOCAL_OUTPUTS * max64(SLICE, token_elements(node)) * sizeof(float);
        const size_t own = locals + (op->scratch_size ? op->scratch_size(node, 1) : 0);
        needs->scratch = max64(needs->scratch, threads * round_up(own, CACHE_LINE));
    }
}

const fuser chains = {allow_for, run};
