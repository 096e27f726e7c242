/* DIAG_MASK_INF and DIAG_MASK_ZERO: row i keeps its first n_past + i + 1 elements. */
#include "kernels/rows.h"
#include "ops/ops.h"

enum { PIECE = 1 << 14 };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[0], *y = node->dst[0];
    SUPPORT(type_is_float(x->type) && y->type == x->type, "x is %s", type_name(x->type));
    SUPPORT(rows_are_dense(x) && rows_are_dense(y), "the rows have gaps");
    REQUIRE(same_shape(x, y, 0), "the output must have the shape of x");
    REQUIRE(node->params[0] >= 0 && node->params[0] <= INT32_MAX, "n_past is %g", node->params[0]);
    return SIM_OK;
}

INLINE void mask_rows_as(int type, const sim_node *node, int64_t begin, int64_t end) {
    const sim_tensor *x = node->src[0], *y = node->dst[0];
    const vf32 fill = vf32_splat(node->op == OP_diag_mask_inf ? -INFINITY : 0);
    const int64_t width = x->ne[0], n_past = (int64_t)node->params[0];
    for (int64_t matrix = begin / x->ne[1]; begin < end; matrix++) {
        const char *from = tensor_at(x, 1, begin);
        char *to = tensor_at(y, 1, begin);
        for (int64_t row = begin - matrix * x->ne[1]; row < x->ne[1] && begin < end;
             row++, begin++, from += x->nb[1], to += y->nb[1]) {
            const int64_t kept = min64(width, n_past + row + 1);
            if (from != to) memcpy(to, from, kept * type_bytes(type));
            for (int64_t i = kept; i < width; i += LANES)
                floats_store_some(type, to + i * type_bytes(type), fill, min64(LANES, width - i));
        }
    }
}

static void mask_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_node *node = job;
    WITH_FLOAT_TYPE(node->dst[0]->type, mask_rows_as, node, begin, end);
}

static sim_status run(const sim_node *node, run_context *context) {
    const sim_tensor *y = node->dst[0];
    parallel_for(&context->team, tensor_count(y, 1), PIECE / (y->ne[0] + LANES), mask_rows, node);
    return SIM_OK;
}

#define SPEC(NAME)                                                                                 \
    {.name = NAME,                                                                                 \
     .sources = {"x"},                                                                             \
     .in_place = true,                                                                             \
     .params = {"n_past"},                                                                         \
     .check = check,                                                                               \
     .run = run}

const op_spec op_diag_mask_inf = SPEC("DIAG_MASK_INF"), op_diag_mask_zero = SPEC("DIAG_MASK_ZERO");
