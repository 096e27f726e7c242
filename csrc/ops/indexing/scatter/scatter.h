/* The two ways to scatter maxima, which SCATTER_MAX chooses between. */
#pragma once

#include "ops/flat.h"
#include "runtime/op.h"

enum { SRC, INDEX, INITIAL, MAX_PIECES, ARGMAX_PIECES };
enum { VALUES, ARGMAX };

/* A row of MAX_PIECES or ARGMAX_PIECES: what one core of a device profile takes at once. */
typedef struct {
    int64_t row, rows, column, columns;
} piece;

typedef struct {
    const sim_node *node;
    thread_team *team;
    sim_tensor src, initial, values, argmax; /* flattened */
    int64_t rows, slots, tail;
    bool streams; /* both outputs */
} scatter;

enum {
    NARROW = 8,                /* a row of fewer elements is met one element at a time */
    TASK_ELEMENTS = 1 << 15,   /* are worth a hand-over */
    POLLED_ELEMENTS = 1 << 20, /* after which a task asks whether to stop */
};

typedef struct {
    size_t (*scratch_size)(const scatter *s, int threads);
    void (*run)(const scatter *s, run_context *context);
} scatter_method;

extern const scatter_method scatter_by_tables PER_TARGET(scatter_by_tables);
extern const scatter_method scatter_by_groups PER_TARGET(scatter_by_groups);

typedef struct {
    int64_t whole, part, parts;
} cut;

INLINE cut cut_into(int64_t whole, int64_t parts) {
    const int64_t part = max64(1, ceil_div(whole, parts));
    return (cut){whole, part, max64(1, ceil_div(whole, part))};
}

/* Takes a digit off a task's number, and gives that part's start and length. */
INLINE int64_t take_part(int64_t *number, cut c, int64_t *length) {
    const int64_t first = take_digit(number, c.parts) * c.part;
    *length = min64(c.part, c.whole - first);
    return first;
}

/* Writes both outputs, from their element `first` on. `count` is at most FLAT_CHUNK.
 * A task that calls it ends with vec_stream_fence. */
void store_maxima(const scatter *s, int64_t first, int64_t count, const float *values,
                  const int32_t *rows) PER_TARGET(store_maxima);
