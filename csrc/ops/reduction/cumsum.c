/* CUMSUM, along the axis that is `dim` out from the innermost. */
#include "kernels/sums.h"
#include "ops/flat.h"
#include "ops/ops.h"
#include "ops/reduction/lines.h"

enum { DIM };
/* Large, since lines that are cut into segments are read twice. */
enum { PATCH_SIZE = 1 << 20 };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[0], *y = node->dst[0];
    SUPPORT(type_is_float(x->type) && type_is_float(y->type), "x is %s", type_name(x->type));
    REQUIRE(same_shape(x, y, 0), "the output must have the shape of x");
    const double dim = node->params[DIM];
    REQUIRE(dim >= 0 && dim < SIM_MAX_RANK, "dim is %g; x has no such axis", dim);
    return SIM_OK;
}

static line_plan plan(const sim_node *node) {
    return plan_lines(node, (int)node->params[DIM], 1, PATCH_SIZE);
}

static size_t scratch_size(const sim_node *node, int threads) {
    (void)threads;
    const line_plan lines = plan(node);
    return segment_sums_size(&lines);
}

typedef struct {
    line_plan plan;
    int64_t x_step, y_step;
    double *sums;
} cumsum_job;

static void scan_across(const cumsum_job *job, const line_patch *patch, double *totals) {
    const sim_tensor *x = &job->plan.starts;
    for (int64_t i = patch->begin; i < patch->end; i++) {
        const char *row = patch->x + i * job->x_step;
        add_column_sums(&(matrix_block){row, x->type, 1, patch->lines, 0, x->nb[0]}, totals);
        store_totals(&job->plan, patch, totals, i * job->y_step);
    }
}

static void scan_line(const cumsum_job *job, const char *x, char *y, int64_t count, double total) {
    const int x_type = job->plan.starts.type, y_type = job->plan.ends.type;
    if (x_type == TYPE_f32 && y_type == TYPE_f32 && job->x_step == sizeof(float) &&
        job->y_step == sizeof(float))
        return (void)running_sums((const float *)x, (float *)y, count, total);
    float staged[FLAT_CHUNK];
    for (int64_t i = 0; i < count; i += FLAT_CHUNK) {
        const int64_t part = min64(FLAT_CHUNK, count - i);
        row_to_f32(x_type, x + i * job->x_step, job->x_step, staged, part);
        total = running_sums(staged, staged, part, total);
        row_from_f32(y_type, staged, y + i * job->y_step, job->y_step, part);
    }
}

static void scan_patches(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const cumsum_job *job = argument;
    const line_plan *plan = &job->plan;
    _Alignas(CACHE_LINE) double totals[WIDEST_STRIP];
    for (int64_t index = begin; index < end; index++) {
        const line_patch patch = patch_at(plan, index);
        memset(totals, 0, round_up(patch.lines, LANES) * sizeof *totals);
        if (patch.segment)
            memcpy(totals, job->sums + (patch.segment - 1) * plan->lines + patch.first_line,
                   patch.lines * sizeof *totals);
        if (plan->across) scan_across(job, &patch, totals);
        for (int64_t i = 0; !plan->across && i < patch.lines; i++)
            scan_line(job, patch.x + i * plan->starts.nb[0] + patch.begin * job->x_step,
                      patch.y + i * plan->ends.nb[0] + patch.begin * job->y_step,
                      patch.end - patch.begin, totals[i]);
    }
}

static sim_status run(const sim_node *node, run_context *context) {
    const int dim = (int)node->params[DIM];
    const cumsum_job job = {plan(node), node->src[0]->nb[dim], node->dst[0]->nb[dim],
                            (double *)context->scratch};
    if (job.plan.segments > 1) sum_segments(&job.plan, &context->team, job.sums);
    for_patches(&job.plan, &context->team, scan_patches, &job);
    return SIM_OK;
}

const op_spec op_cumsum = {
    .name = "CUMSUM",
    .sources = {"x"},
    .in_place = true,
    .params = {[DIM] = "dim"},
    .check = check,
    .scratch_size = scratch_size,
    .run = run,
};
