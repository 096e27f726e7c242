#include "ops/products/block_job.h"

static block_operands operands_of(const sim_node *node, char *activations) {
    const sim_tensor *w = node->src[PRODUCT_W];
    block_operands p = {.w = w,
                        .x = node->src[PRODUCT_X],
                        .out = node->dst[0],
                        .kernels = kernels_for(w->type),
                        .activations = activations,
                        .k = w->ne[0]};
    p.column_size = rounded_size(p.kernels.activations, p.k);
    /* An expanded chunk stays in L1, even the last, which may be a little longer. */
    const int64_t room = min64(MAX_CHUNK_BYTES, cpu_caches()->l1 * 3 / 4);
    const int64_t fitting = room / (p.kernels.strip_vectors * VEC_BYTES) * 32;
    p.chunk = max64(1, (fitting - CHUNK_SLACK) / SEGMENT) * SEGMENT;
    return p;
}

bool may_be_tiled(const sim_node *node) {
    const sim_tensor *w = node->src[PRODUCT_W];
    const block_kernels kernels = kernels_for(w->type);
    return is_tiled(&kernels, w->ne[0],
                    node->src[PRODUCT_IDS] ? tensor_count(node->dst[0], 1)
                                           : rows_per_matrix(w, node->src[PRODUCT_X]));
}

/* Narrower bands repeat the expanding of weights, so only threads that would lack work get them. */
static void cut_columns(block_job *job, int64_t matrices, int threads) {
    const int64_t wanted = ceil_div(TILED_PIECES_PER_THREAD * threads, job->band_parts * matrices);
    job->bands = max64(ceil_div(job->columns, MAX_BAND), min64(wanted, job->columns / MIN_BAND));
    job->width = round_up(ceil_div(job->columns, job->bands), TILE_COLUMNS);
    job->bands = ceil_div(job->columns, job->width);
}

block_job plan_block_job(const sim_node *node, char *activations, const expert_routes *routes,
                         int threads) {
    const sim_tensor *w = node->src[PRODUCT_W], *x = node->src[PRODUCT_X];
    block_job job = {operands_of(node, activations), .bands = 1};
    job.width = job.columns = routes ? routes->widest : rows_per_matrix(w, x);
    job.tiled = is_tiled(&job.operands.kernels, w->ne[0], job.columns);
    const int64_t rows = job.tiled ? STRIP_ROWS : BUNDLE_PANELS * LANES;
    job.band_parts = ceil_div(w->ne[1], rows);
    if (routes) {
        job.listed = routes->bands;
        job.operands.routes = routes->routes;
        job.count = routes->band_count * job.band_parts;
        job.width = ceil_div(routes->column_count, max64(routes->band_count, 1));
    } else {
        const int64_t matrices = tensor_count(x, 1) / job.columns;
        if (job.tiled) cut_columns(&job, matrices, threads);
        job.count = matrices * job.bands * job.band_parts;
    }
    job.grain = job.tiled && !routes
                    ? TILED_PIECE / (rows * job.width * w->ne[0])
                    : DIRECT_PIECE / (rows * w->ne[0] * (job.tiled ? job.width : 1) + 1);
    job.grain = max64(job.grain, 1);
    return job;
}

band_operands band_at(const block_job *job, int64_t index) {
    const block_operands *p = &job->operands;
    if (job->listed) {
        const band *b = &job->listed[index];
        return (band_operands){tensor_at(p->w, 2, b->expert), b->begin, b->end,
                               is_tiled(&p->kernels, p->k, b->end - b->begin)};
    }
    const int64_t offset = take_digit(&index, job->bands) * job->width, base = index * job->columns;
    return (band_operands){tensor_shared_at(p->w, p->x, 2, base / p->x->ne[1]), base + offset,
                           base + min64(offset + job->width, job->columns), job->tiled};
}

void multiply_parts(const block_job *job, int64_t begin, int64_t end, strip_scratch *scratch) {
    while (begin < end) {
        const band_operands b = band_at(job, begin / job->band_parts);
        for (int64_t i = begin % job->band_parts; i < job->band_parts && begin < end; i++, begin++)
            if (b.tiled)
                multiply_strip(&job->operands, b.matrix, i * STRIP_ROWS, b.begin, b.end, scratch);
            else if (bundle_of_part(job, i) >= 0)
                multiply_bundle(&job->operands, b.matrix, bundle_of_part(job, i), b.begin, b.end);
    }
}
