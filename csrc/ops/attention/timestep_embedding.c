/* TIMESTEP_EMBEDDING: the cosines and then the sines of a timestep at falling frequencies. */
#include "kernels/convert.h"
#include "kernels/rotate.h"
#include "ops/ops.h"

enum { DIM, MAX_PERIOD };
enum { PIECE = 1 << 13 };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *steps = node->src[0], *y = node->dst[0];
    SUPPORT(steps->type == TYPE_f32 && y->type == TYPE_f32, "timesteps are %s",
            type_name(steps->type));
    REQUIRE(y->ne[0] == node->params[DIM] && y->ne[1] == steps->ne[0] && tensor_count(y, 2) == 1 &&
                tensor_count(steps, 1) >= 1,
            "the output must have a row of dim elements for each timestep");
    REQUIRE(node->params[MAX_PERIOD] >= 1, "max_period is %g", node->params[MAX_PERIOD]);
    return SIM_OK;
}

typedef struct {
    const sim_node *node;
    turn_rates rates;
    float *tables; /* two for each thread */
} embedding_job;

static size_t lay_out(const sim_node *node, int threads, char *scratch, embedding_job *job) {
    scratch_layout layout = {scratch, 0};
    const int64_t padded = round_up(node->dst[0]->ne[0] / 2 + 1, CACHE_LINE / sizeof(float));
    job->node = node;
    job->rates = (turn_rates){scratch_take(&layout, padded * sizeof(double)), padded, 1};
    job->tables = scratch_take(&layout, threads * 2 * padded * sizeof(float));
    return layout.size;
}

static size_t scratch_size(const sim_node *node, int threads) {
    embedding_job job;
    return lay_out(node, threads, NULL, &job);
}

static void embed_rows(const void *argument, int64_t begin, int64_t end, int thread) {
    const embedding_job *job = argument;
    const sim_tensor *y = job->node->dst[0];
    const int64_t half = y->ne[0] / 2;
    float *own = job->tables + thread * 2 * job->rates.stride;
    const rotation r = {own, own + job->rates.stride, half, true};
    for (int64_t row = begin; row < end; row++) {
        const double step = *(const float *)tensor_at(job->node->src[0], 0, row);
        prepare_rotation(&r, &job->rates, &step, 1);
        r.sines[half] = 0; /* the last element of an odd row */
        char *to = tensor_at(y, 1, row);
        row_from_f32(TYPE_f32, r.cosines, to, y->nb[0], half);
        row_from_f32(TYPE_f32, r.sines, to + half * y->nb[0], y->nb[0], y->ne[0] - half);
    }
}

static sim_status run(const sim_node *node, run_context *context) {
    embedding_job job;
    lay_out(node, context->team.threads, context->scratch, &job);
    const sim_tensor *y = node->dst[0];
    const double ratio = pow(node->params[MAX_PERIOD], -1.0 / max64(y->ne[0] / 2, 1));
    double rate = 1 / (2 * M_PI);
    for (int64_t i = 0; i < job.rates.stride; i++, rate *= ratio) job.rates.rates[i] = rate;
    parallel_for(&context->team, y->ne[1], PIECE / (2 * job.rates.stride), embed_rows, &job);
    return SIM_OK;
}

const op_spec op_timestep_embedding = {
    .name = "TIMESTEP_EMBEDDING",
    .sources = {"timesteps"},
    .params = {[DIM] = "dim", [MAX_PERIOD] = "max_period"},
    .check = check,
    .scratch_size = scratch_size,
    .run = run,
};
