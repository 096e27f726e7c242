#include "ops/products/pack.h"

enum { PIECE_BYTES = 1 << 18 };

size_t packed_layout(const sim_tensor *w, sim_tensor *packed) {
    if (w->type < 0 || w->type >= TYPE_COUNT || !type_is_block(w->type)) return 0;
    if (w->packed || w->rank < 2 || !rows_are_dense(w)) return 0;
    *packed = *w;
    packed->data = NULL;
    packed->packed = true;
    packed->nb[1] = 4 * words_before(w->type, w->ne[0]);
    int64_t size = packed->nb[1] * round_up(w->ne[1], LANES);
    for (int axis = 2; axis < w->rank; size *= w->ne[axis++]) packed->nb[axis] = size;
    const int64_t stored = row_bytes(w->type, w->ne[0]) * tensor_count(w, 1);
    return size <= stored + stored / 10 ? size : 0;
}

typedef struct {
    const sim_tensor *stored, *packed;
    bool packing;
} repack_job;

static void repack_panels(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const repack_job *job = argument;
    const sim_tensor *w = job->stored;
    const int64_t panels = ceil_div(w->ne[1], LANES);
    segment_buffer buffer;
    for (int64_t i = begin; i < end; i++) {
        const int64_t matrix = i / panels, row = i % panels * LANES;
        const panel rows = panel_at(w, tensor_at(w, 2, matrix), row);
        char *words = tensor_at(job->packed, 2, matrix) + row * job->packed->nb[1];
        for (int64_t first = 0; first < w->ne[0]; first += SEGMENT) {
            const int count = (int)min64(SEGMENT, w->ne[0] - first);
            const int64_t size = segment_words(w->type, count) * VEC_BYTES;
            if (job->packing)
                memcpy(words, panel_segment(&rows, w->type, first, count, &buffer), size);
            else
                restore_segment(words, w->type, first, count, &rows);
            words += size;
        }
    }
}

void repack(const sim_tensor *from, const sim_tensor *to, thread_team *team) {
    const repack_job job = {to->packed ? from : to, to->packed ? to : from, to->packed};
    const int64_t panels = ceil_div(from->ne[1], LANES) * tensor_count(from, 2);
    parallel_for(team, panels, PIECE_BYTES / (LANES * job.packed->nb[1]), repack_panels, &job);
}
