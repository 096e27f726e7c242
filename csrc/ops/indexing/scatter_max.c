/* SCATTER_MAX: the greatest of the rows that go to each slot, and which row that was. */
#include "kernels/convert.h"
#include "kernels/move.h"
#include "kernels/scatter.h"
#include "ops/indexing/scatter/scatter.h"
#include "ops/indices.h"
#include "ops/ops.h"

/* The axes that one index covers. */
static int64_t tail_of(const sim_tensor *t) {
    int64_t tail = 1;
    for (int axis = 0; axis < t->rank - 1; axis++) tail *= t->ne[axis];
    return tail;
}

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *src = node->src[SRC], *index = node->src[INDEX],
                     *initial = node->src[INITIAL];
    const sim_tensor *values = node->dst[VALUES], *argmax = node->dst[ARGMAX];
    SUPPORT(type_is_float(src->type) && values->type == src->type &&
                (!initial || initial->type == src->type),
            "src is %s", type_name(src->type));
    SUPPORT(type_is_index(index->type) && type_is_index(argmax->type),
            "index is %s, not i32 or i64", type_name(index->type));
    REQUIRE(src->rank && index->rank == 1 && index->ne[0] == src->ne[src->rank - 1] &&
                index->ne[0] <= INT32_MAX,
            "there must be one index for each row of src, and fewer than 2^31");
    REQUIRE(values->rank == src->rank && tail_of(values) == tail_of(src) &&
                same_shape(values, argmax, 0) && (!initial || same_shape(values, initial, 0)),
            "the outputs and initial must have rows like those of src");
    for (int i = MAX_PIECES; i <= ARGMAX_PIECES; i++) {
        const sim_tensor *pieces = node->src[i];
        REQUIRE(!pieces == !node->src[MAX_PIECES] &&
                    (!pieces ||
                     (pieces->type == TYPE_i64 && pieces->ne[0] == 4 && is_contiguous(pieces))),
                "each pass needs a list of pieces, of four i64 each");
    }
    return SIM_OK;
}

static scatter describe(const sim_node *node) {
    const sim_tensor *src = node->src[SRC], *values = node->dst[VALUES];
    scatter s = {.node = node,
                 .src = flattened(src),
                 .values = flattened(values),
                 .argmax = flattened(node->dst[ARGMAX]),
                 .rows = src->ne[src->rank - 1],
                 .slots = values->ne[src->rank - 1],
                 .tail = tail_of(src)};
    s.streams = outgrows_caches(node);
    if (node->src[INITIAL]) s.initial = flattened(node->src[INITIAL]);
    return s;
}

/* Sorting rows pays when they are wide, or when a table would not stay in cache. */
static const scatter_method *method_for(const scatter *s) {
    enum { WIDE = 32 };
    if (s->node->src[MAX_PIECES] || s->tail < NARROW) return &scatter_by_tables;
    const bool table_fits = s->slots * s->tail * (int64_t)sizeof(maximum) <= cpu_caches()->l2 / 2;
    return s->tail < WIDE && table_fits ? &scatter_by_tables : &scatter_by_groups;
}

static void stream_maxima(const scatter *s, int64_t first, int64_t count, const float *values,
                          const int32_t *rows) {
    _Alignas(CACHE_LINE) char staged[FLAT_CHUNK * sizeof(int64_t)];
    const int value_size = type_bytes(s->values.type), row_size = type_bytes(s->argmax.type);
    row_from_f32(s->values.type, values, staged, value_size, count);
    stream_bytes((char *)s->values.data + first * value_size, staged, count * value_size);
    store_indices(TYPE_i32, rows, s->argmax.type, staged, row_size, count);
    stream_bytes((char *)s->argmax.data + first * row_size, staged, count * row_size);
}

void store_maxima(const scatter *s, int64_t first, int64_t count, const float *values,
                  const int32_t *rows) {
    if (s->streams) return stream_maxima(s, first, count, values, rows);
    const sim_tensor *argmax = &s->argmax;
    write_floats(&s->values, first, count, values);
    for (int64_t done = 0, part; done < count; done += part) {
        part = min64(count - done, argmax->ne[0] - (first + done) % argmax->ne[0]);
        store_indices(TYPE_i32, rows + done, argmax->type, tensor_at(argmax, 0, first + done),
                      argmax->nb[0], part);
    }
}

static size_t scratch_size(const sim_node *node, int threads) {
    const scatter s = describe(node);
    return method_for(&s)->scratch_size(&s, threads);
}

static sim_status check_pieces(const sim_tensor *src, const sim_tensor *pieces, sim_error *error) {
    const int64_t rows = src->ne[src->rank - 1], tail = tail_of(src);
    for (int64_t i = 0; pieces && i < tensor_count(pieces, 1); i++) {
        const piece p = ((const piece *)pieces->data)[i];
        REQUIRE((p.row | p.rows | p.column | p.columns) >= 0 && p.rows <= rows - p.row &&
                    p.columns <= tail - p.column,
                "a piece lies outside src");
    }
    return SIM_OK;
}

static sim_status check_values(const sim_node *node, run_context *context) {
    const sim_tensor *values = node->dst[VALUES];
    sim_status status = check_indices(node->src[INDEX], 0, values->ne[values->rank - 1], context);
    for (int i = MAX_PIECES; i <= ARGMAX_PIECES && !status; i++)
        status = check_pieces(node->src[SRC], node->src[i], context->error);
    return status;
}

static sim_status run(const sim_node *node, run_context *context) {
    scatter s = describe(node);
    s.team = &context->team;
    method_for(&s)->run(&s, context);
    return SIM_OK;
}

const op_spec op_scatter_max = {
    .name = "SCATTER_MAX",
    .sources = {[SRC] = "src",
                [INDEX] = "index",
                [INITIAL] = "initial",
                [MAX_PIECES] = "max_pieces",
                [ARGMAX_PIECES] = "argmax_pieces"},
    .optional_sources = 3,
    .extra_outputs = 1,
    .check = check,
    .check_values = check_values,
    .scratch_size = scratch_size,
    .run = run,
};
