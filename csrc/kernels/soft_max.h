/* Softmax in three passes over data in L1: logits and their maximum, weights and their sum, and the
 * division. Rows are dense, and `y` may be `x`. */
#pragma once

#include "simd/simd.h"

enum { NO_MASK = -1 };

typedef struct {
    int type, mask_type;
    bool has_sinks;
    float scale;
    int64_t x_ahead, mask_ahead; /* bytes from a row to one that the next call will read */
} soft_max_form;

typedef struct {
    const char *x, *mask;
    char *y;
    float slope, sink;
} soft_max_row;

/* Up to LANES rows at once, so that they share the folds and the division. `scratch` holds as many
 * rows of floats, each padded to whole vectors. */
void soft_max_rows(const soft_max_form *form, const soft_max_row *rows, int count, int64_t columns,
                   float *scratch) PER_TARGET(soft_max_rows);

/* A row too long for L1 goes in segments. Each is weighed against its own largest logit; */
typedef struct {
    float top, sum, factor;
} soft_max_segment;

soft_max_segment soft_max_weigh(const soft_max_form *form, const soft_max_row *part,
                                int64_t columns, float *scratch, float *weights)
    PER_TARGET(soft_max_weigh);
/* then the segments of the row get their factors; */
void soft_max_merge(const soft_max_form *form, float sink, soft_max_segment *segments,
                    int64_t count) PER_TARGET(soft_max_merge);
/* and the weights, which may be `y` itself if that is f32, are multiplied by them. */
void soft_max_finish(const soft_max_form *form, const soft_max_row *part, int64_t columns,
                     const float *weights, float factor) PER_TARGET(soft_max_finish);
