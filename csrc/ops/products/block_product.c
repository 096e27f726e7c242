/* MUL_MAT on block-type weights: rounds the activations to 8 bits, then shares out the panels.
 * Each row of x is a column of the product. */
#include "ops/products/block_product.h"

#include "kernels/convert.h"
#include "ops/products/block_bundles.h"

typedef struct {
    block_operands operands;
    int64_t columns;     /* that meet each matrix */
    int64_t band, bands; /* of those columns */
    int64_t strips;      /* of a matrix */
    strip_scratch *scratch;
} product;

static void round_activations(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const block_operands *p = job;
    const sim_tensor *x = p->x;
    const int64_t runs = ceil_div(p->k, ROUNDING_RUN);
    float widened[ROUNDING_RUN];
    for (int64_t i = begin; i < end; i++) {
        const int64_t c = i / runs, first = i % runs * ROUNDING_RUN;
        const int64_t count = min64(ROUNDING_RUN, p->k - first);
        const void *values = tensor_at(x, 1, c) + first * x->nb[0];
        if (x->type != TYPE_f32 || !rows_are_dense(x)) {
            row_to_f32(x->type, values, x->nb[0], widened, count);
            values = widened;
        }
        quantize_activations(p->kernels.activations, values, count,
                             p->activations + c * p->column_size +
                                 rounded_size(p->kernels.activations, first));
    }
}

block_operands prepare_blocks(const sim_node *node, run_context *context) {
    const sim_tensor *w = node->src[PRODUCT_W], *x = node->src[PRODUCT_X];
    block_operands p = {.w = w,
                        .x = x,
                        .out = node->dst[0],
                        .kernels = kernels_for(w->type),
                        .activations = context->kept.data,
                        .k = w->ne[0]};
    p.column_size = rounded_size(p.kernels.activations, p.k);
    /* An expanded chunk stays in L1, even the last, which may be a little longer. */
    const int64_t room = min64(MAX_CHUNK_BYTES, cpu_caches()->l1 * 3 / 4);
    const int64_t fitting = room / (p.kernels.strip_vectors * VEC_BYTES) * 32;
    p.chunk = max64(1, (fitting - CHUNK_SLACK) / SEGMENT) * SEGMENT;

    if (p.k && !keep_source(&context->kept, x, activation_key(p.kernels.activations)))
        parallel_for(&context->team, tensor_count(x, 1) * ceil_div(p.k, ROUNDING_RUN),
                     ROUNDING_PIECE / min64(p.k, ROUNDING_RUN), round_activations, &p);
    return p;
}

static const char *matrix_for(const block_operands *p, int64_t c) {
    return tensor_shared_at(p->w, p->x, 2, c / p->x->ne[1]);
}

static void multiply_bundles(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const product *p = job;
    const int64_t bundles = bundle_count(p->operands.w->ne[1]);
    while (begin < end) {
        const int64_t c = begin / bundles * p->columns;
        const char *matrix = matrix_for(&p->operands, c);
        for (int64_t i = begin % bundles; i < bundles && begin < end; i++, begin++)
            multiply_bundle(&p->operands, matrix, i, c, c + p->columns);
    }
}

static void multiply_strips(const void *job, int64_t begin, int64_t end, int thread) {
    const product *p = job;
    for (int64_t i = begin; i < end; i++) {
        const int64_t band = i / p->strips, base = band / p->bands * p->columns;
        const int64_t c = base + band % p->bands * p->band;
        multiply_strip(&p->operands, matrix_for(&p->operands, c), i % p->strips * STRIP_ROWS, c,
                       min64(c + p->band, base + p->columns), p->scratch + thread);
    }
}

static void run_tiled(product *p, int64_t matrices, thread_team *team) {
    p->strips = ceil_div(p->operands.w->ne[1], STRIP_ROWS);
    const int64_t wanted = ceil_div(TILED_PIECES_PER_THREAD * team->threads, p->strips * matrices);
    p->bands = max64(ceil_div(p->columns, MAX_BAND), min64(wanted, p->columns / MIN_BAND));
    p->band = round_up(ceil_div(p->columns, p->bands), TILE_COLUMNS);
    p->bands = ceil_div(p->columns, p->band);
    parallel_for(team, matrices * p->bands * p->strips,
                 TILED_PIECE / (STRIP_ROWS * p->band * p->operands.k), multiply_strips, p);
}

static sim_status run(const sim_node *node, run_context *context) {
    const sim_tensor *w = node->src[PRODUCT_W], *x = node->src[PRODUCT_X];
    product p = {.operands = prepare_blocks(node, context),
                 .columns = rows_per_matrix(w, x),
                 .scratch = (strip_scratch *)context->scratch};
    const int64_t matrices = tensor_count(x, 1) / p.columns;
    if (is_tiled(&p.operands.kernels, w->ne[0], p.columns))
        run_tiled(&p, matrices, &context->team);
    else
        parallel_for(&context->team, matrices * bundle_count(w->ne[1]),
                     DIRECT_PIECE / (BUNDLE_PANELS * LANES * w->ne[0] + 1), multiply_bundles, &p);
    return SIM_OK;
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
    const sim_tensor *w = node->src[PRODUCT_W];
    const block_kernels kernels = kernels_for(w->type);
    const bool tiled = is_tiled(&kernels, w->ne[0], rows_per_matrix(w, node->src[PRODUCT_X]));
    return tiled ? threads * sizeof(strip_scratch) : 0;
}

static size_t kept_size(const sim_node *node) {
    const sim_tensor *x = node->src[PRODUCT_X];
    return tensor_count(x, 1) *
           rounded_size(kernels_for(node->src[PRODUCT_W]->type).activations, x->ne[0]);
}

const product_method block_product = {check, scratch_size, kept_size, run};
