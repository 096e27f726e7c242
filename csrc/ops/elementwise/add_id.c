/* ADD_ID: to each row of a, the row of b that its id names. An id of -1 adds nothing. */
#include "kernels/convert.h"
#include "kernels/map.h"
#include "ops/flat.h"
#include "ops/indices.h"
#include "ops/ops.h"

enum { A, B, IDS };
enum { PIECE = 16 * FLAT_CHUNK, ROW_COST = 64 }; /* in elements */

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *a = node->src[A], *b = node->src[B], *ids = node->src[IDS], *y = node->dst[0];
    SUPPORT(type_is_float(a->type) && type_is_float(b->type) && type_is_float(y->type),
            "no kernel adds %s to %s", type_name(b->type), type_name(a->type));
    SUPPORT(type_is_index(ids->type), "ids is %s", type_name(ids->type));
    REQUIRE(same_shape(a, y, 0), "the output must have the shape of a");
    REQUIRE(b->ne[0] == a->ne[0] && tensor_count(b, 2) == 1, "b must be a matrix as wide as a");
    const sim_tensor rows = outer_axes(a, 1);
    SUPPORT(same_shape(&rows, ids, 0), "there must be one id for each row of a");
    return SIM_OK;
}

static sim_status check_values(const sim_node *node, run_context *context) {
    return check_indices(node->src[IDS], -1, node->src[B]->ne[1], context);
}

/* The items are the chunks of all the rows. */
static void add_chunks(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_node *node = argument;
    const sim_tensor *a = node->src[A], *ids = node->src[IDS], *y = node->dst[0];
    const int64_t width = a->ne[0], chunks = ceil_div(width, FLAT_CHUNK);
    const map_form form = {.streams = streams_floats(node)};
    _Alignas(CACHE_LINE) float staged_a[FLAT_CHUNK], staged_b[FLAT_CHUNK];
    for (int64_t item = begin; item < end; item++) {
        const int64_t row = item / chunks, column = item % chunks * FLAT_CHUNK;
        const int64_t first = row * width + column, count = min64(FLAT_CHUNK, width - column);
        const int64_t id = index_at(ids->type, tensor_at(ids, 0, row));
        const float *values = read_floats(a, first, count, staged_a);
        if (id >= 0) {
            float *sums = floats_place(y, first, count, staged_a);
            const float *b = read_floats(node->src[B], id * width + column, count, staged_b);
            map_add(&form, values, b, sums, count);
            values = sums;
        }
        write_floats(y, first, count, values);
    }
    if (form.streams) vec_stream_fence();
}

static sim_status run(const sim_node *node, run_context *context) {
    const sim_tensor *y = node->dst[0];
    const int64_t grain = PIECE / min64(y->ne[0] + ROW_COST, FLAT_CHUNK);
    parallel_for(&context->team, tensor_count(y, 1) * ceil_div(y->ne[0], FLAT_CHUNK), grain,
                 add_chunks, node);
    return SIM_OK;
}

const op_spec op_add_id = {
    .name = "ADD_ID",
    .sources = {[A] = "a", [B] = "b", [IDS] = "ids"},
    .in_place = true,
    .check = check,
    .check_values = check_values,
    .run = run,
};
