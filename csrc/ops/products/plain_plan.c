#include "ops/products/plain_plan.h"

#include "kernels/outer_product.h"
#include "kernels/row_dot.h"
#include "kernels/stream_product.h"
#include "ops/products/product.h"
#include "ops/products/tuning.h"

/* Makes columns of the rows of x, through its outer axes, that meet the same matrix. */
static void merge_shared_axes(plain_plan *p) {
    sim_tensor *x = &p->x, *out = &p->out;
    for (int axis = 2; axis < x->rank; axis++) {
        if (x->ne[axis] == p->w.ne[axis]) continue;
        if (x->ne[1] == 1) x->nb[1] = x->nb[axis], out->nb[1] = out->nb[axis];
        if (x->nb[axis] != x->ne[1] * x->nb[1] || out->nb[axis] != x->ne[1] * out->nb[1]) continue;
        const int64_t sharing = x->ne[axis] / p->w.ne[axis];
        out->ne[1] = x->ne[1] *= sharing;
        out->ne[axis] = x->ne[axis] = p->w.ne[axis];
        x->nb[axis] *= sharing;
        out->nb[axis] *= sharing;
    }
}

static void swap_factors(plain_plan *p) {
    const sim_tensor w = p->w, out = p->out;
    p->w = p->x;
    p->x = w;
    for (int axis = 0; axis < 2; axis++) {
        p->out.ne[axis] = out.ne[1 - axis];
        p->out.nb[axis] = out.nb[1 - axis];
    }
}

static word_kind choose_words(const plain_plan *p, bool may_round) {
    if (p->w.type == TYPE_i8) return WORDS_INT;
    const bool rounds = may_round && p->x.type == TYPE_f32 && rows_are_dense(&p->x);
    const bool pairs = p->w.type == TYPE_bf16 && (p->x.type == TYPE_bf16 || rounds);
    return VEC_DOT_BF16 && pairs ? WORDS_BF16 : WORDS_F32;
}

static weight_reading choose_reading(const plain_plan *p) {
    const int64_t k = p->w.ne[0], m = p->w.ne[1], n = p->x.ne[1];
    if (p->maker) return READ_PANELS;
    if (p->w.nb[1] == type_bytes(p->w.type) && m > 1) {
        if (p->w.type == TYPE_f8_e4m3) return READ_PANELS;
        /* Only staging pairs up the terms of the denser words, so it pays sooner for them. */
        const int64_t most[] = {[WORDS_F32] = p->w.type == TYPE_f32 ? MAX_DIRECT_F32_COLUMNS
                                                                    : MAX_DIRECT_COLUMNS,
                                [WORDS_BF16] = 2 * OUTER_COLUMNS,
                                [WORDS_INT] = 0};
        if (n > most[p->kind]) return READ_PANELS;
        return n <= STREAM_COLUMNS && m >= 4 * PANEL_ROWS ? READ_STREAMS : READ_COLUMNS;
    }
    /* Folding a dot product's lanes costs about what transposing two vectors does. */
    const bool few =
        n <= DOT_PASSES * DOT_COLUMNS &&
        (n <= 2 || word_count(p->kind, k) >=
                       (n <= DOT_COLUMNS ? DOT_WORDS_PER_COLUMN : DOTS_WORDS_PER_COLUMN) * n);
    return rows_are_dense(&p->w) && few ? READ_ROWS : READ_PANELS;
}

/* The size of the fewest even parts of at most about `limit`, as a multiple of `unit`. */
INLINE int64_t even_part(int64_t whole, int64_t limit, int64_t unit) {
    if (whole <= limit) return whole;
    return round_up(ceil_div(whole, ceil_div(whole, limit)), unit);
}

/* With few columns, (k, m) weights are staged a few rows at a time, but fetched in long runs. */
static bool streams_panels(const plain_plan *p) {
    return p->reading == READ_PANELS && p->x.ne[1] <= FEW_COLUMNS &&
           p->w.nb[1] == type_bytes(p->w.type) && !rows_are_dense(&p->w);
}

static void choose_steps(plain_plan *p) {
    const cache_sizes *caches = cpu_caches();
    const int64_t k = p->w.ne[0], m = p->w.ne[1], n = p->x.ne[1], terms = word_terms(p->kind);
    const bool along = !p->maker && rows_are_dense(&p->w);
    int64_t words, steps = 1;
    p->rows.step = m;
    p->columns.task = n;
    if (p->reading == READ_ROWS) {
        /* x shares L2 with the rows that are being fetched. */
        words =
            min64(caches->l2 / 16 / (n > DOT_COLUMNS ? max64(n, 8) : n), DOT_LANE_WORDS * LANES);
    } else if (p->reading == READ_STREAMS) {
        words = STREAM_WORDS;
    } else if (p->reading == READ_COLUMNS) {
        words = n <= OUTER_COLUMNS ? DIRECT_LEAST_WORDS : min64(DIRECT_MOST_WORDS, 4 * n);
    } else if (streams_panels(p)) {
        words = FEW_ACROSS_WORDS;
        p->rows.step = FEW_ACROSS_ROWS;
    } else if (n <= FEW_COLUMNS && along) {
        /* A panel stays in L1, and x is staged so deep that the weights come in long runs. */
        words = caches->l1 * 2 / 3 / PANEL_BYTES;
        p->rows.step = PANEL_ROWS;
        steps = max64(1, min64(LONG_RUN / (words * terms * type_bytes(p->w.type)),
                               caches->l2 / 4 / (4 * words * n)));
    } else {
        words = caches->l1 / L1_BYTES_PER_WORD;
        p->rows.step = along ? PANEL_ROWS : MANY_ACROSS_ROWS;
        const int64_t room = caches->l2 * (p->maker ? MADE_X_EIGHTHS_OF_L2 : X_EIGHTHS_OF_L2) / 8;
        p->columns.task =
            even_part(n, room / (4 * min64(words, word_count(p->kind, k))), OUTER_COLUMNS);
    }
    p->depth.w_staged = p->depth.step = even_part(k, words * terms, LANES * terms);
    p->depth.x_staged = p->depth.step * min64(steps, ceil_div(k, p->depth.step));
    p->depth.task = k;
}

/* Dense f32 rows are words already. Unlike a copy, a tile reads them while it multiplies. */
static bool reads_x_in_place(const plain_plan *p) {
    return p->reading == READ_PANELS && p->kind == WORDS_F32 && p->x.type == TYPE_f32 &&
           rows_are_dense(&p->x);
}

/* Rows of w in a task. Its sums must stay in cache, but it stages its own x, which only many rows
 * pay for. */
typedef struct {
    int64_t most, worthwhile;
} row_limits;

static row_limits limit_rows(const plain_plan *p) {
    const int64_t n = p->x.ne[1];
    if (streams_panels(p)) {
        const int64_t row_size = p->depth.step * type_bytes(p->w.type) + 2 * n;
        const int64_t most = max64(cpu_caches()->l2 / 4 / row_size, PANEL_ROWS);
        return (row_limits){most, min64(most, FEW_WORTHWHILE_ROWS)};
    }
    switch (p->reading) {
    case READ_ROWS:
        return (row_limits){MAX_TASK_ROWS, DOT_WORTHWHILE_ROWS};
    case READ_STREAMS:
        return (row_limits){cpu_caches()->l1 / 6 / n, STREAM_WORTHWHILE_ROWS};
    case READ_COLUMNS:
        return (row_limits){DIRECT_SUMS / n + DIRECT_LEAST_ROWS, DIRECT_WORTHWHILE_ROWS};
    default:
        return (row_limits){MAX_TASK_ROWS,
                            n <= FEW_COLUMNS ? FEW_WORTHWHILE_ROWS : MANY_WORTHWHILE_ROWS};
    }
}

static void choose_tasks(plain_plan *p, int threads) {
    const int64_t k = p->w.ne[0], m = p->w.ne[1], n = p->x.ne[1];
    const int64_t unit = p->reading == READ_ROWS ? DOT_ROWS_UNIT : PANEL_ROWS;
    const double work = (double)m * k * (n + MEMORY_COLUMNS) * p->matrices;
    const row_limits limits = limit_rows(p);
    int64_t rows = limits.most;
    if (threads > 1 && work >= 2 * TASK_WORK) {
        const int64_t others = p->matrices * ceil_div(n, p->columns.task);
        const int64_t least = ceil_div(threads, others);
        /* Where the threads get too few rows to pay for staging x, it is staged once for all. Long
         * tasks should be several to a thread, or one that is held up leaves the others idle. */
        const bool long_tasks = p->reading == READ_PANELS && n > FEW_COLUMNS;
        const int64_t wanted =
            long_tasks ? ceil_div(LONG_TASKS_PER_THREAD * threads, others) : least;
        const double band = (double)p->columns.task * k;
        if (p->staging == X_BY_TASK && wanted > 1 && m / wanted < limits.worthwhile &&
            band >= LEAST_SHARED_X && band <= MOST_SHARED_X)
            p->staging = X_SHARED;
        const int64_t worthwhile = limits.worthwhile / (p->staging == X_BY_TASK ? 1 : SHARING_GAIN);
        const int64_t cheap = min64(m / worthwhile, (int64_t)(work / (8 * TASK_WORK)));
        const int64_t parts = max64(ceil_div(m, rows), min64(cheap, least * TASKS_PER_THREAD));
        rows = round_up(ceil_div(m, round_up(parts, least)), unit);
        const int64_t idle = threads / (p->matrices * ceil_div(m, rows));
        if (idle > 1 && p->reading == READ_PANELS)
            p->columns.task = min64(p->columns.task, round_up(ceil_div(n, idle), OUTER_COLUMNS));
    }
    p->rows.task = min64(m, even_part(m, rows, unit));
    p->rows.staged = p->rows.step = min64(p->rows.step, p->rows.task);
    p->rows.fetched = streams_panels(p) ? p->rows.task : p->rows.staged;
    p->columns.step = p->columns.task;
    if (p->staging == X_SHARED && m <= p->rows.task) p->staging = X_BY_TASK;
}

/* PyPTO's m cuts the rows of x, and its n the rows of w. */
static void follow_cube_tile(plain_plan *p, const double *params) {
    const int64_t k = p->w.ne[0], m = p->w.ne[1], n = p->x.ne[1];
    p->reading = READ_PANELS;
    p->columns.step = min64(n, (int64_t)params[TILE_M]);
    p->columns.task = min64(n, (int64_t)params[TILE_M + 1]);
    p->rows.step = min64(m, (int64_t)params[TILE_N]);
    p->rows.task = p->rows.fetched = p->rows.staged = min64(m, (int64_t)params[TILE_N + 1]);
    p->depth.step = min64(k, (int64_t)params[TILE_K]);
    p->depth.x_staged = min64(k, (int64_t)params[TILE_K + 1]);
    p->depth.w_staged = min64(k, (int64_t)params[TILE_K + 2]);
    p->depth.task = params[SPLIT_K] ? min64(p->depth.x_staged, p->depth.w_staged) : k;
}

/* Rounding errors that agree grow with the number of additions to one sum. stream_product adds
 * each term to it, and the other kernels each step. */
static int64_t deepest_sum(const plain_plan *p) {
    return p->depth.step * (p->reading == READ_STREAMS ? 1 : MAX_ADDED_STEPS);
}

void plan_plain_product(const sim_node *node, const weight_maker *maker, int threads,
                        plain_plan *p) {
    p->w = *node->src[PRODUCT_W];
    p->x = *node->src[PRODUCT_X];
    p->out = *node->dst[0];
    p->maker = maker;
    p->staging = X_BY_TASK;
    p->splits_k = node->params[SPLIT_K];
    const bool tiled = node->params[TILE_K] != 0;
    if (!tiled) merge_shared_axes(p);
    /* Very few rows of w would leave most lanes idle. */
    const bool swaps = !tiled && !maker && p->w.ne[1] < LANES && p->x.ne[1] > 2 * LANES;
    if (swaps) swap_factors(p);
    p->matrices = tensor_count(&p->out, 2);
    p->kind = choose_words(p, node->params[ROUND_ACTIVATIONS] && !swaps);
    if (tiled) {
        follow_cube_tile(p, node->params);
    } else {
        p->reading = choose_reading(p);
        if (p->reading == READ_STREAMS || p->reading == READ_COLUMNS) p->kind = WORDS_F32;
        choose_steps(p);
        if (reads_x_in_place(p)) p->staging = X_IN_PLACE;
        choose_tasks(p, threads);
    }
    if (p->kind != WORDS_INT) p->depth.task = min64(p->depth.task, deepest_sum(p));
    p->rows.tasks = ceil_div(p->w.ne[1], p->rows.task);
    p->columns.tasks = ceil_div(p->x.ne[1], p->columns.task);
    p->depth.tasks = ceil_div(p->w.ne[0], p->depth.task);
    const double work = (double)p->rows.task * p->depth.task * (p->columns.task + MEMORY_COLUMNS);
    p->grain = (int64_t)(TASK_WORK / (work + TASK_OVERHEAD)) + 1;
}
