#include "ops/products/plain_task.h"

#include "kernels/outer_product.h"
#include "kernels/row_dot.h"
#include "kernels/stream_product.h"
#include "kernels/strided.h"
#include "ops/products/tuning.h"

typedef struct {
    const plain_job *job;
    int thread;
    int64_t matrix, row, k; /* where w starts */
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

static void stage_step(const plain_job *p, const matrix_block *x, int64_t k, char *to) {
    const matrix_block step = part_of(*x, 0, x->rows, k, p->plan.depth.step);
    stage_rows(p->plan.kind, &step, to, p->x_stride);
}

/* The staged steps of x in [first, end). */
static const char *stage_x(const task *t, int64_t first, int64_t end) {
    const plain_job *p = t->job;
    if (p->plan.staging == X_IN_PLACE) return t->x.data + 4 * first;
    if (p->plan.staging == X_SHARED)
        return t->staged_x + first / p->plan.depth.step * p->x_step_size;
    char *to = t->staged_x;
    for (int64_t k = first; k < end; k += p->plan.depth.step, to += p->x_step_size)
        stage_step(p, &t->x, k, to);
    return t->staged_x;
}

/* `staged` is the part of the task's weights that starts at (row, first). */
static void stage_w(const task *t, const matrix_block *staged, int64_t row, int64_t first) {
    const plain_job *p = t->job;
    const weight_maker *maker = p->plan.maker;
    if (maker)
        return maker->make(
            maker->source,
            (weight_range){t->matrix, t->row + row, staged->rows, t->k + first, staged->depth},
            (float *)t->staged_w, p->word_stride / 4);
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
    const plain_plan *plan = &t->job->plan;
    const int64_t rows = plan->rows.fetched, depth = plan->depth.x_staged;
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
    const plain_job *p = t->job;
    const word_kind kind = p->plan.kind;
    const weight_panels staged = {
        panels, TYPE_f32, w->rows, word_count(kind, w->depth), p->word_stride, p->panel_stride};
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
    const plain_job *p = t->job;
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
    const plain_job *p = t->job;
    const plain_plan *plan = &p->plan;
    const bool polls = (double)t->w.rows * t->w.depth * t->x.rows > POLLED_WORK;
    for (int64_t first = 0; first < t->w.depth; first += plan->depth.x_staged) {
        if (polls && should_stop(p->team, t->thread)) return;
        const int64_t end = min64(t->w.depth, first + plan->depth.x_staged);
        const char *staged_x = stage_x(t, first, end);
        sum_block sums = t->sums;
        lookahead next = {0};
        for (int64_t row = 0; row < t->w.rows;
             row += plan->rows.staged, sums.data += p->row_steps * t->sums_step) {
            if (row % plan->rows.fetched == 0) next = look_past(t, row, first);
            const char *columns = staged_x;
            for (int64_t k = first; k < end; k += plan->depth.step, columns += p->x_step_size) {
                const matrix_block w =
                    part_of(t->w, row, plan->rows.staged, k, plan->depth.w_staged);
                const int64_t w_step = k % plan->depth.w_staged / plan->depth.step;
                if (plan->reading == READ_PANELS && !w_step) stage_w(t, &w, row, k);
                sums.add = k > 0;
                multiply_step(t, &w, t->staged_w + w_step * p->row_steps * p->w_step_size, columns,
                              sums, &next);
            }
        }
    }
}

INLINE matrix_block matrix_of(const sim_tensor *t, const sim_tensor *out, int64_t matrix) {
    return (matrix_block){
        tensor_shared_at(t, out, 2, matrix), t->type, t->ne[1], t->ne[0], t->nb[1], t->nb[0]};
}

typedef struct {
    int64_t column, piece, k, matrix;
    matrix_block x;
} x_band;

static x_band band_at(const plain_job *p, int64_t index) {
    const plain_plan *plan = &p->plan;
    index += p->bands.first;
    const int64_t column = take_digit(&index, plan->columns.tasks) * plan->columns.task;
    const int64_t piece = take_digit(&index, p->pieces), depth = plan->depth.task;
    const int64_t k = (p->first_piece + piece) * depth;
    return (x_band){
        column, piece, k, index,
        part_of(matrix_of(&plan->x, &plan->out, index), column, plan->columns.task, k, depth)};
}

void stage_bands(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const plain_job *p = job;
    for (int64_t i = begin; i < end; i++) {
        const matrix_block x = band_at(p, i / p->bands.steps).x;
        const int64_t k = i % p->bands.steps * p->plan.depth.step;
        if (k < x.depth) stage_step(p, &x, k, p->bands.data + i * p->x_step_size);
    }
}

/* Moves a task's sums from its scratch to an output whose strides are `along` and `across`. */
static void store_task(const task *t, int type, char *to, int64_t along, int64_t across) {
    const int64_t step = t->job->plan.rows.step, run = step % LANES ? step : t->w.rows;
    const char *sums = t->sums.data;
    for (int64_t r = 0; r < t->w.rows; r += run, sums += t->sums_step, to += run * along) {
        const int64_t count = min64(run, t->w.rows - r);
        if (type_bytes(type) == 4) {
            copy_strided(
                &(strided_copy){to, sums, 4, .rank = 2,
                                .axes = {{t->x.rows, across, t->sums.stride}, {count, along, 4}}});
            continue;
        }
        for (int64_t c = 0; c < t->x.rows; c++)
            store_sums(type, sums + c * t->sums.stride, to + c * across, along, count);
    }
}

static void run_task(const plain_job *p, int64_t index, int thread) {
    const plain_plan *plan = &p->plan;
    char *scratch = p->scratch + thread * p->thread_size;
    const sim_tensor *out = &plan->out;
    const int64_t row = take_digit(&index, plan->rows.tasks) * plan->rows.task;
    const x_band b = band_at(p, index);
    task t = {.job = p,
              .thread = thread,
              .matrix = b.matrix,
              .row = row,
              .k = b.k,
              .w = part_of(matrix_of(&plan->w, out, b.matrix), row, plan->rows.task, b.k,
                           plan->depth.task),
              .x = b.x,
              .staged_x = plan->staging == X_SHARED
                              ? p->bands.data + index * p->bands.steps * p->x_step_size
                              : scratch,
              .staged_w = scratch + p->w_offset,
              .sums = {scratch + p->sums_offset, p->sums_stride, false},
              .sums_step = 4 * round_up(plan->rows.step, LANES)};

    const bool split = plan->depth.tasks > 1;
    const int type = split ? TYPE_f32 : out->type;
    const int64_t along = split ? 4 : out->nb[0], across = split ? 4 * out->ne[0] : out->nb[1];
    char *to = split ? p->partials + b.piece * p->partial_size + b.matrix * out->ne[1] * across
                     : tensor_at(out, 2, b.matrix);
    to += row * along + b.column * across;
    const bool fits =
        plan->reading == READ_ROWS ||
        (t.w.rows % LANES == 0 && (t.w.rows <= plan->rows.step || plan->rows.step % LANES == 0));
    const bool in_place = fits && type_bytes(type) == 4 && along == 4;
    if (in_place) {
        t.sums = (sum_block){to, across, false};
        t.sums_step = 4 * plan->rows.step;
    }
    multiply(&t);
    if (!in_place) store_task(&t, type, to, along, across);
}

void run_plain_tasks(const void *job, int64_t begin, int64_t end, int thread) {
    for (int64_t i = begin; i < end; i++) run_task(job, i, thread);
}
