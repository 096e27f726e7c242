/* CONCAT: its sources, one after another along axis `dim`. */
#include "ops/movement/arrange.h"
#include "ops/ops.h"

enum { DIM };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *out = node->dst[0];
    REQUIRE(node->params[DIM] >= 0 && node->params[DIM] < SIM_MAX_RANK, "dim is out of range");
    const int dim = (int)node->params[DIM];
    int64_t total = 0;
    for (int i = 0; i < SIM_MAX_SOURCES && node->src[i]; i++) {
        sim_tensor part = *node->src[i];
        SUPPORT(part.type == out->type, "no kernel joins %s into %s", type_name(part.type),
                type_name(out->type));
        total += part.ne[dim], part.ne[dim] = out->ne[dim];
        REQUIRE(same_shape(&part, out, 0), "the sources may differ only along dim");
    }
    REQUIRE(total == out->ne[dim], "the output must be as long as the sources together");
    return SIM_OK;
}

static sim_status run(const sim_node *node, run_context *context) {
    const int dim = (int)node->params[DIM];
    arrangement plan = {.to = node->dst[0], .streams = outgrows_caches(node)};
    for (int64_t i = 0, offset = 0; i < SIM_MAX_SOURCES && node->src[i]; i++) {
        placement *part = &plan.parts[plan.count++];
        part->from = node->src[i], part->offset[dim] = offset;
        offset += part->from->ne[dim];
    }
    arrange(&context->team, &plan);
    return SIM_OK;
}

const op_spec op_concat = {.name = "CONCAT",
                           .sources = {"a", "b", "c", "d", "e", "f", "g", "h"},
                           .optional_sources = 7,
                           .params = {[DIM] = "dim"},
                           .check = check,
                           .run = run};
