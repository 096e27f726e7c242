/* How attention is cut up. A row is one query of one head. The rows that share a KV head are
 * numbered query by query, and a task takes some of them through a range of keys, a tile at a time.
 */
#pragma once

#include "kernels/code_product.h"
#include "kernels/few_queries.h"
#include "kernels/stage.h"
#include "runtime/op.h"

enum { ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_MASK, ATTENTION_SINKS, ATTENTION_LIST };
enum { ATTENTION_SCALE, ATTENTION_MAX_BIAS, ATTENTION_SOFTCAP, ATTENTION_CAUSAL };
enum { PANEL_TILE_KEYS = 96, MAX_TILE_KEYS = 192, MAX_CODED_ROWS = 32 };

/* Which kernels a block of rows goes to. */
typedef enum {
    FORM_PANEL, /* outer_product.h or short_product.h: a lane is a row */
    FORM_FEW,   /* few_queries.h: a lane is an element */
    FORM_CODED, /* code_product.h */
} block_form;

/* A row of the mask hides the keys outside [begin, end), and is zero on [begin, clear_end). */
typedef struct {
    int64_t begin, clear_end, end;
} key_span;

typedef struct {
    const sim_tensor *q, *k, *v, *mask, *sinks, *out;
    const sim_tensor *list; /* if present, the row of K and V that each key of a batch is */
    const double *params;
    thread_team *team;
    int64_t keys;
    int64_t group, rows; /* heads and rows for each KV head */
    block_form form;
    bool stages; /* tiles of K and V are converted to f32 first */
    bool rounds; /* and then to 16-bit integers, where that is accurate enough */
    int64_t block_rows, tile_keys;
    int64_t long_tile_keys; /* for keys that all of a task's rows see */
    int64_t task_rows, row_tasks, task_heads, head_tasks;
    int64_t splits;     /* of each task's keys */
    int64_t split_keys; /* the fewest that are worth one */
    int64_t grain;
    key_span *spans;      /* one for each row of the mask that is used */
    key_span *list_spans; /* one for each batch, with a list's padding as the hidden keys */
} attention;

INLINE int64_t stored_row_size(const sim_tensor *t) { return row_bytes(t->type, t->ne[0]); }

INLINE int64_t key_count(const sim_node *node) {
    const sim_tensor *list = node->src[ATTENTION_LIST];
    return list ? list->ne[0] : node->src[ATTENTION_K]->ne[1];
}

/* Negative for padding. */
INLINE int64_t listed_row(const attention *a, int64_t batch, int64_t key) {
    return index_at(a->list->type,
                    (const char *)a->list->data + key * a->list->nb[0] + batch * a->list->nb[1]);
}

/* For a loop over keys, to call at each turn. */
INLINE bool gives_up(const attention *a, int thread, int64_t turn) {
    enum { TURNS_PER_POLL = 16 };
    return turn % TURNS_PER_POLL == TURNS_PER_POLL - 1 && should_stop(a->team, thread);
}

INLINE int64_t task_count(const attention *a) { return a->row_tasks * a->head_tasks * a->q->ne[3]; }

attention plan_attention(const sim_node *node, int threads) PER_TARGET(plan_attention);
