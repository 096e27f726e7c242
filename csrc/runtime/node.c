/* Describing a node by names, and checking it. */
#include <stdarg.h>
#include <stdio.h>

#include "runtime/target.h"

sim_status fail(sim_error *error, sim_status status, const char *format, ...) {
    if (!error) return status;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return status;
}

static const op_spec *find_op(int op) {
    const target *chosen = chosen_target();
    return op >= 0 && op < chosen->op_count ? chosen->ops[op] : NULL;
}

static int find_name(const char *const *names, int count, const char *name) {
    for (int i = 0; i < count; i++)
        if (names[i] && !strcmp(names[i], name)) return i;
    return -1;
}

int sim_type_id(const char *name) {
    for (int type = 0; type < TYPE_COUNT; type++)
        if (!strcmp(type_name(type), name)) return type;
    return -1;
}

int sim_op_id(const char *name) {
    for (int op = 0; op < chosen_target()->op_count; op++)
        if (!strcmp(find_op(op)->name, name)) return op;
    return -1;
}

int sim_source_slot(int op, const char *name) {
    return find_op(op) ? find_name(find_op(op)->sources, SIM_MAX_SOURCES, name) : -1;
}

int sim_source_count(int op) {
    const op_spec *spec = find_op(op);
    int count = 0;
    while (spec && count < SIM_MAX_SOURCES && spec->sources[count]) count++;
    return count;
}

int sim_op_in_place(int op) { return find_op(op) && find_op(op)->in_place; }

sim_status sim_set_param(sim_node *node, const char *name, const double *values, int count,
                         sim_error *error) {
    const op_spec *op = find_op(node->op);
    SUPPORT(op, "no kernel for this op");
    const int slot = find_name(op->params, SIM_MAX_PARAMS, name);
    SUPPORT(slot >= 0, "%s has no parameter '%s'", op->name, name);
    for (int i = 1; i < count; i++)
        REQUIRE(slot + i < SIM_MAX_PARAMS && !op->params[slot + i],
                "%s takes at most %d values, not %d", name, i, count);
    for (int i = 0; i < count; i++) node->params[slot + i] = values[i];
    return SIM_OK;
}

static sim_status check_operand(const sim_tensor *t, const char *name, bool may_be_packed,
                                sim_error *error) {
    REQUIRE(t, "%s is missing", name);
    SUPPORT(t->type >= 0 && t->type < TYPE_COUNT, "no kernel reads the type of %s", name);
    SUPPORT(t->rank >= 0 && t->rank <= SIM_MAX_RANK, "%s has rank %d, above %d", name, t->rank,
            SIM_MAX_RANK);
    SUPPORT(may_be_packed || !t->packed, "%s is packed for a matrix product", name);
    int64_t sign_bits = 0, address_bits = (intptr_t)t->data;
    for (int axis = 0; axis < t->rank; axis++) {
        sign_bits |= t->ne[axis];
        if (t->ne[axis] > 1) address_bits |= t->nb[axis];
    }
    REQUIRE(sign_bits >= 0, "%s has an axis of negative length", name);
    if (type_is_block(t->type)) {
        REQUIRE(t->ne[0] % type_elements(t->type) == 0, "rows of %s end inside a block", name);
        SUPPORT(rows_are_dense(t), "the blocks in a row of %s are not adjacent", name);
    } else {
        SUPPORT(!(address_bits & (type_bytes(t->type) - 1)), "%s is not aligned", name);
    }
    return SIM_OK;
}

sim_status sim_supports(const sim_node *node, sim_error *error) {
    const op_spec *op = find_op(node->op);
    SUPPORT(op, "no kernel for this op");
    const int sources = sim_source_count(node->op);
    sim_status status = SIM_OK;
    for (int i = 0; i < sources && !status; i++)
        if (node->src[i] || i < sources - op->optional_sources)
            status = check_operand(node->src[i], op->sources[i], op->packed_weights && !i, error);
    for (int i = 0; i <= op->extra_outputs && !status; i++)
        status = check_operand(node->dst[i], "the output", false, error);
    return status ? status : op->check(node, error);
}
