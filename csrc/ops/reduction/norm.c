/* RMS_NORM, NORM and L2_NORM, alone or fused with the MUL by a row of weights that usually follows;
 * and GROUP_NORM, whose rows are runs of whole channels. */
#include "kernels/normalize.h"
#include "ops/flat.h"
#include "ops/ops.h"

enum { EPS, GROUPS };
/* In elements. A row that L2 cannot hold goes in segments, which threads share. */
enum { PIECE = 16384, ROW_COST = 64, LONGEST_WHOLE_ROW = 1 << 17, SEGMENT = 1 << 15 };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[0], *y = node->dst[0];
    SUPPORT(type_is_float(x->type) && type_is_float(y->type), "x is %s", type_name(x->type));
    REQUIRE(same_shape(x, y, 0), "the output must have the shape of x");
    REQUIRE(node->params[EPS] >= 0, "eps is %g; it must not be negative", node->params[EPS]);
    const double groups = node->params[GROUPS];
    REQUIRE(node->op != OP_group_norm || (groups >= 1 && groups <= INT32_MAX),
            "num_groups is %g; it must be from 1 to 2^31 - 1", groups);
    return SIM_OK;
}

typedef struct {
    norm_form form;
    /* Each batch of elements is cut into rows of `width`. Only a group can be left shorter. */
    int64_t batch, width, rows_in_batch, rows;
    int64_t segments; /* in a row; 0 for rows that are done whole */
    char *staged;
    moments *parts; /* of each segment; in the end, a row's first has those of the row */
    size_t staged_size, scratch_size;
} norm_plan;

static norm_plan plan(const sim_node *node, int threads, char *scratch) {
    const sim_tensor *x = node->src[0];
    const norm_kind kind = node->op == OP_rms_norm  ? BY_RMS
                           : node->op == OP_l2_norm ? BY_LENGTH
                                                    : BY_DEVIATION;
    const int64_t count = tensor_count(x, 0);
    norm_plan p = {.form = {kind, (float)node->params[EPS]}, .batch = count, .width = x->ne[0]};
    if (node->op == OP_group_norm) {
        const int64_t channel = x->ne[0] * x->ne[1];
        p.batch = channel * x->ne[2];
        p.width = channel * ceil_div(x->ne[2], (int64_t)node->params[GROUPS]);
    }
    p.rows_in_batch = ceil_div(p.batch, p.width);
    p.rows = count / p.batch * p.rows_in_batch;
    p.segments = p.width > LONGEST_WHOLE_ROW ? ceil_div(p.width, SEGMENT) : 0;
    p.staged_size = round_up((p.segments ? SEGMENT : p.width) * sizeof(float), CACHE_LINE);
    scratch_layout layout = {scratch, 0};
    p.staged = scratch_take(&layout, threads * p.staged_size);
    p.parts = scratch_take(&layout, p.rows * p.segments * sizeof(moments));
    p.scratch_size = layout.size;
    return p;
}

static size_t scratch_size(const sim_node *node, int threads) {
    return plan(node, threads, NULL).scratch_size;
}

typedef struct {
    norm_plan plan;
    sim_tensor x, y;
    const float *weights;
} norm_job;

typedef struct {
    int64_t first, count;
} stretch;

INLINE stretch row_at(const norm_plan *p, int64_t row) {
    if (p->batch == p->rows_in_batch * p->width) return (stretch){row * p->width, p->width};
    const int64_t start = take_digit(&row, p->rows_in_batch) * p->width;
    return (stretch){row * p->batch + start, min64(p->width, p->batch - start)};
}

/* Its count is not positive if it lies past the end of a short group. */
static stretch segment_at(const norm_plan *p, int64_t index) {
    const stretch row = row_at(p, index / p->segments);
    const int64_t start = index % p->segments * SEGMENT;
    return (stretch){row.first + start, min64(SEGMENT, row.count - start)};
}

INLINE float *staged_for(const norm_job *job, int thread) {
    return (float *)(job->plan.staged + thread * job->plan.staged_size);
}

static void do_rows(const void *argument, int64_t begin, int64_t end, int thread) {
    const norm_job *job = argument;
    float *staged = staged_for(job, thread);
    for (int64_t index = begin; index < end; index++) {
        const stretch row = row_at(&job->plan, index);
        float *y = floats_place(&job->y, row.first, row.count, staged);
        const float *x = read_floats(&job->x, row.first, row.count, staged);
        normalize_row(job->plan.form, x, job->weights, y, row.count);
        if (y == staged) write_floats(&job->y, row.first, row.count, y);
    }
}

static void measure_segments(const void *argument, int64_t begin, int64_t end, int thread) {
    const norm_job *job = argument;
    for (int64_t index = begin; index < end; index++) {
        const stretch part = segment_at(&job->plan, index);
        job->plan.parts[index] = (moments){0};
        if (part.count <= 0) continue;
        const float *x = read_floats(&job->x, part.first, part.count, staged_for(job, thread));
        job->plan.parts[index] = moments_of(job->plan.form, x, part.count);
    }
}

static void finish_segments(const void *argument, int64_t begin, int64_t end, int thread) {
    const norm_job *job = argument;
    float *staged = staged_for(job, thread);
    for (int64_t index = begin; index < end; index++) {
        const stretch part = segment_at(&job->plan, index);
        if (part.count <= 0) continue;
        const int64_t position = index % job->plan.segments;
        float *y = floats_place(&job->y, part.first, part.count, staged);
        normalize_part(job->plan.form, job->plan.parts + index - position,
                       read_floats(&job->x, part.first, part.count, staged),
                       job->weights ? job->weights + position * SEGMENT : NULL, y, part.count);
        if (y == staged) write_floats(&job->y, part.first, part.count, y);
    }
}

static void normalize(const sim_node *node, const float *weights, const sim_tensor *y,
                      run_context *context) {
    thread_team *team = &context->team;
    const norm_job job = {plan(node, team->threads, context->scratch), flattened(node->src[0]),
                          flattened(y), weights};
    const int64_t rows = job.plan.rows, segments = job.plan.segments;
    if (!segments)
        return parallel_for(team, rows, PIECE / (job.plan.width + ROW_COST), do_rows, &job);
    parallel_for(team, rows * segments, 1, measure_segments, &job);
    if (team->stopped) return;
    for (moments *row = job.plan.parts; row < job.plan.parts + rows * segments; row += segments)
        for (int64_t s = 1; s < segments; s++) *row = joined_moments(*row, row[s]);
    parallel_for(team, rows * segments, 1, finish_segments, &job);
}

static sim_status run(const sim_node *node, run_context *context) {
    normalize(node, NULL, node->dst[0], context);
    return SIM_OK;
}

static bool run_fused(const sim_node *node, const sim_node *next, run_context *context) {
    const sim_tensor *x = node->src[0], *normed = node->dst[0], *y = next->dst[0];
    if (next->op != OP_mul || normed->type != TYPE_f32 || !same_view(next->src[0], normed))
        return false;
    const sim_tensor *weights = next->src[1];
    if (!is_dense_f32(weights) || weights->ne[0] != x->ne[0] || tensor_count(weights, 1) != 1 ||
        tensors_overlap(weights, normed))
        return false;
    /* A host may have given x's memory to the product. */
    if (tensors_overlap(x, y) && !same_view(x, y)) return false;
    normalize(node, weights->data, y, context);
    return true;
}

#define NORM_OP(NAME, fused, ...)                                                                  \
    {.name = NAME,                                                                                 \
     .sources = {"x"},                                                                             \
     .in_place = true,                                                                             \
     .params = {[EPS] = "eps", __VA_ARGS__},                                                       \
     .check = check,                                                                               \
     .scratch_size = scratch_size,                                                                 \
     .run = run,                                                                                   \
     .run_fused = fused}

const op_spec op_rms_norm = NORM_OP("RMS_NORM", run_fused), op_norm = NORM_OP("NORM", run_fused);
const op_spec op_l2_norm = NORM_OP("L2_NORM", run_fused);
const op_spec op_group_norm = NORM_OP("GROUP_NORM", NULL, [GROUPS] = "num_groups");
