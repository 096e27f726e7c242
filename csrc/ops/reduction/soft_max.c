/* SOFT_MAX: short rows in batches, long rows in segments, and few long rows across the threads. */
#include "kernels/soft_max.h"
#include "kernels/move.h"
#include "ops/logit_terms.h"
#include "ops/ops.h"

enum { X, MASK, SINKS };
enum { SCALE, MAX_BIAS };

/* In elements. A batch or segment shares L1 with its operands and those being fetched. */
enum { BATCH = 2048, SEGMENT = 2048, LONGEST_WHOLE_ROW = 4096, PIECE = 16384 };
/* A longer row is always cut into pieces, between which a run can be interrupted. */
enum { LONGEST_PIECE = 1 << 22 };

typedef struct {
    const sim_node *node;
    soft_max_form form;
    int64_t columns, rows;
    int64_t segments;    /* in a row; 0 for rows that are done whole */
    int64_t shared_rows; /* how many at a time the threads share; 0 if each takes whole rows */
    bool streams;        /* the output, which is first staged after the logits */
    /* Each thread has logits of its own. A long row that is under way has segments, and weights
     * unless its output can hold them. */
    char *logits, *row_state;
    size_t logits_size, segments_size, row_state_size, scratch_size;
} soft_max_job;

INLINE bool weighs_in_output(const soft_max_job *job) {
    return job->form.type == TYPE_f32 && !job->streams;
}

static soft_max_job plan(const sim_node *node, int threads, char *scratch) {
    const sim_tensor *x = node->src[X], *mask = node->src[MASK];
    soft_max_job job = {
        .node = node,
        .form = {x->type, mask ? mask->type : NO_MASK, node->src[SINKS], (float)node->params[SCALE],
                 0, 0},
        .columns = x->ne[0],
        .rows = tensor_count(x, 1),
        .streams = outgrows_caches(node),
    };
    job.logits_size = (1 + job.streams) * LONGEST_WHOLE_ROW * sizeof(float);
    if (job.columns > LONGEST_WHOLE_ROW) {
        job.segments = ceil_div(job.columns, SEGMENT);
        const bool uneven = job.rows < 4 * threads && job.rows % threads;
        job.shared_rows = job.columns > LONGEST_PIECE     ? 1
                          : uneven && job.columns > PIECE ? job.rows
                                                          : 0;
        job.segments_size = round_up(job.segments * sizeof(soft_max_segment), CACHE_LINE);
        const size_t weights = weighs_in_output(&job) ? 0 : job.columns * sizeof(float);
        job.row_state_size = round_up(job.segments_size + weights, CACHE_LINE);
    }
    scratch_layout layout = {scratch, 0};
    job.logits = scratch_take(&layout, threads * job.logits_size);
    job.row_state =
        scratch_take(&layout, (job.shared_rows ? job.shared_rows : threads) * job.row_state_size);
    job.scratch_size = layout.size;
    return job;
}

static float *logits_of(const soft_max_job *job, int thread) {
    return (float *)(job->logits + thread * job->logits_size);
}

static char *staged_output(const soft_max_job *job, int thread) {
    return (char *)(logits_of(job, thread) + LONGEST_WHOLE_ROW);
}

static soft_max_row row_at(const sim_node *node, int64_t index) {
    const sim_tensor *x = node->src[X], *mask = node->src[MASK];
    const int64_t slice = index / x->ne[1], head = slice % x->ne[2];
    return (soft_max_row){
        .x = tensor_at(x, 1, index),
        .mask = mask ? mask_row(mask, index % x->ne[1], head, slice / x->ne[2]) : NULL,
        .y = tensor_at(node->dst[0], 1, index),
        .slope = alibi_slope(node->params[MAX_BIAS], head, x->ne[2]),
        .sink = sink_of(node->src[SINKS], head),
    };
}

static void do_batch(const soft_max_job *job, const soft_max_form *form, soft_max_row *batch,
                     int count, int thread) {
    const int64_t size = row_bytes(form->type, job->columns);
    char *to = batch->y;
    for (int r = 0; job->streams && r < count; r++)
        batch[r].y = staged_output(job, thread) + r * size;
    soft_max_rows(form, batch, count, job->columns, logits_of(job, thread));
    if (job->streams) stream_bytes(to, batch->y, count * size);
}

static void do_short_rows(const void *argument, int64_t begin, int64_t end, int thread) {
    const soft_max_job *job = argument;
    const sim_tensor *x = job->node->src[X], *mask = job->node->src[MASK];
    const int64_t x_stride = x->nb[1], y_stride = job->node->dst[0]->nb[1];
    const int64_t mask_stride = mask ? mask_row_stride(mask) : 0;
    const int capacity = (int)min64(LANES, max64(1, BATCH / job->columns));
    soft_max_form form = job->form;
    form.x_ahead = capacity * (x->ne[1] > 1 ? x_stride : x->nb[2]);
    form.mask_ahead = capacity * mask_stride;

    soft_max_row batch[LANES];
    int count = 0;
    while (begin < end) {
        const soft_max_row first = row_at(job->node, begin);
        const int64_t in_head = min64(end - begin, x->ne[1] - begin % x->ne[1]);
        for (int64_t r = 0; r < in_head; r++) {
            batch[count++] =
                (soft_max_row){first.x + r * x_stride, mask ? first.mask + r * mask_stride : NULL,
                               first.y + r * y_stride, first.slope, first.sink};
            if (count < capacity) continue;
            do_batch(job, &form, batch, count, thread);
            count = 0;
        }
        begin += in_head;
    }
    if (count) do_batch(job, &form, batch, count, thread);
    if (job->streams) vec_stream_fence();
}

typedef struct {
    soft_max_row row;
    soft_max_segment *segments;
    float *weights;
} long_row;

static long_row long_row_at(const soft_max_job *job, int64_t index, int thread) {
    const soft_max_row row = row_at(job->node, index);
    const int64_t slot = job->shared_rows ? index % job->shared_rows : thread;
    char *state = job->row_state + slot * job->row_state_size;
    char *weights = weighs_in_output(job) ? row.y : state + job->segments_size;
    return (long_row){row, (soft_max_segment *)state, (float *)weights};
}

typedef enum { WEIGH, FINISH } long_pass;

static void pass_over(long_pass pass, const soft_max_job *job, const long_row *r, int64_t begin,
                      int64_t end, int thread) {
    soft_max_form form = job->form;
    form.x_ahead = SEGMENT * type_bytes(form.type);
    form.mask_ahead = r->row.mask ? SEGMENT * type_bytes(form.mask_type) : 0;
    for (int64_t s = begin; s < end; s++) {
        soft_max_row part = r->row;
        part.x += s * form.x_ahead;
        char *to = part.y + s * form.x_ahead;
        part.y = job->streams ? staged_output(job, thread) : to;
        if (part.mask) part.mask += s * form.mask_ahead;
        const int64_t columns = min64(SEGMENT, job->columns - s * SEGMENT);
        float *weights = r->weights + s * SEGMENT;
        if (pass == WEIGH)
            r->segments[s] = soft_max_weigh(&form, &part, columns, logits_of(job, thread), weights);
        else
            soft_max_finish(&form, &part, columns, weights, r->segments[s].factor);
        if (pass == FINISH && job->streams) stream_bytes(to, part.y, row_bytes(form.type, columns));
    }
    if (job->streams) vec_stream_fence();
}

static void do_long_rows(const void *argument, int64_t begin, int64_t end, int thread) {
    const soft_max_job *job = argument;
    for (int64_t index = begin; index < end; index++) {
        const long_row r = long_row_at(job, index, thread);
        pass_over(WEIGH, job, &r, 0, job->segments, thread);
        soft_max_merge(&job->form, r.row.sink, r.segments, job->segments);
        pass_over(FINISH, job, &r, 0, job->segments, thread);
    }
}

typedef struct {
    const soft_max_job *job;
    long_pass pass;
    int64_t first_row;
} shared_pass;

/* The items are the segments of the rows being shared. */
static void do_segments(const void *argument, int64_t begin, int64_t end, int thread) {
    const shared_pass *shared = argument;
    const int64_t segments = shared->job->segments;
    for (int64_t index = begin / segments; index * segments < end; index++) {
        const long_row r = long_row_at(shared->job, shared->first_row + index, thread);
        const int64_t first = index * segments;
        pass_over(shared->pass, shared->job, &r, max64(begin - first, 0),
                  min64(end - first, segments), thread);
    }
}

static void share_rows(const soft_max_job *job, int64_t first_row, thread_team *team) {
    const int64_t items = job->shared_rows * job->segments, grain = PIECE / SEGMENT;
    parallel_for(team, items, grain, do_segments, &(shared_pass){job, WEIGH, first_row});
    for (int64_t index = first_row; index < first_row + job->shared_rows; index++) {
        const long_row r = long_row_at(job, index, 0);
        soft_max_merge(&job->form, r.row.sink, r.segments, job->segments);
    }
    parallel_for(team, items, grain, do_segments, &(shared_pass){job, FINISH, first_row});
}

static sim_status run(const sim_node *node, run_context *context) {
    soft_max_job job = plan(node, context->team.threads, context->scratch);
    job.streams &= node->src[X]->data != node->dst[0]->data; /* or the lines are in cache already */
    const int64_t grain = PIECE / round_up(job.columns, LANES);
    if (job.shared_rows)
        for (int64_t row = 0; row < job.rows && !context->team.stopped; row += job.shared_rows)
            share_rows(&job, row, &context->team);
    else
        parallel_for(&context->team, job.rows, grain, job.segments ? do_long_rows : do_short_rows,
                     &job);
    return SIM_OK;
}

static size_t scratch_size(const sim_node *node, int threads) {
    return plan(node, threads, NULL).scratch_size;
}

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[X], *y = node->dst[0];
    SUPPORT(type_is_float(x->type) && y->type == x->type, "x is %s", type_name(x->type));
    REQUIRE(same_shape(x, y, 0), "the output must have the shape of x");
    SUPPORT(x->rank <= 4, "x has rank %d, above 4", x->rank);
    SUPPORT(rows_are_dense(x) && rows_are_dense(y) &&
                (!node->src[MASK] || rows_are_dense(node->src[MASK])),
            "rows are not dense");
    return check_logit_terms(x->ne, node->src[MASK], node->src[SINKS], node->params[MAX_BIAS],
                             error);
}

const op_spec op_soft_max = {
    .name = "SOFT_MAX",
    .sources = {[X] = "x", [MASK] = "mask", [SINKS] = "sinks"},
    .optional_sources = 2,
    .in_place = true,
    .params = {[SCALE] = "scale", [MAX_BIAS] = "max_bias"},
    .check = check,
    .scratch_size = scratch_size,
    .run = run,
};
