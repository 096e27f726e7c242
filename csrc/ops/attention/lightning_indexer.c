/* LIGHTNING_INDEXER: each token's score for each key, as a weighted sum over its heads of
 * max(q.k, 0). A panel of keys lies across the lanes, so that sum folds nothing. */
#include "kernels/mask.h"
#include "kernels/outer_product.h"
#include "ops/ops.h"

enum { Q, K, WEIGHTS, MASK };
enum {
    HEADS_AT_ONCE = 4 * OUTER_COLUMNS,
    TOKENS_PER_POLL = 64,
    TASK_QUERY_BYTES = 1 << 19, /* a task's tokens stay in L2 from one panel to the next */
    PIECE_WORK = 1 << 18        /* in multiply-adds */
};

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *q = node->src[Q], *k = node->src[K], *weights = node->src[WEIGHTS];
    const sim_tensor *mask = node->src[MASK], *out = node->dst[0];
    SUPPORT(q->type == TYPE_f32 && weights->type == TYPE_f32 && out->type == TYPE_f32,
            "q, the weights and the output must be f32");
    SUPPORT(type_fits_f32(k->type), "k is %s", type_name(k->type));
    SUPPORT(type_is_float(mask->type) || mask->type == TYPE_bool, "the mask is %s",
            type_name(mask->type));
    SUPPORT(q->rank <= 4 && k->rank <= 4 && weights->rank <= 4 && mask->rank <= 4 && out->rank <= 4,
            "an operand has more than four axes");
    REQUIRE(k->ne[0] == q->ne[0] && k->ne[1] == 1 && k->ne[3] == q->ne[3], "k does not match q");
    REQUIRE(weights->ne[0] == q->ne[1] && weights->ne[1] == q->ne[2] && weights->ne[2] == 1 &&
                weights->ne[3] == q->ne[3],
            "there must be one weight for each head of each token");
    REQUIRE(out->ne[0] == k->ne[2] && out->ne[1] == q->ne[2] && same_shape(out, weights, 2),
            "the output does not match q and k");
    REQUIRE(mask->ne[0] == out->ne[0] && mask->ne[1] == out->ne[1] && divides_shape(mask, out, 2),
            "the mask does not match the output");
    return SIM_OK;
}

typedef struct {
    const sim_node *node;
    thread_team *team;
    int64_t task_tokens, token_tasks, panels;
    char *scratch;
} indexer_job;

typedef struct {
    float *rows, *panel;
    vf32 (*products)[PANEL_VECTORS];
} buffers;

static buffers lay_out(const sim_node *node, scratch_layout *layout) {
    const size_t size = PANEL_ROWS * round_up(node->src[K]->ne[0], LANES) * sizeof(float);
    buffers b;
    b.rows = scratch_take(layout, size);
    b.panel = scratch_take(layout, size);
    b.products = scratch_take(layout, HEADS_AT_ONCE * PANEL_BYTES);
    return b;
}

static size_t scratch_size(const sim_node *node, int threads) {
    scratch_layout layout = {0};
    lay_out(node, &layout);
    return threads * layout.size;
}

static void stage_keys(const sim_tensor *k, int64_t batch, int64_t first, int64_t count,
                       const buffers *b) {
    const int64_t width = round_up(k->ne[0], LANES);
    const char *data = (char *)k->data + first * k->nb[2] + batch * k->nb[3];
    /* What scratch held before might be subnormal, and slow. */
    if (count % LANES)
        memset(b->rows + count * width, 0,
               (round_up(count, LANES) - count) * width * sizeof(float));
    rows_to_f32(&(matrix_block){data, k->type, count, k->ne[0], k->nb[2], k->nb[0]}, b->rows,
                width);
    transpose_floats(b->rows, width, b->panel, PANEL_ROWS, count, width);
}

static void score_token(const sim_node *node, int64_t batch, int64_t token, int64_t keys,
                        const buffers *b, lookahead *next, vf32 scores[PANEL_VECTORS]) {
    const sim_tensor *q = node->src[Q], *w = node->src[WEIGHTS];
    const char *heads = (char *)q->data + token * q->nb[2] + batch * q->nb[3];
    const char *weight = (char *)w->data + token * w->nb[1] + batch * w->nb[3];
    const weight_panels panel = {(char *)b->panel, TYPE_f32, keys, q->ne[0], PANEL_BYTES, 0};
    for (int64_t first = 0; first < q->ne[1]; first += HEADS_AT_ONCE) {
        const int64_t count = min64(HEADS_AT_ONCE, q->ne[1] - first);
        outer_product(WORDS_F32, &panel,
                      &(word_rows){heads + first * q->nb[1], count, q->nb[1], q->nb[0]},
                      &(sum_block){(char *)b->products, PANEL_BYTES, false}, next);
        vf32 sums[PANEL_VECTORS] = {0};
        for (int64_t head = 0; head < count; head++, weight += w->nb[0]) {
            const vf32 factor = (vf32)vi32_load_splat(weight);
            UNROLL
            for (int v = 0; v < PANEL_VECTORS; v++)
                sums[v] = vf32_fma(vf32_max((vf32){0}, b->products[head][v]), factor, sums[v]);
        }
        for (int v = 0; v < PANEL_VECTORS; v++) scores[v] += sums[v];
    }
}

/* Gives whether the token sees any of the keys. */
static bool read_mask(const sim_tensor *mask, int64_t batch, int64_t token, int64_t first,
                      int64_t keys, vf32 terms[PANEL_VECTORS]) {
    const char *row = (char *)mask->data + token * mask->nb[1] + batch % mask->ne[3] * mask->nb[3];
    for (int v = 0; v < PANEL_VECTORS; v++) terms[v] = vf32_splat(-INFINITY);
    mask_to_f32(mask->type, row + first * mask->nb[0], mask->nb[0], (float *)terms, keys);
    vi32 seen = {0};
    for (int v = 0; v < PANEL_VECTORS; v++) seen |= terms[v] != -INFINITY;
    return vi32_any(seen);
}

static void score_panel(const indexer_job *job, const buffers *b, int64_t index, int thread) {
    const sim_node *node = job->node;
    const sim_tensor *k = node->src[K], *out = node->dst[0];
    const int64_t first = take_digit(&index, job->panels) * PANEL_ROWS;
    const int64_t begin = take_digit(&index, job->token_tasks) * job->task_tokens, batch = index;
    const int64_t keys = min64(PANEL_ROWS, out->ne[0] - first);
    const int64_t end = min64(out->ne[1], begin + job->task_tokens);
    lookahead next = look_at((char *)k->data + (first + keys) * k->nb[2] + batch * k->nb[3],
                             row_bytes(k->type, k->ne[0]), k->nb[2], keys,
                             (end - begin) * node->src[Q]->ne[1] / OUTER_COLUMNS + 1);
    bool staged = false;
    for (int64_t token = begin; token < end; token++) {
        if ((token + 1) % TOKENS_PER_POLL == 0 && should_stop(job->team, thread)) return;
        vf32 terms[PANEL_VECTORS], scores[PANEL_VECTORS] = {0};
        if (read_mask(node->src[MASK], batch, token, first, keys, terms)) {
            if (!staged) stage_keys(k, batch, first, keys, b);
            staged = true;
            score_token(node, batch, token, keys, b, &next, scores);
        }
        for (int v = 0; v < PANEL_VECTORS; v++)
            scores[v] = vf32_select(terms[v] == -INFINITY, terms[v], scores[v] + terms[v]);
        char *to = (char *)out->data + first * out->nb[0] + token * out->nb[1] + batch * out->nb[3];
        row_from_f32(TYPE_f32, (float *)scores, to, out->nb[0], keys);
    }
}

static void score_panels(const void *argument, int64_t begin, int64_t end, int thread) {
    const indexer_job *job = argument;
    const buffers b =
        lay_out(job->node, &(scratch_layout){job->scratch + scratch_size(job->node, thread), 0});
    memset(b.products, 0, HEADS_AT_ONCE * PANEL_BYTES);
    for (int64_t i = begin; i < end; i++) score_panel(job, &b, i, thread);
}

static sim_status run(const sim_node *node, run_context *context) {
    const sim_tensor *q = node->src[Q], *out = node->dst[0];
    const int64_t token_size = max64(q->ne[0] * q->ne[1], 1), tokens = out->ne[1];
    indexer_job job = {node, &context->team, .scratch = context->scratch};
    job.token_tasks = ceil_div(tokens, max64(TASK_QUERY_BYTES / sizeof(float) / token_size, 1));
    job.task_tokens = ceil_div(tokens, job.token_tasks);
    job.panels = ceil_div(out->ne[0], PANEL_ROWS);
    parallel_for(&context->team, job.panels * job.token_tasks * out->ne[3],
                 PIECE_WORK / (job.task_tokens * token_size * PANEL_ROWS), score_panels, &job);
    return SIM_OK;
}

const op_spec op_lightning_indexer = {
    .name = "LIGHTNING_INDEXER",
    .sources = {[Q] = "q", [K] = "k", [WEIGHTS] = "weights", [MASK] = "mask"},
    .check = check,
    .scratch_size = scratch_size,
    .run = run,
};
