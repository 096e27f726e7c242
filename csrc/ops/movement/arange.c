/* ARANGE: element i is start + i * step, rounded once. */
#include "kernels/convert.h"
#include "ops/flat.h"
#include "ops/indices.h"
#include "ops/movement/arrange.h"
#include "ops/ops.h"

enum { START, STEP };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *out = node->dst[0];
    SUPPORT(type_is_float(out->type) || type_is_index(out->type), "no kernel counts in %s",
            type_name(out->type));
    REQUIRE(tensor_count(out, 1) == 1, "the output must be one row");
    const double last = node->params[START] + node->params[STEP] * out->ne[0];
    SUPPORT(type_is_float(out->type) || (are_integers(node->params, 2) && are_integers(&last, 1)),
            "start and step must be integers, and the values below 2^50");
    return SIM_OK;
}

static void count_range(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_node *node = job;
    const sim_tensor *out = node->dst[0];
    const double start = node->params[START], step = node->params[STEP];
    for (; begin < end; begin += FLAT_CHUNK) {
        const int count = (int)min64(end - begin, FLAT_CHUNK);
        if (type_is_index(out->type)) {
            int64_t values[FLAT_CHUNK];
            for (int i = 0; i < count; i++)
                values[i] = (int64_t)start + (begin + i) * (int64_t)step;
            store_indices(TYPE_i64, values, out->type, tensor_at(out, 0, begin), out->nb[0], count);
        } else {
            float staged[FLAT_CHUNK], *values = floats_place(out, begin, count, staged);
            for (int i = 0; i < count; i++) values[i] = (float)(start + ((double)begin + i) * step);
            write_floats(out, begin, count, values);
        }
    }
}

static sim_status run(const sim_node *node, run_context *context) {
    parallel_for(&context->team, node->dst[0]->ne[0], 16 * FLAT_CHUNK, count_range, node);
    return SIM_OK;
}

const op_spec op_arange = {
    .name = "ARANGE", .params = {[START] = "start", [STEP] = "step"}, .check = check, .run = run};
