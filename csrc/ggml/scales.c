/* From ggml 1.2, a product may carry the scale of its weights: one number, or one for each row of
 * the weights, each expert, or each row of each expert. The core multiplies the product's result by
 * it in nodes of their own. */
#include "ggml/plugin.h"
#include "ggml/rules/products.h"
#include "runtime/tensor.h"

enum { IDS = 2 };

static bool has_experts(const host_tensor *op) {
    return !strcmp(ggml.op_name(op->op), "MUL_MAT_ID");
}

const host_tensor *weight_scale(const host_tensor *op) {
    if (!op->src[MATRIX_SCALE] || !is_product(op)) return NULL;
    return op->src[has_experts(op) ? EXPERT_SCALE : MATRIX_SCALE];
}

static bool has_shape(const host_tensor *x, int64_t columns, int64_t rows) {
    return x->ne[0] == columns && x->ne[1] == rows && x->ne[2] == 1 && x->ne[3] == 1;
}

/* How many numbers the scale has for each expert. 0 if there are none, or it has another shape. */
static int64_t per_expert(const host_tensor *op) {
    const host_tensor *scale = weight_scale(op);
    if (!scale || !has_experts(op)) return 0;
    const int64_t experts = op->src[0]->ne[2];
    if (has_shape(scale, op->ne[0], experts)) return op->ne[0];
    return has_shape(scale, experts, 1) || has_shape(scale, 1, 1);
}

size_t scaling_room(const host_tensor *op) {
    const int64_t width = per_expert(op);
    return width ? (size_t)(width * (op->src[0]->ne[2] + 1 + op->ne[1] * op->ne[2])) * sizeof(float)
                 : 0;
}

static sim_tensor with_rank(sim_tensor x, int rank) {
    x.rank = rank;
    for (int axis = rank; axis < SIM_MAX_RANK; axis++) x.nb[axis] = 0;
    return x;
}

static void make_node(const char *name, sim_tensor out, sim_tensor first, const sim_tensor *second,
                      sim_node *node, operands *storage) {
    const translation t = {NULL, node, storage->src, storage->dst};
    *node = (sim_node){.op = sim_op_id(name)};
    set_output(&t, 0, out);
    set_source(&t, 0, first);
    if (second) set_source(&t, 1, *second);
}

/* Two nodes that leave the scale of each slot's expert in `room`. An id of -1 picks a last row of
 * zeros, so its result stays zero whatever the scale holds. */
static sim_tensor pick_scales(const host_tensor *op, sim_tensor scale, void *room, sim_node *nodes,
                              operands *storage) {
    const int64_t width = per_expert(op), experts = op->src[0]->ne[2];
    if (!has_shape(weight_scale(op), width, experts)) {
        scale.nb[1] = scale.ne[0] == 1 ? 0 : scale.nb[0];
        scale.ne[0] = 1, scale.ne[1] = experts;
    }
    const sim_tensor floats = {.data = room, .type = scale.type, .nb = {sizeof(float)}};
    const sim_tensor padded = dense_part(floats, 0, SHAPE(width, experts + 1));
    const sim_tensor picked =
        dense_part(floats, tensor_count(&padded, 0), SHAPE(width, op->ne[1], op->ne[2]));
    sim_tensor ids;
    describe(op->src[IDS], &ids);
    ids = with_rank(ids, 2);
    make_node("PAD", padded, scale, NULL, &nodes[0], &storage[0]);
    make_node("GATHER", with_rank(picked, 3), with_rank(padded, 2), &ids, &nodes[1], &storage[1]);
    return picked;
}

int translate_scaling(const host_tensor *op, void *room, sim_node *nodes, operands *storage) {
    const host_tensor *given = weight_scale(op);
    if (!given) return 0;
    sim_tensor scale, result;
    /* With the Hadamard hint, ggml's CPU backend uses the scale on some paths and not on others. */
    if (!describe(given, &scale) || scale.type != TYPE_f32 || op->words[PRODUCT_HINT]) return -1;
    const int last = per_expert(op) ? 2 : 0; /* after the two nodes of pick_scales */
    if (last)
        scale = pick_scales(op, scale, room, nodes, storage);
    else if (has_experts(op) || !(has_shape(given, 1, 1) || has_shape(given, op->ne[0], 1)))
        return -1;
    describe(op, &result);
    make_node("MUL", result, result, &scale, &nodes[last], &storage[last]);
    return last + 1;
}

bool supports_scaling(const host_tensor *op) {
    sim_node nodes[MOST_SCALING_NODES];
    operands storage[MOST_SCALING_NODES];
    const int count = translate_scaling(op, NULL, nodes, storage);
    for (int i = 0; i < count; i++)
        if (sim_supports(&nodes[i], NULL) != SIM_OK) return false;
    return count >= 0;
}
