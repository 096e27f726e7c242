#include "ops/attention/plan.h"

#include "kernels/short_product.h"

enum {
    MIN_ROUNDED_ROWS = 64, /* fewer do not repay the rounding of a tile */
    MAX_ROUNDED_WIDTH = 4096,
    MAX_FEW_ROWS = LANES > 4 ? 12 : FEW_QUERIES,
    MAX_FEW_BLOCK_ROWS = LANES > 8 ? 8 : FEW_QUERIES, /* each few rows unpack the blocks again */
    MAX_TASK_ROWS = 512,
    MAX_TASK_HEADS = 32,
    FEW_TILE_KEYS = 64,
    TASKS_PER_THREAD = 8,
    /* In multiply-adds, counting the reading of K and V as so many more rows. */
    MEMORY_ROWS = 8,
    TASK_WORK = 1 << 17,
    LONG_TASK_WORK = 1 << 23,
};

INLINE bool is_read_as_stored(const sim_tensor *t) {
    return type_is_storable(t->type) && rows_are_dense(t);
}

static void choose_blocks(attention *a) {
    const bool blocks = type_is_block(a->k->type) || type_is_block(a->v->type);
    a->few = a->rows <= (blocks ? MAX_FEW_BLOCK_ROWS : MAX_FEW_ROWS);
    a->stages = !a->few || !is_read_as_stored(a->k) || !is_read_as_stored(a->v);
    a->rounds = SHORTS_ARE_QUICK && a->rows >= MIN_ROUNDED_ROWS &&
                a->k->ne[0] <= MAX_ROUNDED_WIDTH && a->k->type != TYPE_f32 &&
                a->v->type != TYPE_f32;
    a->block_rows = a->few ? ceil_div(a->rows, ceil_div(a->rows, FEW_QUERIES)) : PANEL_ROWS;
    a->tile_keys = a->few ? FEW_TILE_KEYS : MAX_TILE_KEYS;
}

static void choose_tasks(attention *a, int threads) {
    const int64_t heads = a->k->ne[2], keys = a->keys, width = a->k->ne[0] + a->v->ne[0];
    /* Where each key's heads lie side by side, one task reads them all, in one stream. */
    a->task_heads = a->few && a->k->nb[2] < a->k->nb[1] ? min64(heads, MAX_TASK_HEADS) : 1;
    a->head_tasks = ceil_div(heads, a->task_heads);
    a->task_rows = a->rows;
    if (!a->few) {
        const int64_t fitting =
            min64(MAX_TASK_ROWS, cpu_caches()->l2 / 2 / (width * sizeof(float)));
        const int64_t wanted =
            threads > 1 ? ceil_div(TASKS_PER_THREAD * threads, heads * a->q->ne[3]) : 1;
        const int64_t most = max64(fitting & -PANEL_ROWS, PANEL_ROWS);
        const int64_t tasks = max64(ceil_div(a->rows, most), min64(wanted, a->rows / 128));
        a->task_rows = min64(a->rows, round_up(ceil_div(a->rows, tasks), PANEL_ROWS));
    }
    a->row_tasks = ceil_div(a->rows, a->task_rows);

    const int64_t tasks = task_count(a),
                  key_work = a->task_heads * (a->task_rows + MEMORY_ROWS) * width;
    const double work = (double)key_work * keys * tasks;
    const int64_t shares = (int64_t)fmin(TASKS_PER_THREAD, work / threads / LONG_TASK_WORK + 1);
    a->split_keys = max64(a->few ? 32 : 2 * MAX_TILE_KEYS, TASK_WORK / key_work);
    a->splits = threads > 1 ? ceil_div(shares * threads, tasks) : 1;
    while (tasks * a->splits % threads && tasks * a->splits < TASKS_PER_THREAD * threads)
        a->splits++;
    a->splits = max64(1, min64(a->splits, keys / a->split_keys));
    a->grain = TASK_WORK / (key_work * (keys / a->splits + 16));
}

attention plan_attention(const sim_node *node, int threads) {
    attention a = {.q = node->src[ATTENTION_Q],
                   .k = node->src[ATTENTION_K],
                   .v = node->src[ATTENTION_V],
                   .mask = node->src[ATTENTION_MASK],
                   .sinks = node->src[ATTENTION_SINKS],
                   .list = node->src[ATTENTION_LIST],
                   .keys = key_count(node),
                   .out = node->dst[0],
                   .params = node->params};
    a.group = a.q->ne[2] / a.k->ne[2];
    a.rows = a.group * a.q->ne[1];
    choose_blocks(&a);
    choose_tasks(&a, threads);
    return a;
}
