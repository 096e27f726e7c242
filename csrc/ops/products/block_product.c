/* Rounds the activations to 8 bits, once for each rounding that the weights want, and then shares
 * out the parts of all the products as one list. */
#include "ops/products/block_product.h"

#include "ops/products/block_gating.h"
#include "ops/products/block_rounding.h"
#include "ops/products/block_split.h"

typedef struct {
    block_job jobs[MOST_TOGETHER];
    int64_t ends[MOST_TOGETHER]; /* of each job's pieces in the list */
    gating gating;
    expert_routes routes;
    strip_scratch *strips; /* for each thread, like `gates` */
    gating_scratch *gates;
    char *spare; /* for the roundings that are not kept */
    size_t rounded_size;
    int64_t slices; /* along k, of a product by itself */
    float *partials;
} group_job;

static int weight_type(const product_group *group, int i) {
    return group->nodes[i]->src[PRODUCT_W]->type;
}

/* The first product that reads the same rounding as the i-th. */
static int first_alike(const product_group *group, int i) {
    int first = 0;
    while (first < i &&
           rounding_key(weight_type(group, first)) != rounding_key(weight_type(group, i)))
        first++;
    return first;
}

static size_t kept_size(const sim_node *node) {
    const sim_tensor *x = node->src[PRODUCT_X];
    return tensor_count(x, 1) * rounded_row_size(node->src[PRODUCT_W]->type, x->ne[0]);
}

static void lay_out(const product_group *group, int threads, scratch_layout *layout,
                    group_job *job) {
    bool tiled = false;
    int roundings = 0;
    job->rounded_size = 0;
    for (int i = 0; i < group->count; i++) {
        tiled |= may_be_tiled(group->nodes[i]);
        roundings += first_alike(group, i) == i;
        job->rounded_size =
            max64(job->rounded_size, round_up(kept_size(group->nodes[i]), CACHE_LINE));
    }
    job->strips = tiled ? scratch_take(layout, threads * sizeof *job->strips) : NULL;
    job->gates = group->gated && tiled ? scratch_take(layout, threads * sizeof *job->gates) : NULL;
    job->spare = scratch_take(layout, (roundings - 1) * job->rounded_size);
    const sim_node *first = group->nodes[0];
    if (first->src[PRODUCT_IDS]) job->routes = take_routes(first, layout);
    job->slices = group->count == 1 ? depth_slices(first, threads) : 1;
    if (job->slices > 1)
        job->partials =
            scratch_take(layout, job->slices * tensor_count(first->dst[0], 0) * sizeof(float));
}

size_t block_group_scratch(const product_group *group, int threads) {
    scratch_layout layout = {0};
    group_job job;
    lay_out(group, threads, &layout, &job);
    return layout.size;
}

/* Gives where each product finds its activations. One rounding is kept for later nodes: the one
 * that is there already, if any product wants it. */
static void round_for(const product_group *group, const group_job *job, run_context *context,
                      char **activations) {
    const sim_tensor *x = group->nodes[0]->src[PRODUCT_X];
    int keeper = group->count - 1, count = 0;
    while (keeper && rounding_key(weight_type(group, keeper)) != context->kept.format) keeper--;
    keeper = first_alike(group, keeper);
    rounding roundings[MOST_TOGETHER];
    char *spare = job->spare;
    for (int i = 0; i < group->count; i++) {
        const int first = first_alike(group, i), type = weight_type(group, i);
        activations[i] = first < i ? activations[first] : i == keeper ? context->kept.data : spare;
        if (first < i || (i == keeper && keep_source(&context->kept, x, rounding_key(type))))
            continue;
        roundings[count++] = (rounding){type, activations[i]};
        if (i != keeper) spare += job->rounded_size;
    }
    round_activations(x, roundings, count, &context->team);
}

static void multiply_pieces(const void *argument, int64_t begin, int64_t end, int thread) {
    const group_job *group = argument;
    strip_scratch *strip = group->strips ? group->strips + thread : NULL;
    for (int i = 0; begin < end; begin++) {
        while (begin >= group->ends[i]) i++;
        const block_job *job = &group->jobs[i];
        const int64_t first = (begin - (i ? group->ends[i - 1] : 0)) * job->grain;
        const int64_t last = min64(first + job->grain, job->count);
        if (group->gating.jobs && !i)
            gate_parts(&group->gating, first, last, strip,
                       group->gates ? group->gates + thread : NULL);
        else
            multiply_parts(job, first, last, strip);
    }
}

/* With few columns memory is the limit, and it is read faster from one matrix at a time. */
bool are_worth_gating(const sim_node *gate, const sim_node *up) {
    const sim_tensor *w = gate->src[PRODUCT_W], *ids = gate->src[PRODUCT_IDS];
    return same_shape(w, up->src[PRODUCT_W], 0) && may_be_tiled(gate) &&
           (!ids || tensor_count(ids, 0) >= GATED_EXPERT_COLUMNS * w->ne[2]);
}

void multiply_block_group(const product_group *group, run_context *context) {
    const int threads = context->team.threads;
    const sim_tensor *ids = group->nodes[0]->src[PRODUCT_IDS];
    group_job job;
    char *activations[MOST_TOGETHER];
    lay_out(group, threads, &(scratch_layout){.base = context->scratch}, &job);
    round_for(group, &job, context, activations);
    if (ids) find_routes(group->nodes[0], MAX_BAND, TILE_COLUMNS, &job.routes);
    int64_t pieces = 0;
    for (int i = 0; i < group->count; i++) {
        const bool gated = group->gated && i < 2;
        job.jobs[i] =
            plan_block_job(group->nodes[i], activations[i], ids ? &job.routes : NULL, threads);
        if (!gated || !i) pieces += ceil_div(job.jobs[i].count, job.jobs[i].grain);
        job.ends[i] = pieces;
        if (ids && job.routes.column_count < tensor_count(ids, 0))
            clear_skipped_rows(ids, group->nodes[i]->dst[0]);
    }
    if (job.slices > 1) return multiply_slices(job.jobs, job.slices, job.partials, &context->team);
    job.gating = group->gated ? plan_gating(group->gated, job.jobs) : (gating){0};
    parallel_for(&context->team, pieces, 1, multiply_pieces, &job);
}

static sim_status check(const sim_node *node, sim_error *error) {
    SUPPORT(type_is_float(node->src[PRODUCT_X]->type),
            "no kernel for %s weights with %s activations", type_name(node->src[PRODUCT_W]->type),
            type_name(node->src[PRODUCT_X]->type));
    SUPPORT(type_is_float(node->dst[0]->type), "no kernel for block-type weights with a %s output",
            type_name(node->dst[0]->type));
    SUPPORT(!node->params[TILE_M] && !node->params[SPLIT_K],
            "cube tiles need weights of a plain type");
    return SIM_OK;
}

static size_t scratch_size(const sim_node *node, int threads) {
    return block_group_scratch(&(product_group){.nodes = {node}, .count = 1}, threads);
}

static sim_status run(const sim_node *node, run_context *context) {
    multiply_block_group(&(product_group){.nodes = {node}, .count = 1}, context);
    return SIM_OK;
}

const product_method block_product = {check, scratch_size, kept_size, run};
