/* Block-type weights as panels, packed or not. */
#pragma once

#include "kernels/panel.h"
#include "runtime/pool.h"
#include "runtime/tensor.h"

/* The panel that starts at `row` of one of w's matrices. */
INLINE panel panel_at(const sim_tensor *w, const char *matrix, int64_t row) {
    const int64_t size = row_bytes(w->type, w->ne[0]), left = w->ne[1] - row;
    /* Where rows are adjacent, a read may run on into the row after the panel. */
    const bool has_slack = w->nb[1] == size && left > LANES;
    return (panel){matrix + row * w->nb[1], w->nb[1], has_slack ? 2 * size : size,
                   (int)min64(left, LANES), w->packed};
}

size_t packed_layout(const sim_tensor *w, sim_tensor *packed) PER_TARGET(packed_layout);
/* Packs or unpacks: one of the two is packed. */
void repack(const sim_tensor *from, const sim_tensor *to, thread_team *team) PER_TARGET(repack);
