#include "ops/fusion/links.h"

#include "ops/ops.h"

const sim_tensor *token_operand(const sim_node *node) {
    switch (node->op) {
#define X(name, ...) case OP_##name:
        ALL_MAPS(X)
#undef X
    case OP_add_id:
    case OP_rms_norm:
    case OP_norm:
    case OP_l2_norm:
    case OP_sum_rows:
    case OP_rope:
    case OP_soft_max:
    case OP_argsort:
    case OP_top_k:
    case OP_get_rows:
        return node->dst[0];
    case OP_set_rows:
        return node->src[0];
    default:
        return NULL;
    }
}

link_operand make_operand(const sim_tensor *t, int axis) {
    if (!t) return (link_operand){.axis = ABSENT, .producer = -1};
    link_operand operand = {*t, axis, .all = span_of(t), .producer = -1};
    if (axis != WHOLE) operand.tensor.ne[axis] = 1;
    operand.first = span_of(&operand.tensor);
    return operand;
}

/* ROPE's positions, which come axis by axis, with a row for each axis. */
static bool positions_by_axis(const sim_tensor *positions, int64_t tokens, sim_tensor *rows) {
    *rows = *positions;
    if (positions->ne[0] == tokens) return true;
    rows->rank = 2;
    rows->ne[0] = tokens;
    rows->ne[1] = positions->ne[0] / tokens;
    rows->nb[1] = tokens * positions->nb[0];
    return tensor_count(positions, 1) == 1;
}

bool make_link(const sim_node *node, int64_t tokens, chain_link *link) {
    const sim_tensor *counted = token_operand(node);
    const int axis = counted ? outermost_axis(counted) : 0;
    if (!axis || counted->ne[axis] != tokens || !tensor_count(counted, 0)) return false;
    const sim_tensor *operands[] = {node->src[0], node->src[1], node->src[2], node->dst[0]};
    int axes[] = {axis, WHOLE, WHOLE, axis};
    sim_tensor positions;
    switch (node->op) {
    case OP_rope:
        if (axis != 2 || !positions_by_axis(operands[1], tokens, &positions)) return false;
        operands[1] = &positions, axes[1] = 0;
        break;
    case OP_add_id:
        axes[2] = axis - 1;
        break;
    case OP_get_rows:
        if (axis == 1) return false; /* the rows of one matrix, and so no token's own */
        axes[1] = axis - 1;
        break;
    case OP_set_rows:
        if (axis != 1) return false;
        axes[1] = 0, axes[LINK_OUTPUT] = WHOLE;
        break;
    case OP_soft_max:
        if (operands[1] || operands[2]) return false; /* their terms depend on the head's number */
        break;
    default:
        if (operands[1] && operands[1]->ne[axis] != 1) axes[1] = axis;
    }
    for (int i = 0; i < LINK_OPERANDS; i++) {
        if (operands[i] && axes[i] != WHOLE && operands[i]->ne[axes[i]] != tokens) return false;
        link->operands[i] = make_operand(operands[i], axes[i]);
    }
    link->node = node;
    return true;
}
