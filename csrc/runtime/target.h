/* The core as compiled for one instruction set. */
#pragma once

#include "runtime/fusion.h"

typedef struct {
    const char *name;
    const op_spec *const *ops;
    int op_count;
    const fuser *const *fusers; /* ending in NULL */
    size_t (*packed_layout)(const sim_tensor *w, sim_tensor *packed);
    void (*repack)(const sim_tensor *from, const sim_tensor *to, thread_team *team);
    double (*probe_multiply)(int type, int64_t rounds, thread_team *team);
    double (*probe_read)(const void *data, size_t size, thread_team *team);
} target;

/* Never null: when the target named in the environment cannot run, names still resolve on the best
 * one, and sim_target refuses. */
const target *chosen_target(void);
