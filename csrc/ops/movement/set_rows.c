/* SET_ROWS: writes each row where its index says, and keeps the rest of the output. */
#include "ops/flat.h"
#include "ops/indices.h"
#include "ops/ops.h"

enum { ROWS, INDEX };
enum { PIECE = 16 * FLAT_CHUNK, NEIGHBOURS = 8, CHUNKS_PER_POLL = 4096 };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *rows = node->src[ROWS], *index = node->src[INDEX], *y = node->dst[0];
    SUPPORT(type_is_float(rows->type) && (type_is_storable(y->type) || y->type == TYPE_f8_e4m3),
            "no kernel stores %s as %s", type_name(rows->type), type_name(y->type));
    SUPPORT(type_is_index(index->type), "index is %s, not i32 or i64", type_name(index->type));
    SUPPORT(y->rank <= 4, "the output has rank %d, above 4", y->rank);
    REQUIRE(rows->ne[0] == y->ne[0] && same_shape(rows, y, 2), "rows does not match the output");
    const sim_tensor listed = outer_axes(rows, 1);
    REQUIRE(index->ne[0] == listed.ne[0] && divides_shape(index, &listed, 1),
            "index does not match rows");
    return SIM_OK;
}

typedef struct {
    const sim_node *node;
    int64_t parts; /* of each matrix */
    thread_team *team;
} set_rows_job;

/* A row of the output belongs to one part, so the last of several writes to it wins whole. */
static void set_parts(const void *argument, int64_t begin, int64_t end, int thread) {
    const set_rows_job *job = argument;
    const sim_tensor *rows = job->node->src[ROWS], *index = job->node->src[INDEX];
    const sim_tensor *y = job->node->dst[0];
    const int64_t width = y->ne[0];
    _Alignas(CACHE_LINE) float staged[FLAT_CHUNK];
    int64_t chunks = 0;
    for (int64_t item = begin; item < end; item++) {
        const int64_t matrix = item / job->parts, part = item % job->parts;
        const char *entry = (const char *)index->data +
                            matrix % y->ne[2] % index->ne[1] * index->nb[1] +
                            matrix / y->ne[2] % index->ne[2] * index->nb[2];
        for (int64_t row = 0; row < rows->ne[1]; row++, entry += index->nb[0]) {
            const int64_t place = index_at(index->type, entry);
            if (place / NEIGHBOURS % job->parts != part) continue;
            const int64_t from = (matrix * rows->ne[1] + row) * width,
                          to = (matrix * y->ne[1] + place) * width;
            for (int64_t i = 0; i < width; i += FLAT_CHUNK) {
                if (++chunks % CHUNKS_PER_POLL == 0 && should_stop(job->team, thread)) return;
                const int64_t count = min64(FLAT_CHUNK, width - i);
                write_floats(y, to + i, count, read_floats(rows, from + i, count, staged));
            }
        }
    }
}

static sim_status check_values(const sim_node *node, run_context *context) {
    return check_indices(node->src[INDEX], 0, node->dst[0]->ne[1], context);
}

static sim_status run(const sim_node *node, run_context *context) {
    const sim_tensor *rows = node->src[ROWS];
    const int64_t size = rows->ne[0] * rows->ne[1] + 1;
    const set_rows_job job = {node, min64(context->team.threads, ceil_div(size, PIECE)),
                              &context->team};
    parallel_for(&context->team, tensor_count(rows, 2) * job.parts, PIECE / size, set_parts, &job);
    return SIM_OK;
}

const op_spec op_set_rows = {.name = "SET_ROWS",
                             .sources = {[ROWS] = "rows", [INDEX] = "index"},
                             .check = check,
                             .check_values = check_values,
                             .run = run};
