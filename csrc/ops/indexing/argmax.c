/* ARGMAX: where each row's first maximum is. A task searches a batch of rows over a range. */
#include "kernels/argmax.h"

#include "kernels/move.h"
#include "ops/indices.h"
#include "ops/movement/arrange.h"
#include "ops/ops.h"

enum { ROWS, OUT };
/* Starting a row costs as much as searching ROW_BYTES. */
enum { PIECE_BYTES = 1 << 16, ROW_BYTES = 64, GATHERED_BYTES = 16384 };
enum { RANGES_PER_THREAD = 4, SHORTEST_RANGE = 64 };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[0], *y = node->dst[0], rows = outer_axes(x, 1);
#define X(name) || x->type == TYPE_##name
    SUPPORT(false ARGMAX_TYPES(X), "no kernel searches %s", type_name(x->type));
#undef X
    SUPPORT(type_is_index(y->type), "the output is %s, not i32 or i64", type_name(y->type));
    REQUIRE(same_shape(&rows, y, 0), "the output must have an element for each row of x");
    REQUIRE(x->ne[0] || !tensor_count(y, 0), "the axis to search is empty");
    REQUIRE(y->type == TYPE_i64 || x->ne[0] - 1 <= INT32_MAX, "positions do not fit i32");
    return SIM_OK;
}

typedef struct {
    thread_team *team;
    const sim_tensor *x;
    sim_tensor t[2]; /* the first element of each row, and the output; batches run along axis 0 */
    bool gathers;    /* no axis is dense */
    int64_t batch, batches, range, ranges;
    int64_t *found; /* with several ranges: each task's keys, then its positions */
} argmax_job;

static argmax_job plan(const sim_node *node, int threads) {
    const sim_tensor *x = node->src[0];
    argmax_job job = {.x = x, .t = {outer_axes(x, 1), *node->dst[0]}};
    job.t[OUT].rank = job.t[ROWS].rank;
    merge_axes(job.t, 2);
    const int size = type_bytes(x->type), adjacent = dense_axis(&job.t[ROWS]);
    const bool side_by_side = x->nb[0] != size && adjacent >= 0;
    for (int i = ROWS; side_by_side && i <= OUT; i++) swap_axes(&job.t[i], 0, adjacent);
    job.gathers = x->nb[0] != size && !side_by_side;

    const int64_t rows = job.t->ne[0], bytes = x->ne[0] * size;
    const int64_t most =
        side_by_side ? MAX_SEARCHES : max64(1, min64(MAX_SEARCHES, PIECE_BYTES / bytes));
    job.batch =
        min64(rows, round_up(ceil_div(rows, ceil_div(rows, most)), side_by_side ? CACHE_LINE : 1));
    job.batches = ceil_div(rows, job.batch) * tensor_count(job.t, 1);
    const int64_t wanted = threads > 1 ? ceil_div(RANGES_PER_THREAD * threads, job.batches) : 1;
    const int64_t worth = min64(job.batch * bytes / PIECE_BYTES, x->ne[0] / SHORTEST_RANGE);
    job.range = ceil_div(x->ne[0], max64(1, min64(wanted, worth)));
    job.ranges = ceil_div(x->ne[0], job.range);
    return job;
}

static size_t scratch_size(const sim_node *node, int threads) {
    const argmax_job job = plan(node, threads);
    return job.ranges > 1 ? job.batches * job.ranges * 2 * job.batch * sizeof(int64_t) : 0;
}

/* Gives the address of a batch in either tensor. */
static char *batch_at(const argmax_job *job, int tensor, int64_t batch, int64_t *rows) {
    const sim_tensor *t = &job->t[tensor];
    const int64_t first = take_digit(&batch, ceil_div(t->ne[0], job->batch)) * job->batch;
    *rows = min64(job->batch, t->ne[0] - first);
    return tensor_at(t, 1, batch) + first * t->nb[0];
}

static void search_gathered(const matrix_block *x, int64_t *keys, int64_t *positions) {
    const int size = type_bytes(x->type);
    _Alignas(CACHE_LINE) char dense[GATHERED_BYTES];
    for (int64_t row = 0; row < x->rows; row++) {
        for (int64_t first = 0, best = 0, count; first < x->depth; first += count) {
            count = min64(GATHERED_BYTES / size, x->depth - first);
            move_elements(size, dense, size,
                          x->data + row * x->row_stride + first * x->depth_stride, x->depth_stride,
                          count);
            int64_t key, position;
            find_maxima(&(matrix_block){dense, x->type, 1, count, 0, size}, &key, &position);
            if (!first || key > best) best = key, positions[row] = first + position;
            if (keys) keys[row] = best;
        }
    }
}

/* A few interleaved rows would leave lanes idle, so several steps of them count as more rows. */
static void search_interleaved(const matrix_block *x, int64_t *keys, int64_t *positions) {
    enum { FOLDED_BYTES = 2 * VEC_BYTES };
    const int64_t ways = FOLDED_BYTES / x->depth_stride;
    int64_t best[FOLDED_BYTES], way_keys[FOLDED_BYTES], way_steps[FOLDED_BYTES];
    for (int64_t done = 0, now = ways; done < x->depth; now = x->depth - done) {
        const matrix_block folded = {
            x->data + done * x->depth_stride, x->type,       now * x->rows,
            (x->depth - done) / now,          x->row_stride, now * x->depth_stride};
        find_maxima(&folded, way_keys, way_steps);
        for (int64_t way = 0, i = 0; way < now; way++) {
            for (int64_t row = 0; row < x->rows; row++, i++) {
                const int64_t position = done + way_steps[i] * now + way;
                if (!(done + way) || way_keys[i] > best[row] ||
                    (way_keys[i] == best[row] && position < positions[row]))
                    best[row] = way_keys[i], positions[row] = position;
            }
        }
        done += folded.depth * now;
    }
    if (keys) memcpy(keys, best, x->rows * sizeof *keys);
}

/* Very short rows would each take a whole vector, so they are laid side by side first. */
static void search_short(matrix_block x, int64_t *keys, int64_t *positions) {
    const int size = type_bytes(x.type);
    const int64_t most = GATHERED_BYTES / size / x.depth;
    _Alignas(CACHE_LINE) char turned[GATHERED_BYTES];
    for (int64_t done = 0, rows; done < x.rows; done += rows, x.data += rows * x.row_stride) {
        rows = min64(most, x.rows - done);
        for (int64_t i = 0; i < x.depth; i++)
            move_elements(size, turned + i * rows * size, size, x.data + i * x.depth_stride,
                          x.row_stride, rows);
        find_maxima(&(matrix_block){turned, x.type, rows, x.depth, size, rows * size},
                    keys ? keys + done : NULL, positions + done);
    }
}

static void search(const argmax_job *job, const matrix_block *x, int64_t *keys,
                   int64_t *positions) {
    enum { WORTH_FOLDING = 256, LONGEST_SHORT = 12 };
    const int64_t step = x->rows * type_bytes(x->type);
    if (x->depth <= LONGEST_SHORT && x->rows >= LANES && x->row_stride != type_bytes(x->type))
        search_short(*x, keys, positions);
    else if (job->gathers)
        search_gathered(x, keys, positions);
    else if (x->rows > 1 && x->row_stride == type_bytes(x->type) && x->depth_stride == step &&
             step <= VEC_BYTES / 2 && x->depth >= WORTH_FOLDING)
        search_interleaved(x, keys, positions);
    else
        find_maxima(x, keys, positions);
}

/* Where a later part of each row holds a larger key, that part's position wins. */
static void keep_larger(int64_t *best, int64_t *positions, const int64_t *keys, const int64_t *at,
                        int64_t first, int64_t rows) {
    for (int64_t i = 0; i < rows; i++) {
        positions[i] = keys[i] > best[i] ? first + at[i] : positions[i];
        best[i] = max64(best[i], keys[i]);
    }
}

/* A range of any length, in steps between which the run may be stopped. */
static void search_in_steps(const argmax_job *job, matrix_block x, int64_t *keys,
                            int64_t *positions, int thread) {
    enum { STEP_ELEMENTS = 1 << 22 };
    const int64_t depth = x.depth;
    if (depth * x.rows <= STEP_ELEMENTS) return search(job, &x, keys, positions);
    int64_t own[MAX_SEARCHES], step_keys[MAX_SEARCHES], at[MAX_SEARCHES], *best = keys ? keys : own;
    x.depth = STEP_ELEMENTS / x.rows;
    search(job, &x, best, positions);
    for (int64_t done = x.depth; done < depth && !should_stop(job->team, thread); done += x.depth) {
        x.data += x.depth * x.depth_stride, x.depth = min64(x.depth, depth - done);
        search(job, &x, step_keys, at);
        keep_larger(best, positions, step_keys, at, done, x.rows);
    }
}

static void store_batch(const argmax_job *job, int64_t batch, const int64_t *positions) {
    int64_t rows;
    char *to = batch_at(job, OUT, batch, &rows);
    store_indices(TYPE_i64, positions, job->t[OUT].type, to, job->t[OUT].nb[0], rows);
}

static void search_ranges(const void *argument, int64_t begin, int64_t end, int thread) {
    const argmax_job *job = argument;
    const sim_tensor *x = job->x;
    int64_t own[MAX_SEARCHES];
    for (int64_t task = begin; task < end; task++) {
        int64_t batch = task;
        const int64_t first = take_digit(&batch, job->ranges) * job->range;
        matrix_block part = {NULL,          x->type, 0, min64(job->range, x->ne[0] - first),
                             job->t->nb[0], x->nb[0]};
        part.data = batch_at(job, ROWS, batch, &part.rows) + first * x->nb[0];
        int64_t *keys = job->ranges > 1 ? job->found + task * 2 * job->batch : NULL;
        search_in_steps(job, part, keys, keys ? keys + job->batch : own, thread);
        if (!keys) store_batch(job, batch, own);
    }
}

static void join_ranges(const argmax_job *job, int64_t batch) {
    int64_t rows, *best = job->found + batch * job->ranges * 2 * job->batch,
                  *positions = best + job->batch;
    batch_at(job, ROWS, batch, &rows);
    for (int64_t range = 1; range < job->ranges; range++) {
        const int64_t *keys = best + range * 2 * job->batch;
        keep_larger(best, positions, keys, keys + job->batch, range * job->range, rows);
    }
    store_batch(job, batch, positions);
}

static sim_status run(const sim_node *node, run_context *context) {
    if (node->src[0]->ne[0] == 1) return fill_tensor(&context->team, node->dst[0], 0), SIM_OK;
    argmax_job job = plan(node, context->team.threads);
    job.team = &context->team, job.found = (int64_t *)context->scratch;
    const int64_t bytes = job.batch * (job.range * type_bytes(job.x->type) + ROW_BYTES);
    parallel_for(&context->team, job.batches * job.ranges, PIECE_BYTES / bytes, search_ranges,
                 &job);
    for (int64_t batch = 0; job.ranges > 1 && !context->team.stopped && batch < job.batches;
         batch++)
        join_ranges(&job, batch);
    return SIM_OK;
}

const op_spec op_argmax = {
    .name = "ARGMAX", .sources = {"x"}, .check = check, .scratch_size = scratch_size, .run = run};
