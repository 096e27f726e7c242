/* One task of a product of plain types: the loops that plain_plan.h lays around the kernels. */
#pragma once

#include "ops/products/plain_plan.h"

typedef struct {
    plain_plan plan;
    /* Staged operands are lists of steps. These are the sizes of one, and strides within it. */
    int64_t x_step_size, x_stride, w_step_size, word_stride, panel_stride;
    int64_t row_steps, sums_stride;
    /* A thread's scratch holds its staged x, its staged w and its sums. */
    size_t w_offset, sums_offset, thread_size;
    char *scratch;
    thread_team *team;
    /* A band is the part of x that a task reads. Those of one round may be staged for all tasks. */
    struct {
        char *data;
        int64_t steps, first, round;
    } bands;
    /* When k is split: the running totals, and a round of partial results, each a dense output. */
    double *totals;
    char *partials;
    int64_t partial_size, round, first_piece, pieces;
} plain_job;

/* Range tasks on a plain_job, which count from its first band: steps of bands, and tasks. */
range_task stage_bands PER_TARGET(stage_bands);
range_task run_plain_tasks PER_TARGET(run_plain_tasks);

/* Rounds f32 sums to the output's type. An i32 is moved as an f32 would be. */
INLINE void store_sums(int type, const char *sums, char *to, int64_t stride, int64_t count) {
    row_from_f32(type == TYPE_i32 ? TYPE_f32 : type, (const float *)sums, to, stride, count);
}
