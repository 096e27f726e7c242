/* How a product of plain types is cut up. Each row of x is a column of the product. */
#pragma once

#include "kernels/words.h"
#include "ops/products/plain_product.h"

typedef enum {
    READ_ROWS,    /* row_dot, straight on (m, k) weights */
    READ_STREAMS, /* stream_product, straight on (k, m) weights */
    READ_COLUMNS, /* outer_product, straight on (k, m) weights */
    READ_PANELS,  /* outer_product, on staged weights */
} weight_reading;

typedef enum {
    X_BY_TASK,  /* each task stages its own */
    X_SHARED,   /* staged once for all tasks */
    X_IN_PLACE, /* read where it lies */
} x_staging;

typedef struct {
    sim_tensor w, x, out;      /* the node's, or views of them that multiply faster */
    const weight_maker *maker; /* or NULL */
    word_kind kind;
    weight_reading reading;
    /* A step is what a kernel multiplies at once. Weights are staged either a step deep or a task
     * high, so that none is staged twice in a task. They are fetched a block ahead. */
    struct {
        int64_t step, staged, fetched, task, tasks;
    } rows;
    struct {
        int64_t step, task, tasks;
    } columns;
    /* Each task sums one piece of k. When there are several, they are added in order. */
    struct {
        int64_t step, w_staged, x_staged, task, tasks;
    } depth;
    x_staging staging;
    /* The caller chose the pieces, which then add as f32 unless they are very many. */
    bool splits_k;
    int64_t matrices;
    int64_t grain; /* tasks that are worth a hand-over */
} plain_plan;

/* For a checked node with k above 0. */
void plan_plain_product(const sim_node *node, const weight_maker *maker, int threads,
                        plain_plan *plan) PER_TARGET(plan_plain_product);
