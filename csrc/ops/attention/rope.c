/* ROPE: turns the pairs in each head by angles that follow from its token's position. */
#include <math.h>

#include "kernels/rotate.h"
#include "ops/flat.h"
#include "ops/ops.h"

enum { X, POSITIONS, FREQ_FACTORS };
enum {
    N_DIMS,
    NEOX,
    N_CTX_ORIG,
    FREQ_BASE,
    FREQ_SCALE,
    EXT_FACTOR,
    ATTN_FACTOR,
    BETA_FAST,
    BETA_SLOW,
    OFFSET,    /* of the turned elements in a head */
    EXACT_RAMP /* YaRN's ramp is not widened to whole pairs */
};
enum { PIECE = 16384 };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[X], *positions = node->src[POSITIONS], *y = node->dst[0];
    const sim_tensor *factors = node->src[FREQ_FACTORS];
    const double dims = node->params[N_DIMS];
    SUPPORT(type_is_float(x->type) && type_is_float(y->type), "x is %s", type_name(x->type));
    SUPPORT(type_is_index(positions->type), "positions are %s", type_name(positions->type));
    SUPPORT(!factors || factors->type == TYPE_f32, "freq_factors are not f32");
    REQUIRE(same_shape(x, y, 0), "the output must have the shape of x");
    REQUIRE(positions->ne[0] == x->ne[2] && tensor_count(positions, 1) == 1,
            "there must be one position for each token");
    REQUIRE(dims >= 0 && dims <= x->ne[0] && dims == (int64_t)dims / 2 * 2,
            "n_dims is %g; it must be even and at most the head size", dims);
    REQUIRE(node->params[OFFSET] >= 0 && node->params[OFFSET] + dims <= x->ne[0],
            "offset is %g; the turned elements must lie in the head", node->params[OFFSET]);
    REQUIRE(!factors || (factors->ne[0] >= dims / 2 && tensor_count(factors, 1)),
            "there must be a frequency factor for each pair");
    return SIM_OK;
}

typedef struct {
    sim_tensor x, y;
    const sim_node *node;
    int64_t entries, padded; /* of a rotation's tables; floats in a head, to whole cache lines */
    float gain;
    double *rates;
    float *scratch; /* for each thread, two tables and a head */
} rope_job;

static size_t lay_out(const sim_node *node, int threads, char *scratch, rope_job *job) {
    scratch_layout layout = {scratch, 0};
    job->padded = round_up(node->src[X]->ne[0], CACHE_LINE / sizeof(float));
    job->rates = scratch_take(&layout, job->padded * sizeof(double));
    job->scratch = scratch_take(&layout, threads * 3 * job->padded * sizeof(float));
    return layout.size;
}

static size_t scratch_size(const sim_node *node, int threads) {
    rope_job job;
    return lay_out(node, threads, NULL, &job);
}

/* The pair that makes so many turns in the original context. */
static double pair_turning(const double *params, double turns) {
    return params[N_DIMS] * log(params[N_CTX_ORIG] / (2 * M_PI * turns)) /
           (2 * log(params[FREQ_BASE]));
}

static void find_rates(rope_job *job) {
    const double *params = job->node->params, stretch = params[FREQ_SCALE];
    const sim_tensor *factors = job->node->src[FREQ_FACTORS];
    const int64_t pairs = (int64_t)params[N_DIMS] / 2;
    double low = 0, ramp_length = 1, gain = params[ATTN_FACTOR];
    if (params[EXT_FACTOR]) {
        const double fast = pair_turning(params, params[BETA_FAST]),
                     slow = pair_turning(params, params[BETA_SLOW]);
        low = fmax(0, params[EXACT_RAMP] ? fast : floor(fast));
        const double high = fmin(2 * pairs - 1, params[EXACT_RAMP] ? slow : ceil(slow));
        ramp_length = fmax(0.001, high - low);
        gain *= 1 - 0.1 * log(stretch);
    }
    job->gain = (float)gain;
    job->entries = params[NEOX] ? pairs : 2 * pairs;
    memset(job->rates, 0, job->padded * sizeof(double));
    const double ratio = pow(params[FREQ_BASE], -1.0 / pairs);
    double plain = 1 / (2 * M_PI), *to = job->rates;
    for (int64_t i = 0; i < pairs; i++, plain *= ratio) {
        double rate = plain * stretch;
        if (params[EXT_FACTOR])
            rate += (plain - rate) * params[EXT_FACTOR] *
                    (1 - fmin(1, fmax(0, (i - low) / ramp_length)));
        if (factors) rate /= *(const float *)tensor_at(factors, 0, i);
        if (!params[NEOX]) *to++ = -rate;
        *to++ = rate;
    }
}

static void rotate_heads(const void *argument, int64_t begin, int64_t end, int thread) {
    const rope_job *job = argument;
    const sim_tensor *shape = job->node->src[X], *positions = job->node->src[POSITIONS];
    const int64_t width = shape->ne[0], dims = (int64_t)job->node->params[N_DIMS];
    const int64_t offset = (int64_t)job->node->params[OFFSET];
    float *own = job->scratch + thread * 3 * job->padded, *staged = own + 2 * job->padded;
    const rotation r = {own, own + job->padded, job->entries, job->node->params[NEOX]};
    for (int64_t token = begin / shape->ne[1]; begin < end; token++) {
        const int64_t position =
            index_at(positions->type, tensor_at(positions, 0, token % shape->ne[2]));
        prepare_rotation(&r, job->rates, (double)position, job->gain);
        for (; begin < min64(end, (token + 1) * shape->ne[1]); begin++) {
            const float *x = read_floats(&job->x, begin * width, width, staged);
            float *y = floats_place(&job->y, begin * width, width, staged);
            if (x != y && dims < width) memcpy(y, x, width * sizeof(float));
            rotate(&r, x + offset, y + offset);
            if (y == staged) write_floats(&job->y, begin * width, width, y);
        }
    }
}

static sim_status run(const sim_node *node, run_context *context) {
    const sim_tensor *x = node->src[X];
    rope_job job = {.x = flattened(x), .y = flattened(node->dst[0]), .node = node};
    lay_out(node, context->team.threads, context->scratch, &job);
    find_rates(&job);
    parallel_for(&context->team, tensor_count(x, 1), PIECE / job.padded, rotate_heads, &job);
    return SIM_OK;
}

const op_spec op_rope = {
    .name = "ROPE",
    .sources = {[X] = "x", [POSITIONS] = "positions", [FREQ_FACTORS] = "freq_factors"},
    .optional_sources = 1,
    .in_place = true,
    .params = {[N_DIMS] = "n_dims",
               [NEOX] = "neox",
               [N_CTX_ORIG] = "n_ctx_orig",
               [FREQ_BASE] = "freq_base",
               [FREQ_SCALE] = "freq_scale",
               [EXT_FACTOR] = "ext_factor",
               [ATTN_FACTOR] = "attn_factor",
               [BETA_FAST] = "beta_fast",
               [BETA_SLOW] = "beta_slow",
               [OFFSET] = "offset",
               [EXACT_RAMP] = "exact_ramp"},
    .check = check,
    .scratch_size = scratch_size,
    .run = run,
};
