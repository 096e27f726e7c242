/* How sums cut their work. A line is the elements that are added together. Lines are taken side by
 * side in strips, and long ones are cut into segments; a patch is one segment of one strip. */
#pragma once

#include "runtime/op.h"

enum { WIDEST_STRIP = 1024 };

typedef struct {
    sim_tensor line;   /* x's first line */
    sim_tensor starts; /* the first element of each of x's lines, */
    sim_tensor ends;   /* and of its result */
    bool across;       /* vectors hold one element of several lines */
    int64_t length, lines;
    int64_t width, strips;
    int64_t segment, segments;
} line_plan;

typedef struct {
    const char *x; /* the start of its first line, */
    char *y;       /* and of that line's result */
    int64_t first_line, lines;
    int64_t segment, begin, end;
} line_patch;

/* For lines over `axes` axes from `first`. A patch has about `patch_size` elements or fewer. */
line_plan plan_lines(const sim_node *node, int first, int axes, int64_t patch_size)
    PER_TARGET(plan_lines);

line_patch patch_at(const line_plan *plan, int64_t index) PER_TARGET(patch_at);

/* Runs `task` over the patches. */
void for_patches(const line_plan *plan, thread_team *team, range_task *task, const void *job)
    PER_TARGET(for_patches);

/* The sum of each line of a patch. It gives up if the run is interrupted. */
void sum_patch(const line_plan *plan, const line_patch *patch, double totals[WIDEST_STRIP],
               thread_team *team, int thread) PER_TARGET(sum_patch);

/* Writes one total for each line of a patch, `offset` bytes into its result. */
void store_totals(const line_plan *plan, const line_patch *patch, const double *totals,
                  int64_t offset) PER_TARGET(store_totals);

/* The room for sum_segments. */
INLINE size_t segment_sums_size(const line_plan *plan) {
    return plan->segments > 1 ? plan->segments * plan->lines * sizeof(double) : 0;
}

/* sums[s * lines + i] is the sum of line i up to the end of segment s. */
void sum_segments(const line_plan *plan, thread_team *team, double *sums) PER_TARGET(sum_segments);
