/* The ops that carry one source on past its edges. Their parameters run innermost axis first. */
#include "ops/movement/arrange.h"
#include "ops/ops.h"

/* ROLL's shift is in LEFT's slots. What a pad adds on the right follows from the output's shape. */
enum { LEFT, VALUE = LEFT + SIM_MAX_RANK, CIRCULAR };

static edge_rule edges_of(const sim_node *node) {
    if (node->op == OP_pad_reflect_1d) return EDGE_REFLECT;
    return node->op == OP_pad && !node->params[CIRCULAR] ? EDGE_CONSTANT : EDGE_WRAP;
}

static sim_status check_value(const sim_node *node, sim_error *error) {
    uint64_t bytes;
    SUPPORT(!type_is_block(node->dst[0]->type), "no kernel fills a block type");
    SUPPORT(encode_element(node->dst[0]->type, node->params[VALUE], &bytes),
            "no kernel writes this value as %s", type_name(node->dst[0]->type));
    return SIM_OK;
}

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[0], *out = node->dst[0];
    SUPPORT_PLAIN_MOVE(x, out);
    REQUIRE(x->rank <= out->rank, "the output has fewer axes than x");
    REQUIRE(are_integers(node->params + LEFT, SIM_MAX_RANK), "an offset is out of range");
    REQUIRE(edges_of(node) == EDGE_CONSTANT || tensor_count(x, 0) || !tensor_count(out, 0),
            "x is empty, so there is nothing to repeat");
    return check_value(node, error);
}

static uint64_t value_of(const sim_node *node) {
    uint64_t bytes;
    encode_element(node->dst[0]->type, node->params[VALUE], &bytes);
    return bytes;
}

static sim_status run(const sim_node *node, run_context *context) {
    arrangement plan = {node->dst[0],          edges_of(node), value_of(node),
                        outgrows_caches(node), .count = 1,     .parts = {{.from = node->src[0]}}};
    for (int axis = 0; axis < SIM_MAX_RANK; axis++)
        plan.parts->offset[axis] = (int64_t)node->params[LEFT + axis];
    arrange(&context->team, &plan);
    return SIM_OK;
}

static sim_status fill(const sim_node *node, run_context *context) {
    fill_tensor(&context->team, node->dst[0], value_of(node));
    return SIM_OK;
}

#define EXTENDS .sources = {"x"}, .check = check, .run = run
const op_spec op_repeat = {.name = "REPEAT", EXTENDS};
const op_spec op_roll = {.name = "ROLL", .params = {[LEFT] = "shift"}, EXTENDS};
const op_spec op_pad = {.name = "PAD",
                        .params = {[LEFT] = "left", [VALUE] = "value", [CIRCULAR] = "circular"},
                        EXTENDS};
const op_spec op_pad_reflect_1d = {.name = "PAD_REFLECT_1D", .params = {[LEFT] = "left"}, EXTENDS};

/* It never reads x, which only lends its shape. */
const op_spec op_fill = {.name = "FILL",
                         .sources = {"x"},
                         .in_place = true,
                         .params = {[VALUE] = "value"},
                         .check = check_value,
                         .run = fill};
