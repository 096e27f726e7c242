/* RMS_NORM and NORM, alone or fused with the MUL by a row of weights that usually follows. */
#include "kernels/normalize.h"
#include "ops/flat.h"
#include "ops/ops.h"

enum { EPS };
enum { PIECE = 16384 };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[0], *y = node->dst[0];
    SUPPORT(type_is_float(x->type) && type_is_float(y->type), "x is %s", type_name(x->type));
    REQUIRE(same_shape(x, y, 0), "the output must have the shape of x");
    REQUIRE(node->params[EPS] >= 0, "eps is %g; it must not be negative", node->params[EPS]);
    return SIM_OK;
}

static size_t staged_size(const sim_tensor *x) {
    return round_up(x->ne[0] * sizeof(float), CACHE_LINE);
}
static size_t scratch_size(const sim_node *node, int threads) {
    return threads * staged_size(node->src[0]);
}

typedef struct {
    sim_tensor x, y;
    const sim_node *node;
    const float *weights;
    char *scratch;
} norm_job;

static void normalize_rows(const void *argument, int64_t begin, int64_t end, int thread) {
    const norm_job *job = argument;
    const sim_node *node = job->node;
    const int64_t width = node->src[0]->ne[0];
    float *staged = (float *)(job->scratch + thread * staged_size(node->src[0]));
    for (int64_t first = begin * width; first < end * width; first += width) {
        float *y = floats_place(&job->y, first, width, staged);
        normalize_row(read_floats(&job->x, first, width, staged), job->weights, y, width,
                      node->op == OP_norm, (float)node->params[EPS]);
        if (y == staged) write_floats(&job->y, first, width, y);
    }
}

static void normalize(const sim_node *node, const float *weights, const sim_tensor *y,
                      run_context *context) {
    const norm_job job = {flattened(node->src[0]), flattened(y), node, weights, context->scratch};
    parallel_for(&context->team, tensor_count(y, 1), PIECE / (y->ne[0] + 64), normalize_rows, &job);
}

static sim_status run(const sim_node *node, run_context *context) {
    normalize(node, NULL, node->dst[0], context);
    return SIM_OK;
}

static bool run_fused(const sim_node *node, const sim_node *next, run_context *context) {
    const sim_tensor *x = node->src[0], *normed = node->dst[0], *y = next->dst[0];
    if (next->op != OP_mul || normed->type != TYPE_f32 || !same_view(next->src[0], normed))
        return false;
    const sim_tensor *weights = next->src[1];
    if (weights->type != TYPE_f32 || !rows_are_dense(weights) || weights->ne[0] != x->ne[0] ||
        tensor_count(weights, 1) != 1 || tensors_overlap(weights, normed))
        return false;
    /* A host may have given x's memory to the product. */
    if (tensors_overlap(x, y) && !same_view(x, y)) return false;
    normalize(node, weights->data, y, context);
    return true;
}

#define NORM_OP(NAME)                                                                              \
    {                                                                                              \
        .name = NAME, .sources = {"x"}, .in_place = true, .params = {[EPS] = "eps"},               \
        .check = check, .scratch_size = scratch_size, .run = run, .run_fused = run_fused           \
    }

const op_spec op_rms_norm = NORM_OP("RMS_NORM"), op_norm = NORM_OP("NORM");
