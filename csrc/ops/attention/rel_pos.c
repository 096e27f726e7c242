/* GET_REL_POS and ADD_REL_POS: the relative positions of Segment Anything's image encoder. */
#include "kernels/rows.h"
#include "ops/ops.h"

enum { X, COLUMNS, ROWS };
enum { PIECE = 1 << 14 };

static sim_status check_get(const sim_node *node, sim_error *error) {
    const sim_tensor *table = node->src[0], *y = node->dst[0];
    SUPPORT(type_is_float(table->type) && y->type == table->type, "the table is %s",
            type_name(table->type));
    SUPPORT(rows_are_dense(table) && rows_are_dense(y), "the rows have gaps");
    REQUIRE(y->ne[0] == table->ne[0] && y->ne[1] == y->ne[2] && table->ne[1] == 2 * y->ne[1] - 1 &&
                tensor_count(table, 2) == 1 && tensor_count(y, 3) == 1,
            "the table must have a row for each distance");
    return SIM_OK;
}

static void get_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_node *node = job;
    const sim_tensor *table = node->src[0], *y = node->dst[0];
    const int64_t side = y->ne[1], size = row_bytes(y->type, y->ne[0]);
    for (int64_t query = begin; query < end; query++)
        for (int64_t key = 0; key < side; key++)
            memcpy((char *)y->data + query * y->nb[2] + key * y->nb[1],
                   (char *)table->data + (query - key + side - 1) * table->nb[1], size);
}

static sim_status run_get(const sim_node *node, run_context *context) {
    const sim_tensor *y = node->dst[0];
    parallel_for(&context->team, y->ne[2], 4 * PIECE / (y->ne[0] * y->ne[1]), get_rows, node);
    return SIM_OK;
}

const op_spec op_get_rel_pos = {
    .name = "GET_REL_POS",
    .sources = {"table"},
    .check = check_get,
    .run = run_get,
};

static sim_status check_add(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[X], *columns = node->src[COLUMNS], *y = node->dst[0];
    const sim_tensor *all[] = {x, columns, node->src[ROWS], y};
    for (int i = 0; i < COUNT_OF(all); i++)
        SUPPORT(all[i]->type == TYPE_f32 && rows_are_dense(all[i]),
                "every operand must be f32, in rows without gaps");
    REQUIRE(same_shape(x, y, 0) && same_shape(columns, node->src[ROWS], 0),
            "the output must have the shape of x, and ph that of pw");
    REQUIRE(columns->ne[0] <= INT32_MAX && x->ne[0] == columns->ne[0] * columns->ne[0] &&
                tensor_count(x, 1) == tensor_count(columns, 1),
            "each row of x must be a square whose side is a row of pw");
    return SIM_OK;
}

INLINE void add_some(const float *x, const float *columns, float row, float *y, int64_t count) {
    const vf32 sum = floats_load_some(TYPE_f32, x, count) + row;
    floats_store_some(TYPE_f32, y, sum + floats_load_some(TYPE_f32, columns, count), count);
}

static void add_squares(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_node *node = job;
    const int64_t side = node->src[COLUMNS]->ne[0];
    for (int64_t query = begin; query < end; query++) {
        const float *x = (float *)tensor_at(node->src[X], 1, query);
        const float *columns = (float *)tensor_at(node->src[COLUMNS], 1, query);
        const float *rows = (float *)tensor_at(node->src[ROWS], 1, query);
        float *y = (float *)tensor_at(node->dst[0], 1, query);
        for (int64_t row = 0; row < side; row++, x += side, y += side) {
            int64_t i = 0;
            for (; i + LANES <= side; i += LANES)
                add_some(x + i, columns + i, rows[row], y + i, LANES);
            if (i < side) add_some(x + i, columns + i, rows[row], y + i, side - i);
        }
    }
}

static sim_status run_add(const sim_node *node, run_context *context) {
    const sim_tensor *y = node->dst[0];
    parallel_for(&context->team, tensor_count(y, 1), PIECE / (y->ne[0] + LANES), add_squares, node);
    return SIM_OK;
}

const op_spec op_add_rel_pos = {
    .name = "ADD_REL_POS",
    .sources = {[X] = "x", [COLUMNS] = "pw", [ROWS] = "ph"},
    .in_place = true,
    .check = check_add,
    .run = run_add,
};
