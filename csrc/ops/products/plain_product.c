/* MUL_MAT on floats and int8: the loops around the kernels, as plain_plan.h lays them out. */
#include "kernels/outer_product.h"
#include "kernels/row_dot.h"
#include "kernels/stream_product.h"
#include "ops/products/plain_plan.h"
#include "ops/products/product.h"
#include "ops/products/tuning.h"

/* One term more, and products of -128 and -128 would pass the largest i32. */
enum { MAX_INT_DEPTH = INT32_MAX / (128 * 128) };

typedef struct {
    plain_plan plan;
    /* Staged operands are lists of steps. These are the sizes of one, and strides within it. */
    int64_t x_step_size, x_stride, w_step_size, panel_stride;
    int64_t row_steps, sums_stride;
    /* A thread's scratch holds its staged x, its staged w and its sums. */
    size_t w_offset, sums_offset, thread_size;
    char *scratch;
    thread_team *team;
    /* When k is split: the running totals, and a round of partial results, each a dense output. */
    double *totals;
    char *partials;
    int64_t partial_size, round, first_piece, pieces;
} product;

static size_t prepare(const sim_node *node, int threads, char *scratch, product *p) {
    const plain_plan *plan = &p->plan;
    plan_plain_product(node, threads, &p->plan);
    const int64_t words = word_count(plan->kind, plan->depth.step);
    p->x_stride = staged_row_stride(words);
    p->x_step_size = plan->columns.task * p->x_stride;
    p->panel_stride = staged_panel_stride(words);
    const int64_t staged_rows = plan->reading == READ_PANELS ? plan->rows.step : 1;
    p->w_step_size =
        plan->reading == READ_ROWS ? 0 : ceil_div(staged_rows, PANEL_ROWS) * p->panel_stride;
    p->row_steps = ceil_div(plan->rows.staged, plan->rows.step);
    p->sums_stride = staged_row_stride(ceil_div(plan->rows.task, plan->rows.step) *
                                       round_up(plan->rows.step, LANES));

    scratch_layout own = {0}, all = {.base = scratch};
    scratch_take(&own, ceil_div(plan->depth.x_staged, plan->depth.step) * p->x_step_size);
    p->w_offset = own.size;
    scratch_take(&own,
                 ceil_div(plan->depth.w_staged, plan->depth.step) * p->row_steps * p->w_step_size);
    p->sums_offset = own.size;
    scratch_take(&own, plan->columns.task * p->sums_stride);
    p->thread_size = own.size;
    p->scratch = scratch_take(&all, threads * own.size);
    p->round = 1;
    if (plan->depth.tasks > 1) {
        p->partial_size = 4 * plan->out.ne[0] * plan->out.ne[1] * plan->matrices;
        p->round = min64(plan->depth.tasks, PARTIAL_BYTES / p->partial_size + 1);
        p->totals = scratch_take(&all, 2 * p->partial_size);
        p->partials = scratch_take(&all, p->round * p->partial_size);
    }
    return all.size;
}

typedef struct {
    const product *product;
    int thread;
    matrix_block w, x;
    char *staged_x, *staged_w;
    sum_block sums;
    int64_t sums_step; /* bytes from one step of rows to the next */
} task;

INLINE matrix_block part_of(matrix_block b, int64_t row, int64_t rows, int64_t k, int64_t depth) {
    b.data += row * b.row_stride + k * b.depth_stride;
    b.rows = min64(rows, b.rows - row);
    b.depth = min64(depth, b.depth - k);
    return b;
}

static void stage_x(const task *t, int64_t first) {
    const product *p = t->product;
    const int64_t step = p->plan.depth.step,
                  end = min64(t->x.depth, first + p->plan.depth.x_staged);
    char *to = t->staged_x;
    for (int64_t k = first; k < end; k += step, to += p->x_step_size) {
        const matrix_block x = part_of(t->x, 0, t->x.rows, k, step);
        stage_rows(p->plan.kind, &x, to, p->x_stride);
    }
}

static void stage_w(const task *t, const matrix_block *staged) {
    const product *p = t->product;
    const int64_t step = p->plan.depth.step, rows = p->plan.rows.step;
    char *to = t->staged_w;
    for (int64_t k = 0; k < staged->depth; k += step, to += p->row_steps * p->w_step_size) {
        for (int64_t i = 0; i * rows < staged->rows; i++) {
            const matrix_block w = part_of(*staged, i * rows, rows, k, step);
            stage_panels(p->plan.kind, &w, to + i * p->w_step_size, p->panel_stride);
        }
    }
}

/* Spreads the fetching of the block that follows the one at (row, k) over the latter's work. */
static lookahead look_past(const task *t, int64_t row, int64_t k) {
    const plain_plan *plan = &t->product->plan;
    const int64_t rows = plan->rows.staged, depth = plan->depth.x_staged;
    const matrix_block now = part_of(t->w, row, rows, k, depth);
    row += rows;
    if (row >= t->w.rows) row = 0, k += depth;
    if (k >= t->w.depth || plan->reading == READ_ROWS || plan->reading == READ_STREAMS)
        return (lookahead){0};
    const matrix_block w = part_of(t->w, row, rows, k, depth);
    const int size = type_bytes(w.type);
    const bool along = w.depth_stride == size;
    if (!along && w.row_stride != size) return (lookahead){0};
    const int64_t turns = ceil_div(now.rows, PANEL_ROWS) * ceil_div(t->x.rows, OUTER_COLUMNS) *
                          ceil_div(now.depth, plan->depth.step);
    return along ? look_at(w.data, w.depth * size, w.row_stride, w.rows, turns)
                 : look_at(w.data, w.rows * size, w.depth_stride, w.depth, turns);
}

static void multiply_panels(const task *t, const matrix_block *w, const char *panels,
                            const word_rows *x, const sum_block *sums, lookahead *next) {
    const word_kind kind = t->product->plan.kind;
    const weight_panels staged = {panels,      TYPE_f32,
                                  w->rows,     word_count(kind, w->depth),
                                  PANEL_BYTES, t->product->panel_stride};
    outer_product(kind, &staged, x, sums, next);
}

static void multiply_columns(const task *t, const matrix_block *w, const word_rows *x,
                             sum_block sums, lookahead *next) {
    const weight_panels whole = {w->data,  w->type,         w->rows & -LANES,
                                 w->depth, w->depth_stride, PANEL_ROWS * w->row_stride};
    outer_product(WORDS_F32, &whole, x, &sums, next);
    if (whole.rows == w->rows) return;
    const matrix_block rest = part_of(*w, whole.rows, LANES, 0, w->depth);
    stage_panels(WORDS_F32, &rest, t->staged_w, 0);
    sums.data += 4 * whole.rows;
    multiply_panels(t, &rest, t->staged_w, x, &sums, next);
}

/* One step of k for the rows that are staged together. */
static void multiply_step(const task *t, const matrix_block *staged, const char *panels,
                          const char *columns, sum_block first_sums, lookahead *next) {
    const product *p = t->product;
    const plain_plan *plan = &p->plan;
    for (int64_t r = 0; r < staged->rows; r += plan->rows.step) {
        const matrix_block w = part_of(*staged, r, plan->rows.step, 0, plan->depth.step);
        for (int64_t c = 0; c < t->x.rows; c += plan->columns.step) {
            const word_rows x = {columns + c * p->x_stride,
                                 min64(plan->columns.step, t->x.rows - c), p->x_stride, 4};
            sum_block sums = first_sums;
            sums.data += c * sums.stride;
            if (plan->reading == READ_ROWS) row_dot(plan->kind, &w, &x, &sums);
            if (plan->reading == READ_STREAMS) stream_product(&w, &x, &sums);
            if (plan->reading == READ_COLUMNS) multiply_columns(t, &w, &x, sums, next);
            if (plan->reading == READ_PANELS) multiply_panels(t, &w, panels, &x, &sums, next);
        }
        panels += p->w_step_size;
        first_sums.data += t->sums_step;
    }
}

static void multiply(const task *t) {
    const product *p = t->product;
    const plain_plan *plan = &p->plan;
    const bool polls = (double)t->w.rows * t->w.depth * t->x.rows > POLLED_WORK;
    for (int64_t first = 0; first < t->w.depth; first += plan->depth.x_staged) {
        if (polls && should_stop(p->team, t->thread)) return;
        const int64_t end = min64(t->w.depth, first + plan->depth.x_staged);
        stage_x(t, first);
        sum_block sums = t->sums;
        for (int64_t row = 0; row < t->w.rows;
             row += plan->rows.staged, sums.data += p->row_steps * t->sums_step) {
            lookahead next = look_past(t, row, first);
            const char *columns = t->staged_x;
            for (int64_t k = first; k < end; k += plan->depth.step, columns += p->x_step_size) {
                const matrix_block w =
                    part_of(t->w, row, plan->rows.staged, k, plan->depth.w_staged);
                const int64_t w_step = k % plan->depth.w_staged / plan->depth.step;
                if (plan->reading == READ_PANELS && !w_step) stage_w(t, &w);
                sums.add = k > 0;
                multiply_step(t, &w, t->staged_w + w_step * p->row_steps * p->w_step_size, columns,
                              sums, &next);
            }
        }
    }
}

/* Rounds f32 sums to the output's type. An i32 is moved as an f32 would be. */
static void store_sums(int type, const char *sums, char *to, int64_t stride, int64_t count) {
    row_from_f32(type == TYPE_i32 ? TYPE_f32 : type, (const float *)sums, to, stride, count);
}

INLINE matrix_block matrix_of(const sim_tensor *t, const sim_tensor *out, int64_t matrix) {
    return (matrix_block){
        tensor_shared_at(t, out, 2, matrix), t->type, t->ne[1], t->ne[0], t->nb[1], t->nb[0]};
}

static void run_task(const product *p, int64_t index, int thread) {
    const plain_plan *plan = &p->plan;
    char *scratch = p->scratch + thread * p->thread_size;
    const sim_tensor *out = &plan->out;
    const int64_t row = take_digit(&index, plan->rows.tasks) * plan->rows.task;
    const int64_t column = take_digit(&index, plan->columns.tasks) * plan->columns.task;
    const int64_t piece = take_digit(&index, p->pieces), depth = plan->depth.task;
    const int64_t k = (p->first_piece + piece) * depth;
    task t = {p,
              thread,
              part_of(matrix_of(&plan->w, out, index), row, plan->rows.task, k, depth),
              part_of(matrix_of(&plan->x, out, index), column, plan->columns.task, k, depth),
              scratch,
              scratch + p->w_offset,
              {scratch + p->sums_offset, p->sums_stride, false},
              4 * round_up(plan->rows.step, LANES)};

    const bool split = plan->depth.tasks > 1;
    const int type = split ? TYPE_f32 : out->type;
    const int64_t along = split ? 4 : out->nb[0], across = split ? 4 * out->ne[0] : out->nb[1];
    char *to = split ? p->partials + piece * p->partial_size + index * out->ne[1] * across
                     : tensor_at(out, 2, index);
    to += row * along + column * across;
    const bool fits =
        plan->reading == READ_ROWS ||
        (t.w.rows % LANES == 0 && (t.w.rows <= plan->rows.step || plan->rows.step % LANES == 0));
    if (fits && type_bytes(type) == 4 && along == 4) {
        t.sums = (sum_block){to, across, false};
        t.sums_step = 4 * plan->rows.step;
        return multiply(&t);
    }
    multiply(&t);
    const int64_t run = plan->rows.step % LANES ? plan->rows.step : t.w.rows;
    for (int64_t c = 0; c < t.x.rows; c++) {
        const char *sums = t.sums.data + c * t.sums.stride;
        for (int64_t r = 0; r < t.w.rows; r += run, sums += t.sums_step)
            store_sums(type, sums, to + c * across + r * along, along, min64(run, t.w.rows - r));
    }
}

static void run_tasks(const void *job, int64_t begin, int64_t end, int thread) {
    const product *p = job;
    for (int64_t i = begin; i < end; i++) run_task(p, i, thread);
}

static char *output_row(const sim_tensor *out, int64_t row) {
    return tensor_at(out, 2, row / out->ne[1]) + row % out->ne[1] * out->nb[1];
}

static void add_partials(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const product *p = job;
    const sim_tensor *out = &p->plan.out;
    const int64_t m = out->ne[0];
    for (int64_t row = begin; row < end; row++) {
        double *total = p->totals + m * row; /* which holds any i32 too */
        char *first = p->partials + 4 * m * row;
        const bool integers = p->plan.kind == WORDS_INT;
        if (!p->first_piece) memset(total, 0, m * sizeof *total);
        for (int64_t piece = 0; piece < p->pieces; piece++) {
            const char *partial = first + piece * p->partial_size;
            for (int64_t i = 0; i < m; i++)
                total[i] += integers ? (double)((int32_t *)partial)[i] : ((float *)partial)[i];
        }
        if (p->first_piece + p->pieces < p->plan.depth.tasks) continue;
        for (int64_t i = 0; i < m; i++) {
            if (integers)
                ((int32_t *)first)[i] = (int32_t)total[i];
            else
                ((float *)first)[i] = (float)total[i];
        }
        store_sums(out->type, first, output_row(out, row), out->nb[0], m);
    }
}

static sim_status run(const sim_node *node, run_context *context) {
    if (!node->src[PRODUCT_W]->ne[0]) {
        const sim_tensor *out = node->dst[0];
        for (int64_t i = 0; i < tensor_count(out, 0); i++)
            memset(tensor_at(out, 0, i), 0, type_bytes(out->type));
        return SIM_OK;
    }
    product p;
    prepare(node, context->team.threads, context->scratch, &p);
    p.team = &context->team;
    const plain_plan *plan = &p.plan;
    const int64_t tasks = plan->rows.tasks * plan->columns.tasks * plan->matrices;
    for (p.first_piece = 0; p.first_piece < plan->depth.tasks; p.first_piece += p.round) {
        if (context->team.stopped) break;
        p.pieces = min64(p.round, plan->depth.tasks - p.first_piece);
        parallel_for(&context->team, tasks * p.pieces, plan->grain, run_tasks, &p);
        if (plan->depth.tasks > 1)
            parallel_for(&context->team, plan->out.ne[1] * plan->matrices,
                         ADDING_PIECE / (plan->out.ne[0] * p.pieces), add_partials, &p);
    }
    return SIM_OK;
}

static size_t scratch_size(const sim_node *node, int threads) {
    product p;
    return node->src[PRODUCT_W]->ne[0] ? prepare(node, threads, NULL, &p) : 0;
}

static bool is_tile(const double *sizes, int count) {
    for (int i = 0; i < count; i++)
        if (!(sizes[i] >= 1 && sizes[i] <= INT32_MAX) || (int)sizes[i] % (int)sizes[0])
            return false;
    return true;
}

static sim_status check(const sim_node *node, sim_error *error) {
    const int w = node->src[PRODUCT_W]->type, x = node->src[PRODUCT_X]->type;
    const int out = node->dst[0]->type;
    const double *params = node->params;
    SUPPORT(w == TYPE_i8 ? x == TYPE_i8 && out == TYPE_i32
                         : type_fits_f32(w) && type_is_float(x) && type_is_float(out),
            "no kernel multiplies %s by %s into %s", type_name(w), type_name(x), type_name(out));
    REQUIRE(w != TYPE_i8 || node->src[PRODUCT_W]->ne[0] <= MAX_INT_DEPTH,
            "an i32 holds the sum of at most %d products of i8", MAX_INT_DEPTH);
    SUPPORT(!node->src[PRODUCT_W]->packed, "%s weights are never packed", type_name(w));
    if (!params[TILE_M] && !params[TILE_K] && !params[TILE_N] && !params[SPLIT_K]) return SIM_OK;
    REQUIRE(is_tile(params + TILE_M, 2) && is_tile(params + TILE_K, 3) &&
                is_tile(params + TILE_N, 2),
            "a cube tile's sizes are positive, and each L0 divides its L1");
    REQUIRE(!params[SPLIT_K] || type_bytes(out) == 4, "split_k needs an f32 or i32 output, not %s",
            type_name(out));
    return SIM_OK;
}

const product_method plain_product = {.check = check, .scratch_size = scratch_size, .run = run};
