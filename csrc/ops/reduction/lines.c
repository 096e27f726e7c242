#include "ops/reduction/lines.h"

#include <stdlib.h>

#include "kernels/sums.h"

/* In elements. Starting a line costs as much as LINE_COST of them. */
enum { PIECE = 16384, LINE_COST = 32, NARROWEST_ACROSS = 4, MAX_SEGMENT_SUMS = 1 << 20 };
/* The patches of a huge broadcast view can be far larger than this. */
enum { BETWEEN_POLLS = 1 << 22 };

/* `t` with a length of 1 along the axes that are inside [first, end), or else outside. */
static sim_tensor without_axes(const sim_tensor *t, int first, int end, bool inside) {
    sim_tensor rest = *t;
    for (int axis = 0; axis < SIM_MAX_RANK; axis++)
        if ((axis >= first && axis < end) == inside) rest.ne[axis] = 1, rest.nb[axis] = 0;
    return rest;
}

/* The order of a sum is free, so it follows memory. */
static void sort_axes(sim_tensor *t) {
    for (int i = 1; i < t->rank; i++)
        for (int j = i; j && llabs(t->nb[j]) < llabs(t->nb[j - 1]); j--) swap_axes(t, j, j - 1);
}

line_plan plan_lines(const sim_node *node, int first, int axes, int64_t patch_size) {
    const sim_tensor *x = node->src[0];
    sim_tensor line = without_axes(x, first, first + axes, false);
    sort_axes(&line);
    merge_axes(&line, 1);
    sim_tensor kept[] = {without_axes(x, first, first + axes, true),
                         without_axes(node->dst[0], first, first + axes, true)};
    merge_axes(kept, 2);
    const int dense = dense_axis(kept);
    const bool across = dense >= 0 && kept->ne[dense] >= NARROWEST_ACROSS;
    for (int i = 0; across && i < 2; i++) swap_axes(kept + i, 0, dense);

    line_plan plan = {.line = line, .starts = kept[0], .ends = kept[1], .across = across};
    plan.length = tensor_count(&line, 0);
    plan.lines = tensor_count(kept, 0);
    const int64_t fitting = across ? WIDEST_STRIP : ceil_div(PIECE, plan.length + LINE_COST);
    plan.width = min64(kept->ne[0], fitting);
    plan.strips = ceil_div(kept->ne[0], plan.width) * tensor_count(kept, 1);
    const int64_t most_segments = ceil_div(MAX_SEGMENT_SUMS, plan.lines);
    plan.segment = max64(patch_size / plan.width, ceil_div(plan.length, most_segments));
    plan.segments = max64(1, ceil_div(plan.length, plan.segment));
    return plan;
}

line_patch patch_at(const line_plan *plan, int64_t index) {
    const int64_t side = plan->starts.ne[0];
    const int64_t column = take_digit(&index, ceil_div(side, plan->width)) * plan->width;
    const int64_t segment = take_digit(&index, plan->segments), first = index * side + column;
    return (line_patch){.x = tensor_at(&plan->starts, 0, first),
                        .y = tensor_at(&plan->ends, 0, first),
                        .first_line = first,
                        .lines = min64(plan->width, side - column),
                        .segment = segment,
                        .begin = segment * plan->segment,
                        .end = min64((segment + 1) * plan->segment, plan->length)};
}

void for_patches(const line_plan *plan, thread_team *team, range_task *task, const void *job) {
    const int64_t size = plan->width * min64(plan->segment, plan->length);
    parallel_for(team, plan->strips * plan->segments, PIECE / (size + LINE_COST), task, job);
}

void sum_patch(const line_plan *plan, const line_patch *patch, double totals[WIDEST_STRIP],
               thread_team *team, int thread) {
    const sim_tensor *line = &plan->line;
    const int64_t apart = plan->starts.nb[0], step = line->nb[0];
    memset(totals, 0, round_up(patch->lines, LANES) * sizeof *totals);
    int64_t until_poll = BETWEEN_POLLS / patch->lines;
    for (int64_t i = patch->begin, run; i < patch->end; i += run, until_poll -= run) {
        if (!until_poll && should_stop(team, thread)) return;
        if (!until_poll) until_poll = BETWEEN_POLLS / patch->lines;
        run = min64(min64(patch->end - i, until_poll), line->ne[0] - i % line->ne[0]);
        const char *x = patch->x + (tensor_at(line, 0, i) - (char *)line->data);
        if (plan->across)
            add_column_sums(&(matrix_block){x, line->type, run, patch->lines, step, apart}, totals);
        else
            add_row_sums(&(matrix_block){x, line->type, patch->lines, run, apart, step}, totals);
    }
}

void store_totals(const line_plan *plan, const line_patch *patch, const double *totals,
                  int64_t offset) {
    float rounded[WIDEST_STRIP];
    for (int64_t i = 0; i < patch->lines; i++) rounded[i] = (float)totals[i];
    row_from_f32(plan->ends.type, rounded, patch->y + offset, plan->ends.nb[0], patch->lines);
}

typedef struct {
    const line_plan *plan;
    double *sums;
    thread_team *team;
} segment_job;

static void sum_patches(const void *argument, int64_t begin, int64_t end, int thread) {
    const segment_job *job = argument;
    _Alignas(CACHE_LINE) double totals[WIDEST_STRIP];
    for (int64_t index = begin; index < end; index++) {
        const line_patch patch = patch_at(job->plan, index);
        sum_patch(job->plan, &patch, totals, job->team, thread);
        memcpy(job->sums + patch.segment * job->plan->lines + patch.first_line, totals,
               patch.lines * sizeof *totals);
    }
}

void sum_segments(const line_plan *plan, thread_team *team, double *sums) {
    for_patches(plan, team, sum_patches, &(segment_job){plan, sums, team});
    const int64_t lines = plan->lines;
    for (int64_t i = lines; i < plan->segments * lines; i++) sums[i] += sums[i - lines];
}
