/* SUM over every axis; SUM_ROWS and MEAN over the innermost one, and `more_axes` beyond it. */
#include "ops/ops.h"
#include "ops/reduction/lines.h"

enum { MORE_AXES };
enum { PATCH_SIZE = 1 << 16 };

static int summed_axes(const sim_node *node) {
    return node->op == OP_sum ? SIM_MAX_RANK : 1 + (int)node->params[MORE_AXES];
}

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[0], *y = node->dst[0];
    SUPPORT(type_is_float(x->type) && type_is_float(y->type), "x is %s", type_name(x->type));
    const double more = node->params[MORE_AXES];
    REQUIRE(more >= 0 && more < SIM_MAX_RANK, "more_axes is %g; x has no such axes", more);
    const int axes = summed_axes(node);
    for (int axis = 0; axis < SIM_MAX_RANK; axis++)
        REQUIRE(y->ne[axis] == (axis < axes ? 1 : x->ne[axis]),
                "the output must have the shape of x, with 1 for each summed axis");
    return SIM_OK;
}

static line_plan plan(const sim_node *node) {
    return plan_lines(node, 0, summed_axes(node), PATCH_SIZE);
}

static size_t scratch_size(const sim_node *node, int threads) {
    (void)threads;
    const line_plan lines = plan(node);
    return segment_sums_size(&lines);
}

typedef struct {
    line_plan plan;
    bool averages;
    const double *sums; /* of whole lines, if they were cut into segments */
    thread_team *team;
} sum_job;

static void finish_patches(const void *argument, int64_t begin, int64_t end, int thread) {
    const sum_job *job = argument;
    _Alignas(CACHE_LINE) double totals[WIDEST_STRIP];
    for (int64_t index = begin; index < end; index++) {
        const line_patch patch = patch_at(&job->plan, index);
        if (job->sums)
            memcpy(totals, job->sums + patch.first_line, patch.lines * sizeof *totals);
        else
            sum_patch(&job->plan, &patch, totals, job->team, thread);
        for (int64_t i = 0; job->averages && i < patch.lines; i++) totals[i] /= job->plan.length;
        store_totals(&job->plan, &patch, totals, 0);
    }
}

static sim_status run(const sim_node *node, run_context *context) {
    sum_job job = {plan(node), node->op == OP_mean, NULL, &context->team};
    if (job.plan.segments > 1) {
        double *sums = (double *)context->scratch;
        sum_segments(&job.plan, &context->team, sums);
        job.sums = sums + (job.plan.segments - 1) * job.plan.lines;
        job.plan.segments = job.plan.segment = 1; /* one number is left of each line */
    }
    for_patches(&job.plan, &context->team, finish_patches, &job);
    return SIM_OK;
}

#define SUM_OP(NAME, ...)                                                                          \
    {.name = NAME,                                                                                 \
     .sources = {"x"},                                                                             \
     .params = {__VA_ARGS__},                                                                      \
     .check = check,                                                                               \
     .scratch_size = scratch_size,                                                                 \
     .run = run}

const op_spec op_sum = SUM_OP("SUM", NULL);
const op_spec op_sum_rows = SUM_OP("SUM_ROWS", [MORE_AXES] = "more_axes");
const op_spec op_mean = SUM_OP("MEAN", [MORE_AXES] = "more_axes");
