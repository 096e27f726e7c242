/* GET_ROWS: chosen rows of each matrix, as f32. */
#include "kernels/convert.h"
#include "kernels/take.h"
#include "ops/flat.h"
#include "ops/indices.h"
#include "ops/ops.h"

enum { PIECE = 8 * FLAT_CHUNK };
enum { MAX_ROWS = 256, ROWS_AHEAD = 2, BYTES_AHEAD = 512 };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[0], *index = node->src[1], *y = node->dst[0];
    SUPPORT(type_fits_f32(x->type) || x->type == TYPE_i32, "no kernel gets rows of %s",
            type_name(x->type));
    SUPPORT(type_is_index(index->type), "index is %s, not i32 or i64", type_name(index->type));
    SUPPORT(y->type == (x->type == TYPE_i32 ? TYPE_i32 : TYPE_f32), "rows of %s do not become %s",
            type_name(x->type), type_name(y->type));
    REQUIRE(y->ne[0] == x->ne[0] && same_shape(x, y, 2), "the output does not match x");
    for (int axis = 1; axis <= SIM_MAX_RANK; axis++)
        REQUIRE(index->ne[axis - 1] == (axis < SIM_MAX_RANK ? y->ne[axis] : 1),
                "the output does not match index");
    return SIM_OK;
}

typedef struct {
    const sim_tensor *x, *index, *y;
    int64_t rows_per_piece, row_pieces, column_pieces;
} get_rows_job;

static void copy_row(const get_rows_job *job, const char *from, char *to, int64_t count) {
    /* Moving an f32 keeps its bits. */
    const int type = job->x->type == TYPE_i32 ? TYPE_f32 : job->x->type;
    const int64_t from_step = job->x->nb[0], to_step = job->y->nb[0];
    if (to_step == sizeof(float)) return row_to_f32(type, from, from_step, (float *)to, count);
    float staged[FLAT_CHUNK];
    for (int64_t i = 0; i < count; i += FLAT_CHUNK) {
        const int64_t part = min64(FLAT_CHUNK, count - i);
        row_to_f32(type, from + i / type_elements(type) * from_step, from_step, staged, part);
        row_from_f32(TYPE_f32, staged, to + i * to_step, to_step, part);
    }
}

static void get_pieces(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const get_rows_job *job = argument;
    const sim_tensor *x = job->x, *index = job->index, *y = job->y;
    for (int64_t piece = begin; piece < end; piece++) {
        const int64_t column = piece % job->column_pieces * PIECE;
        const int64_t row = piece / job->column_pieces % job->row_pieces * job->rows_per_piece;
        const int64_t matrix = piece / job->column_pieces / job->row_pieces;
        const int64_t columns = min64(PIECE, y->ne[0] - column);
        const int64_t rows = min64(job->rows_per_piece, y->ne[1] - row);
        const int64_t ahead = min64(row_bytes(x->type, columns), BYTES_AHEAD);

        int64_t offsets[MAX_ROWS];
        const char *entries = tensor_at(index, 1, matrix) + row * index->nb[0];
        for (int64_t i = 0; i < rows; i++)
            offsets[i] = index_at(index->type, entries + i * index->nb[0]) * x->nb[1];
        const char *from = tensor_at(x, 2, matrix) + column / type_elements(x->type) * x->nb[0];
        char *to = tensor_at(y, 2, matrix) + row * y->nb[1] + column * y->nb[0];
        for (int64_t i = 0; i < rows; i++) {
            for (int64_t byte = 0; byte < ahead && i + ROWS_AHEAD < rows; byte += CACHE_LINE)
                fetch_line(from + offsets[i + ROWS_AHEAD] + byte);
            copy_row(job, from + offsets[i], to + i * y->nb[1], columns);
        }
    }
}

/* For rows that are only moved, of matrices so small that a piece has several. */
static void take_matrices(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_node *node = argument;
    const sim_tensor *x = node->src[0], *index = node->src[1], *y = node->dst[0];
    take(&(take_block){.from = {tensor_at(x, 2, begin), 0, x->nb[2]},
                       .index = {tensor_at(index, 1, begin), index->nb[0], index->nb[1]},
                       .to = {tensor_at(y, 2, begin), y->nb[1], y->nb[2]},
                       .count = y->ne[1],
                       .lines = end - begin,
                       .size = row_bytes(y->type, y->ne[0]),
                       .index_type = index->type,
                       .stride = x->nb[1],
                       .length = x->ne[1]});
}

static sim_status check_values(const sim_node *node, run_context *context) {
    return check_indices(node->src[1], 0, node->src[0]->ne[1], context);
}

static sim_status run(const sim_node *node, run_context *context) {
    const sim_tensor *x = node->src[0], *index = node->src[1], *y = node->dst[0];
    const int64_t size = y->ne[0] * y->ne[1];
    if (x->type == y->type && rows_are_dense(x) && rows_are_dense(y) && size <= PIECE &&
        tensor_count(y, 3) == 1) {
        parallel_for(&context->team, y->ne[2], PIECE / size, take_matrices, node);
        return SIM_OK;
    }
    const int64_t rows = min64(min64(ceil_div(2 * PIECE, y->ne[0]), MAX_ROWS), y->ne[1]);
    const get_rows_job job = {
        x, index, y, rows, ceil_div(y->ne[1], rows), ceil_div(y->ne[0], PIECE)};
    const int64_t pieces = tensor_count(y, 2) * job.row_pieces * job.column_pieces;
    const int64_t cost = rows * (min64(y->ne[0], PIECE) + LANES);
    parallel_for(&context->team, pieces, 2 * PIECE / cost, get_pieces, &job);
    return SIM_OK;
}

const op_spec op_get_rows = {.name = "GET_ROWS",
                             .sources = {"x", "index"},
                             .check = check,
                             .check_values = check_values,
                             .run = run};
