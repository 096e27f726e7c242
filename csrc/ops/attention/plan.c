#include "ops/attention/plan.h"

#include "kernels/short_product.h"

/* Which form the rows of a KV head take. */
enum {
    MAX_FEW_ROWS = LANES > 4 ? 12 : FEW_QUERIES,
    MAX_FEW_BLOCK_ROWS = LANES > 8 ? 8 : FEW_QUERIES, /* each few rows unpack the blocks again */
    MOST_ROWS_BY_CODES = 96, /* more are quicker in panels, which need no scaling by block */
    FEWEST_CODED_KEYS = 256,
    MIN_ROUNDED_ROWS = 64, /* fewer do not repay the rounding of a tile */
    MAX_ROUNDED_WIDTH = 4096,
};

/* How many keys make a tile. */
enum {
    FEW_TILE_KEYS = 64,
    LEAST_TILE_KEYS = 16,
    STREAMED_TILE_BYTES = 128 << 10, /* of all a task's heads, so that the next tile fits L2 too */
    MAX_LONG_TILE_WIDTH = 512,       /* of K and V together */
};

/* A task of many rows: see rows_per_task. */
enum {
    MAX_TASK_ROWS = 512,
    MAX_NARROW_TASK_ROWS = 1024,
    NARROW_WIDTH = 256, /* of K and V together */
    GOOD_TASK_ROWS = 128,
    MIN_TASK_ROWS = 32,
    TALL_SPLIT_KEYS = 1024,
    MAX_TALL_SPLITS = 4,
};

/* A task of few rows: see heads_per_task. */
enum { MIN_STREAMED_KEYS = 256, MAX_TASK_HEADS = 32 };

enum { FEW_THREADS = 4, LEAST_TASKS_PER_THREAD = 4, TASKS_PER_THREAD = 8 };

/* In multiply-adds, counting the reading of K and V as so many more rows, and a task's start and
 * end as so many more keys. */
enum { MEMORY_ROWS = 8, OVERHEAD_KEYS = 16, TASK_WORK = 1 << 17, LONG_TASK_WORK = 1 << 23 };

INLINE bool is_read_as_stored(const sim_tensor *t) {
    return type_is_storable(t->type) && rows_are_dense(t);
}

static block_form form_for(const attention *a) {
    const sim_tensor *k = a->k, *v = a->v;
    const bool repays = a->rows > FEW_QUERIES || a->keys > FEWEST_CODED_KEYS;
    if (LANES >= 8 && repays && a->rows <= MOST_ROWS_BY_CODES && has_code_columns(k->type) &&
        has_code_columns(v->type) && k->ne[0])
        return FORM_CODED;
    const bool blocks = type_is_block(k->type) || type_is_block(v->type);
    return a->rows <= (blocks ? MAX_FEW_BLOCK_ROWS : MAX_FEW_ROWS) ? FORM_FEW : FORM_PANEL;
}

static void choose_blocks(attention *a) {
    a->form = form_for(a);
    const bool panels = a->form == FORM_PANEL, coded = a->form == FORM_CODED;
    a->stages = panels || !is_read_as_stored(a->k) || !is_read_as_stored(a->v);
    const int64_t even_rows =
        ceil_div(a->rows, ceil_div(a->rows, coded ? MAX_CODED_ROWS : FEW_QUERIES));
    a->block_rows = panels  ? PANEL_ROWS
                    : coded ? min64(a->rows, round_up(even_rows, CODE_TILE_ROWS))
                            : even_rows;
    a->tile_keys = panels ? PANEL_TILE_KEYS : coded ? COLUMN_KEYS : FEW_TILE_KEYS;
}

/* Where each key's heads lie side by side, a task reads many of them in one stream, and threads
 * share the keys. That costs a second pass, so threads share the heads first unless they are few
 * and the keys many. */
static int64_t heads_per_task(const attention *a, int threads) {
    const int64_t heads = a->k->ne[2];
    if (a->k->nb[2] >= a->k->nb[1]) return 1;
    const bool streams = a->keys > MIN_STREAMED_KEYS && threads <= FEW_THREADS;
    int64_t parts = streams ? 1 : min64(heads, ceil_div(threads, a->q->ne[3]));
    while (heads % parts) parts--;
    return min64(heads / parts, MAX_TASK_HEADS);
}

/* Each task converts K and V for itself, so it should be tall. A long cache that most rows see
 * whole is better shared out by its keys. */
static int64_t rows_per_task(const attention *a, int threads) {
    const int64_t heads = a->k->ne[2] * a->q->ne[3];
    const bool is_narrow = a->k->ne[0] + a->v->ne[0] <= NARROW_WIDTH;
    const int64_t most = is_narrow ? MAX_NARROW_TASK_ROWS : MAX_TASK_ROWS;
    const int64_t splits =
        a->keys < 4 * a->q->ne[1] ? 1 : min64(MAX_TALL_SPLITS, a->keys / TALL_SPLIT_KEYS + 1);
    const int64_t wanted = threads > 1 ? ceil_div(TASKS_PER_THREAD * threads, heads * splits) : 1;
    int64_t least = GOOD_TASK_ROWS;
    while (least > MIN_TASK_ROWS &&
           a->rows / least * heads * splits < LEAST_TASKS_PER_THREAD * threads &&
           threads > FEW_THREADS)
        least /= 2;
    const int64_t tasks = max64(ceil_div(a->rows, most), min64(wanted, a->rows / least));
    return min64(a->rows, round_up(ceil_div(a->rows, tasks), a->block_rows));
}

static void shorten_streamed_tiles(attention *a) {
    const int64_t key_size = a->task_heads * (stored_row_size(a->k) + stored_row_size(a->v));
    const int64_t least = a->form == FORM_CODED ? COLUMN_WIDTH : LEAST_TILE_KEYS;
    while (a->task_heads > 1 && a->tile_keys > least &&
           a->tile_keys * key_size > STREAMED_TILE_BYTES)
        a->tile_keys /= 2;
}

static void choose_rounding(attention *a) {
    a->rounds = SHORTS_ARE_QUICK && a->form == FORM_PANEL && a->task_rows >= MIN_ROUNDED_ROWS &&
                a->k->ne[0] && a->k->ne[0] <= MAX_ROUNDED_WIDTH && a->k->type != TYPE_f32 &&
                a->v->type != TYPE_f32;
    const bool fits = a->k->ne[0] + a->v->ne[0] <= MAX_LONG_TILE_WIDTH && !a->list;
    a->long_tile_keys = a->rounds && fits ? MAX_TILE_KEYS : a->tile_keys;
}

static void choose_tasks(attention *a, int threads) {
    const int64_t keys = a->keys, width = a->k->ne[0] + a->v->ne[0];
    const bool few = a->form == FORM_FEW || (a->form == FORM_CODED && a->rows <= MAX_FEW_ROWS);
    a->task_heads = few ? heads_per_task(a, threads) : 1;
    a->head_tasks = ceil_div(a->k->ne[2], a->task_heads);
    a->task_rows = few ? a->rows : rows_per_task(a, threads);
    a->row_tasks = ceil_div(a->rows, a->task_rows);

    const int64_t tasks = task_count(a),
                  key_work = a->task_heads * (a->task_rows + MEMORY_ROWS) * width;
    const double work = (double)key_work * keys * tasks;
    const int64_t shares = (int64_t)fmin(TASKS_PER_THREAD, work / threads / LONG_TASK_WORK + 1);
    a->split_keys = max64(few ? 32 : 2 * PANEL_TILE_KEYS, TASK_WORK / key_work);
    a->splits = threads > 1 ? ceil_div(shares * threads, tasks) : 1;
    while (tasks * a->splits % threads && tasks * a->splits < TASKS_PER_THREAD * threads)
        a->splits++;
    a->splits = max64(1, min64(a->splits, keys / a->split_keys));
    a->grain = TASK_WORK / (key_work * (keys / a->splits + OVERHEAD_KEYS));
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
    shorten_streamed_tiles(&a);
    choose_rounding(&a);
    return a;
}
