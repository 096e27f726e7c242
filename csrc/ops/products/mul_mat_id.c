/* MUL_MAT_ID: out[t][u] = w[ids[t][u]] times x[t][u], for token t's slot u. */
#include "ops/indices.h"
#include "ops/ops.h"
#include "ops/products/expert_routes.h"
#include "ops/products/plain_experts.h"

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *w = node->src[PRODUCT_W], *x = node->src[PRODUCT_X],
                     *ids = node->src[PRODUCT_IDS];
    const sim_tensor *out = node->dst[0];
    SUPPORT(type_is_index(ids->type), "ids must be i32 or i64, not %s", type_name(ids->type));
    SUPPORT(type_is_float(x->type), "no kernel for %s activations", type_name(x->type));
    REQUIRE(tensor_count(w, 3) * tensor_count(x, 3) * tensor_count(ids, 2) * tensor_count(out, 3) ==
                1,
            "w, x and the output have three axes, and ids has two");
    REQUIRE(w->ne[0] == x->ne[0] && out->ne[0] == w->ne[1] && out->ne[1] == ids->ne[0] &&
                out->ne[2] == ids->ne[1] && x->ne[2] == ids->ne[1] && divides_shape(x, out, 1),
            "the shapes of w, x, ids and the output do not agree");
    expert_product p;
    return method_for(w)->check(describe_expert(&p, node, w->ne[1], 1), error);
}

static sim_status check_values(const sim_node *node, run_context *context) {
    return check_indices(node->src[PRODUCT_IDS], SKIPPED, node->src[PRODUCT_W]->ne[2], context);
}

static bool has_blocks(const sim_node *node) { return type_is_block(node->src[PRODUCT_W]->type); }

static size_t scratch_size(const sim_node *node, int threads) {
    return (has_blocks(node) ? block_product.scratch_size : plain_experts_scratch)(node, threads);
}

static size_t kept_size(const sim_node *node) {
    return has_blocks(node) ? block_product.kept_size(node) : 0;
}

static sim_status run(const sim_node *node, run_context *context) {
    if (has_blocks(node)) return block_product.run(node, context);
    multiply_plain_experts(node, context);
    return SIM_OK;
}

const op_spec op_mul_mat_id = {
    .name = "MUL_MAT_ID",
    .sources = {"w", "x", "ids"},
    .packed_weights = true,
    .params = {[ROUND_ACTIVATIONS] = "round_activations"},
    .check = check,
    .check_values = check_values,
    .scratch_size = scratch_size,
    .kept_size = kept_size,
    .run = run,
};
