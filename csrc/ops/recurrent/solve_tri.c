/* SOLVE_TRI: forward substitution on a strip of columns, several rows at a time. */
#include "kernels/rows.h"
#include "ops/ops.h"
#include "ops/recurrent/operands.h"

enum { ROWS = 4, VECTORS = 2, COLUMNS = VECTORS * LANES, ROWS_PER_POLL = 256 };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *a = node->src[0], *b = node->src[1];
    SUPPORT_FLOAT_ROWS(2);
    REQUIRE(a->ne[0] == a->ne[1] && same_shape(a, b, 1), "a must be square, with the rows of b");
    REQUIRE(same_shape(b, node->dst[0], 0), "the output must have the shape of b");
    return SIM_OK;
}

static size_t thread_scratch(const sim_node *node) {
    return round_up(node->src[0]->ne[0] * VECTORS * VEC_BYTES, CACHE_LINE);
}
static size_t scratch_size(const sim_node *node, int threads) {
    return threads * thread_scratch(node);
}

/* Rows [first, first + rows) of `x` hold the right-hand side, and the earlier ones the solution. */
INLINE void solve_rows(int rows, vf32 (*x)[VECTORS], const char *a, int64_t stride, int64_t first) {
    const float *line[ROWS];
    vf32 sums[ROWS][VECTORS] = {0};
    UNROLL
    for (int r = 0; r < rows; r++) line[r] = (const float *)(a + (first + r) * stride);
    for (int64_t i = 0; i < first; i++) {
        UNROLL
        for (int r = 0; r < rows; r++) {
            UNROLL
            for (int c = 0; c < VECTORS; c++)
                sums[r][c] = vf32_fma(x[i][c], vf32_splat(line[r][i]), sums[r][c]);
        }
    }
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int c = 0; c < VECTORS; c++) {
            const vf32 solved = (x[first + r][c] - sums[r][c]) / line[r][first + r];
            x[first + r][c] = solved;
            UNROLL
            for (int below = r + 1; below < rows; below++)
                sums[below][c] =
                    vf32_fma(solved, vf32_splat(line[below][first + r]), sums[below][c]);
        }
    }
}

typedef struct {
    const sim_node *node;
    char *scratch;
    thread_team *team;
} solve_job;

static void solve_strips(const void *argument, int64_t begin, int64_t end, int thread) {
    const solve_job *job = argument;
    const sim_tensor *a = job->node->src[0], *b = job->node->src[1], *y = job->node->dst[0];
    const int64_t size = a->ne[0];
    vf32(*x)[VECTORS] = (void *)(job->scratch + thread * thread_scratch(job->node));
    for (int64_t item = begin; item < end; item++) {
        int64_t matrix = item;
        const int64_t column = take_digit(&matrix, ceil_div(b->ne[0], COLUMNS)) * COLUMNS;
        const int64_t columns = min64(COLUMNS, b->ne[0] - column);
        const char *factors = tensor_at(a, 2, matrix), *from = tensor_at(b, 2, matrix) + 4 * column;
        char *to = tensor_at(y, 2, matrix) + 4 * column;
        if (columns <= COLUMNS - LANES) memset(x, 0, size * sizeof *x);
        for (int64_t row = 0; row < size; row++)
            for (int c = 0; c * LANES < columns; c++)
                x[row][c] = floats_load_some(TYPE_f32, from + row * b->nb[1] + c * VEC_BYTES,
                                             min64(LANES, columns - c * LANES));
        int64_t solved = 0;
        for (; solved + ROWS <= size; solved += ROWS) {
            if (solved && solved % ROWS_PER_POLL == 0 && should_stop(job->team, thread)) return;
            solve_rows(ROWS, x, factors, a->nb[1], solved);
        }
        for (; solved < size; solved++) solve_rows(1, x, factors, a->nb[1], solved);
        for (int64_t row = 0; row < size; row++)
            for (int c = 0; c * LANES < columns; c++)
                floats_store_some(TYPE_f32, to + row * y->nb[1] + c * VEC_BYTES, x[row][c],
                                  min64(LANES, columns - c * LANES));
    }
}

static sim_status run(const sim_node *node, run_context *context) {
    const sim_tensor *y = node->dst[0];
    const solve_job job = {node, context->scratch, &context->team};
    parallel_for(&context->team, ceil_div(y->ne[0], COLUMNS) * tensor_count(y, 2),
                 items_per_piece(y->ne[1] * (y->ne[1] + COLUMNS) * 2), solve_strips, &job);
    return SIM_OK;
}

const op_spec op_solve_tri = {
    .name = "SOLVE_TRI",
    .sources = {"a", "b"},
    .check = check,
    .scratch_size = scratch_size,
    .run = run,
};
