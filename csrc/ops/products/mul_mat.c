/* MUL_MAT: out = x times the transpose of w, whose outer axes broadcast by division. */
#include "kernels/convert.h"
#include "kernels/hadamard.h"
#include "ops/ops.h"
#include "ops/products/product.h"
#include "ops/products/tuning.h"

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *w = node->src[PRODUCT_W], *x = node->src[PRODUCT_X], *out = node->dst[0];
    REQUIRE(w->ne[0] == x->ne[0], "rows of w have %lld elements, but rows of x have %lld",
            (long long)w->ne[0], (long long)x->ne[0]);
    REQUIRE(divides_shape(w, x, 2), "the outer axes of w do not divide those of x");
    REQUIRE(out->ne[0] == w->ne[1] && same_shape(out, x, 1),
            "the output must have x's shape, with a row element for each row of w");
    return method_for(w)->check(node, error);
}

static bool transforms(const sim_node *node) {
    const sim_tensor *w = node->src[PRODUCT_W], *out = node->dst[0];
    const int64_t k = w->ne[0];
    return node->params[HADAMARD] && w->ne[1] == k && k >= LANES && !(k & (k - 1)) &&
           out->type == TYPE_f32 && rows_are_dense(out);
}

static void transform_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_node *node = job;
    const sim_tensor *x = node->src[PRODUCT_X];
    for (int64_t row = begin; row < end; row++) {
        const void *from = tensor_at(x, 1, row);
        float *to = (float *)tensor_at(node->dst[0], 1, row);
        if (x->type != TYPE_f32 || !rows_are_dense(x)) {
            row_to_f32(x->type, from, x->nb[0], to, x->ne[0]);
            from = to;
        }
        hadamard_transform(from, to, x->ne[0]);
    }
}

static size_t scratch_size(const sim_node *node, int threads) {
    return method_for(node->src[PRODUCT_W])->scratch_size(node, threads);
}

static size_t kept_size(const sim_node *node) {
    const product_method *method = method_for(node->src[PRODUCT_W]);
    return method->kept_size ? method->kept_size(node) : 0;
}

static sim_status run(const sim_node *node, run_context *context) {
    if (!transforms(node)) return method_for(node->src[PRODUCT_W])->run(node, context);
    const sim_tensor *x = node->src[PRODUCT_X];
    parallel_for(&context->team, tensor_count(x, 1), CONVERTING_PIECE / x->ne[0], transform_rows,
                 node);
    return SIM_OK;
}

const op_spec op_mul_mat = {
    .name = "MUL_MAT",
    .sources = {"w", "x"},
    .packed_weights = true,
    .params = {[ROUND_ACTIVATIONS] = "round_activations",
               [SPLIT_K] = "split_k",
               [TILE_M] = "tile_m",
               [TILE_K] = "tile_k",
               [TILE_N] = "tile_n",
               [HADAMARD] = "hadamard"},
    .check = check,
    .scratch_size = scratch_size,
    .kept_size = kept_size,
    .run = run,
};
