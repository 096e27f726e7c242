#include "ops/products/block_rounding.h"

#include "kernels/block_dot.h"
#include "kernels/convert.h"
#include "ops/products/tuning.h"

int64_t rounding_key(int weight_type) {
    return activation_key(kernels_for(weight_type).activations);
}

int64_t rounded_row_size(int weight_type, int64_t length) {
    return rounded_size(kernels_for(weight_type).activations, length);
}

typedef struct {
    const sim_tensor *x;
    const rounding *roundings;
    int count;
    activation_format formats[MOST_TOGETHER];
} rounding_job;

static void round_runs(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const rounding_job *job = argument;
    const sim_tensor *x = job->x;
    const int64_t k = x->ne[0], runs = ceil_div(k, ROUNDING_RUN);
    float widened[ROUNDING_RUN];
    for (int64_t i = begin; i < end; i++) {
        const int64_t row = i / runs, first = i % runs * ROUNDING_RUN;
        const int64_t count = min64(ROUNDING_RUN, k - first);
        const void *values = tensor_at(x, 1, row) + first * x->nb[0];
        if (x->type != TYPE_f32 || !rows_are_dense(x)) {
            row_to_f32(x->type, values, x->nb[0], widened, count);
            values = widened;
        }
        for (int r = 0; r < job->count; r++) {
            const activation_format format = job->formats[r];
            char *to = job->roundings[r].to + row * rounded_size(format, k);
            quantize_activations(format, values, count, to + rounded_size(format, first));
        }
    }
}

void round_activations(const sim_tensor *x, const rounding *roundings, int count,
                       thread_team *team) {
    if (!count || !x->ne[0]) return;
    rounding_job job = {.x = x, .roundings = roundings, .count = count};
    for (int r = 0; r < count; r++)
        job.formats[r] = kernels_for(roundings[r].weight_type).activations;
    parallel_for(team, tensor_count(x, 1) * ceil_div(x->ne[0], ROUNDING_RUN),
                 ROUNDING_PIECE / min64(x->ne[0], ROUNDING_RUN), round_runs, &job);
}
