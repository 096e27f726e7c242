/* How the runtime lets a target do several nodes of a run as one step. */
#pragma once

#include "runtime/op.h"

enum { MOST_EARLY = 8 };

/* A node that was done before its turn. If its output's memory was still in use, the result is held
 * in a dense tensor, to be copied over at that turn. */
typedef struct {
    const sim_node *node;
    const char *held;
} early_node;

typedef struct {
    char *held;
    size_t held_size, scratch_size; /* the second is of run_context's */
    early_node early[MOST_EARLY];   /* the next to be due comes last */
    int early_count;
} fusion_state;

typedef struct {
    /* Raises the sizes to what these checked nodes are likely to want. It reads no address. */
    void (*allow_for)(const sim_node *nodes, int64_t count, int threads, sim_needs *needs);
    /* Does the first of `count` nodes, whose values have been checked, and as many of the next as
     * it can fuse with it. Gives how many that makes, or 0 having done nothing. */
    int (*run)(const sim_node *nodes, int64_t count, fusion_state *state, run_context *context);
} fuser;

/* To be told of each node that has been done. */
void forget_if_overwritten(kept_source *kept, const sim_node *node);
