/* Prepared nodes, and what changes in them from call to call. cffi reads this, less its # lines.
 *
 * Only C can find a strided or bfloat16 array's address in well under a microsecond. */
#pragma once

#include "api.h"

typedef struct {
    void **pointer;
    int64_t slot, offset; /* bytes past the first element of the frame's array `slot` */
} sim_address_patch;

typedef struct {
    int64_t *size;
    int64_t position; /* in the frame's last array */
} sim_extent_patch;

typedef struct {
    const sim_node *nodes;
    const sim_address_patch *addresses;
    const sim_extent_patch *extents;
    int64_t node_count, address_count, extent_count;
    sim_options options;
    sim_needs needs; /* whose `threads` is to be zeroed by whoever else changes a node */
    sim_error error;
    int busy; /* while replay.c runs it */
} sim_program;

/* `frame` is the id() of a list of NumPy arrays that no other thread changes. */
sim_status sim_run_program(sim_program *program, uintptr_t frame);
