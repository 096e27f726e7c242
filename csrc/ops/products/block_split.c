#include "ops/products/block_split.h"

#include "kernels/map.h"

/* The fewest slices that keep the threads busy enough, or else those that do best. */
int64_t depth_slices(const sim_node *node, int threads) {
    const sim_tensor *w = node->src[PRODUCT_W];
    const int64_t k = w->ne[0], bundles = bundle_count(w->ne[1]);
    const int64_t most = min64(min64(k * BUNDLE_PANELS * LANES / DIRECT_PIECE, k / SEGMENT),
                               MAX_SLICED_OUTPUTS / tensor_count(node->dst[0], 0));
    if (most < 2 || node->src[PRODUCT_IDS] || tensor_count(w, 2) > 1 || k > MAX_F32_DEPTH ||
        may_be_tiled(node))
        return 1;
    int64_t best = 1, best_percent = 0;
    for (int64_t slices = 1; slices <= most && best_percent < BUSY_PERCENT; slices++) {
        const int64_t percent = 100 * bundles * slices / round_up(bundles * slices, threads);
        if (percent > best_percent) best = slices, best_percent = percent;
    }
    return best;
}

typedef struct {
    const block_job *whole;
    int64_t slices, outputs;
    float *partials;
} sliced_job;

static void multiply_pieces(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sliced_job *job = argument;
    block_operands p = job->whole->operands;
    sim_tensor w = *p.w, out = {.type = TYPE_f32,
                                .rank = 2,
                                .ne = {w.ne[1], job->whole->columns},
                                .nb = {sizeof(float), w.ne[1] * sizeof(float)}};
    const char *activations = p.activations;
    const int64_t k = p.k, segments = ceil_div(k, SEGMENT);
    p.w = &w, p.out = &out;
    for (int64_t i = begin; i < end; i++) {
        const int64_t slice = i % job->slices, first = segments * slice / job->slices * SEGMENT;
        p.k = w.ne[0] = min64(k, segments * (slice + 1) / job->slices * SEGMENT) - first;
        p.activations = (char *)activations + rounded_size(p.kernels.activations, first);
        out.data = job->partials + slice * job->outputs;
        const int64_t skipped =
            w.packed ? words_before(w.type, first) * VEC_BYTES : row_bytes(w.type, first);
        multiply_bundle(&p, (const char *)w.data + skipped, i / job->slices, 0, out.ne[1]);
    }
}

void multiply_slices(const block_job *whole, int64_t slices, float *partials, thread_team *team) {
    const sim_tensor *out = whole->operands.out;
    const sliced_job job = {whole, slices, tensor_count(out, 0), partials};
    parallel_for(team, whole->count * slices, 1, multiply_pieces, &job);
    if (team->stopped) return;
    for (int64_t slice = 1; slice < slices; slice++)
        map_add(&(map_form){0}, partials, partials + slice * job.outputs, partials, job.outputs);
    for (int64_t c = 0; c < whole->columns; c++)
        row_from_f32(out->type, partials + c * out->ne[0], tensor_at(out, 1, c), out->nb[0],
                     out->ne[0]);
}
