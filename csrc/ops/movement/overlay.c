/* SET and ACC: x, with `values` written over or added to a window of it. */
#include "ops/movement/arrange.h"
#include "ops/ops.h"

enum { X, VALUES };
/* Both count elements of the contiguous output, and the strides run innermost first. */
enum { OFFSET, STRIDES };

static sim_tensor overlaid_part(const sim_node *node) {
    const int size = type_bytes(node->dst[0]->type);
    sim_tensor window = *node->src[VALUES];
    window.data = (void *)((uintptr_t)node->dst[0]->data + (int64_t)node->params[OFFSET] * size);
    for (int axis = 0; axis < window.rank; axis++)
        window.nb[axis] = (int64_t)node->params[STRIDES + axis] * size;
    return window;
}

/* The ADD that does ACC's arithmetic, in place. It takes no scratch. */
static sim_node addition(const sim_node *node, const sim_tensor *window) {
    return (sim_node){.op = OP_add, .src = {window, node->src[VALUES]}, .dst = {window}};
}

/* Whether some order of the axes has each step past all that the earlier ones reach. */
static bool is_disjoint(const sim_tensor *values, const double *strides) {
    for (int axis = 0; axis < values->rank; axis++) {
        double reach = 0;
        for (int other = 0; other < values->rank; other++)
            if (other != axis && strides[other] <= strides[axis])
                reach += strides[other] * (values->ne[other] - 1);
        if (values->ne[axis] > 1 && strides[axis] <= reach) return false;
    }
    return true;
}

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[X], *values = node->src[VALUES], *out = node->dst[0];
    const double *strides = node->params + STRIDES;
    SUPPORT_PLAIN_MOVE(x, out);
    SUPPORT_PLAIN_MOVE(values, out);
    SUPPORT(is_contiguous(out), "the output is not contiguous");
    REQUIRE(same_shape(x, out, 0), "the output must have x's shape");
    REQUIRE(are_integers(node->params, STRIDES + SIM_MAX_RANK), "the window is out of range");
    if (!tensor_count(values, 0)) return SIM_OK;
    double last = node->params[OFFSET];
    for (int axis = 0; axis < values->rank; axis++)
        last += strides[axis] < 0 ? __builtin_inf() : strides[axis] * (values->ne[axis] - 1);
    REQUIRE(node->params[OFFSET] >= 0 && last < tensor_count(out, 0), "the window is outside x");
    SUPPORT(is_disjoint(values, strides), "the window's elements overlap");
    if (node->op == OP_set) return SIM_OK;
    const sim_tensor window = overlaid_part(node);
    const sim_node sum = addition(node, &window);
    return op_add.check(&sum, error);
}

static sim_status run(const sim_node *node, run_context *context) {
    const sim_tensor *x = node->src[X], *out = node->dst[0], window = overlaid_part(node);
    if (x->data != out->data) copy_tensor(&context->team, out, x);
    if (!tensor_count(&window, 0)) return SIM_OK;
    const sim_node sum = addition(node, &window);
    if (node->op == OP_acc) return op_add.run(&sum, context);
    copy_tensor(&context->team, &window, node->src[VALUES]);
    return SIM_OK;
}

#define OVERLAYS                                                                                   \
    .sources = {[X] = "x", [VALUES] = "values"}, .in_place = true,                                 \
    .params = {[OFFSET] = "offset", [STRIDES] = "strides"}, .check = check, .run = run
const op_spec op_set = {.name = "SET", OVERLAYS};
const op_spec op_acc = {.name = "ACC", OVERLAYS};
