/* Each row of x is rounded once, however many experts it meets, and nothing is gathered. The
 * threads then share one list of every strip of every expert that was chosen. */
#include "ops/products/block_experts.h"

#include "ops/products/block_bundles.h"
#include "ops/products/block_product.h"

/* Columns [begin, end) meet one expert. */
typedef struct {
    const char *matrix;
    int64_t begin, end;
} band;

typedef struct {
    block_operands operands;
    column_route *routes;
    band *bands;
    int64_t strips; /* of a matrix */
    strip_scratch *scratch;
} experts_job;

static void lay_out(const sim_node *node, int threads, scratch_layout *layout, experts_job *job) {
    const int64_t slots = tensor_count(node->dst[0], 1);
    job->routes = scratch_take(layout, slots * sizeof(column_route));
    job->bands = scratch_take(layout, slots * sizeof(band));
    job->scratch = scratch_take(layout, threads * sizeof(strip_scratch));
}

size_t block_experts_scratch(const sim_node *node, int threads) {
    scratch_layout layout = {0};
    lay_out(node, threads, &layout, &(experts_job){0});
    return layout.size;
}

static void multiply_strips(const void *argument, int64_t begin, int64_t end, int thread) {
    const experts_job *job = argument;
    for (int64_t i = begin; i < end; i++) {
        const band *columns = job->bands + i / job->strips;
        const block_operands *p = &job->operands;
        const int64_t strip = i % job->strips;
        if (is_tiled(&p->kernels, p->k, columns->end - columns->begin)) {
            multiply_strip(p, columns->matrix, strip * STRIP_ROWS, columns->begin, columns->end,
                           job->scratch + thread);
            continue;
        }
        /* A matrix has fewer bundles than strips, so each strip stands for one or none. */
        const int64_t bundles = bundle_count(p->w->ne[1]), index = strip * bundles / job->strips;
        if (index < (strip + 1) * bundles / job->strips)
            multiply_bundle(p, columns->matrix, index, columns->begin, columns->end);
    }
}

void multiply_block_experts(const sim_node *node, slot_lists slots, run_context *context) {
    const sim_tensor *w = node->src[PRODUCT_W];
    const int64_t used = node->dst[0]->ne[1], given = node->src[PRODUCT_X]->ne[1]; /* by a token */
    experts_job job = {prepare_blocks(node, context), .strips = ceil_div(w->ne[1], STRIP_ROWS)};
    lay_out(node, context->team.threads, &(scratch_layout){.base = context->scratch}, &job);
    job.operands.routes = job.routes;
    int64_t columns = 0, bands = 0;
    for (int64_t expert = 0; expert < w->ne[2]; expert++) {
        int64_t c = columns;
        for (int64_t slot = slots.first[expert]; slot >= 0; slot = slots.next[slot])
            job.routes[columns++] = (column_route){slot / used * given + slot % given, slot};
        if (c == columns) continue;
        const int64_t width =
            round_up(ceil_div(columns - c, ceil_div(columns - c, MAX_BAND)), TILE_COLUMNS);
        for (; c < columns; c += width)
            job.bands[bands++] = (band){tensor_at(w, 2, expert), c, min64(c + width, columns)};
    }
    if (!bands) return;
    const int64_t work = STRIP_ROWS * w->ne[0] * ceil_div(columns, bands);
    parallel_for(&context->team, bands * job.strips, DIRECT_PIECE / (work + 1), multiply_strips,
                 &job);
}
