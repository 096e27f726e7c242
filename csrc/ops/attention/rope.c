/* ROPE turns the pairs in each head by angles that follow from its token's position, and ROPE_BACK
 * turns them back. */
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
    OFFSET,     /* of the turned elements in a head */
    EXACT_RAMP, /* YaRN's ramp is not widened to whole pairs */
    MODE,
    SECTIONS /* how many pairs follow each axis of a position */
};
/* ggml's numbers. The modes from MULTI on have sections. */
enum { PLAIN = 0, HALVES = 2, MULTI = 8, VISION = 24, INTERLEAVED = 40 };
enum { PIECE = 16384 };

INLINE int axes_of(const double *params) { return params[MODE] >= MULTI ? POSITION_AXES : 1; }
INLINE bool pairs_halves(const double *params) { return params[NEOX] || params[MODE]; }

INLINE int64_t pairs_of(const double *params) {
    return (int64_t)params[N_DIMS] / (params[MODE] == VISION ? 1 : 2);
}

static sim_status check_sections(const double *params, sim_error *error) {
    const double *sections = params + SECTIONS;
    int64_t total = 0;
    for (int axis = 0; axis < POSITION_AXES; total += (int64_t)sections[axis++]) {
        REQUIRE(sections[axis] >= 0 && sections[axis] <= INT32_MAX, "a section is %g",
                sections[axis]);
        SUPPORT(params[MODE] != VISION || !axis || sections[axis - 1] || !sections[axis],
                "an empty section comes before another");
    }
    REQUIRE(total, "every section is empty");
    return SIM_OK;
}

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[X], *positions = node->src[POSITIONS], *y = node->dst[0];
    const sim_tensor *factors = node->src[FREQ_FACTORS];
    const double *params = node->params, dims = params[N_DIMS], mode = params[MODE];
    SUPPORT(mode == PLAIN || mode == HALVES || mode == MULTI || mode == VISION ||
                mode == INTERLEAVED,
            "there is no mode %g", mode);
    SUPPORT(type_is_float(x->type) && type_is_float(y->type), "x is %s", type_name(x->type));
    SUPPORT(type_is_index(positions->type), "positions are %s", type_name(positions->type));
    SUPPORT(!factors || factors->type == TYPE_f32, "freq_factors are not f32");
    REQUIRE(same_shape(x, y, 0), "the output must have the shape of x");
    REQUIRE(tensor_count(positions, 0) == axes_of(params) * x->ne[2],
            "there must be one position for each token and axis");
    REQUIRE(dims >= 0 && dims <= x->ne[0] && dims == (int64_t)dims / 2 * 2,
            "n_dims is %g; it must be even and at most the head size", dims);
    REQUIRE(params[OFFSET] >= 0 && params[OFFSET] + 2 * pairs_of(params) <= x->ne[0],
            "offset is %g; the turned elements must lie in the head", params[OFFSET]);
    REQUIRE(!factors || (factors->ne[0] >= pairs_of(params) && tensor_count(factors, 1)),
            "there must be a frequency factor for each pair");
    return mode >= MULTI ? check_sections(params, error) : SIM_OK;
}

typedef struct {
    sim_tensor x, y;
    const sim_node *node;
    int64_t entries, padded; /* of a rotation's tables; floats in a head, to whole cache lines */
    float gain;
    turn_rates rates;
    float *scratch; /* for each thread, two tables and a head */
} rope_job;

static size_t lay_out(const sim_node *node, int threads, char *scratch, rope_job *job) {
    scratch_layout layout = {scratch, 0};
    job->padded = round_up(node->src[X]->ne[0], CACHE_LINE / sizeof(float));
    const int axes = axes_of(node->params);
    job->rates =
        (turn_rates){scratch_take(&layout, axes * job->padded * sizeof(double)), job->padded, axes};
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

/* The axis that a pair follows. Sections repeat, and `place` is the pair's within its own. */
static int axis_of(const double *params, int64_t pair, int64_t *place) {
    int64_t sections[POSITION_AXES], total = 0;
    for (int axis = 0; axis < POSITION_AXES; axis++)
        total += sections[axis] = (int64_t)params[SECTIONS + axis];
    *place = pair < total ? pair : pair % total;
    if (params[MODE] == INTERLEAVED) return *place / 3 < sections[*place % 3] ? *place % 3 : 3;
    int axis = 0;
    while (*place >= sections[axis]) *place -= sections[axis++];
    return axis;
}

static void find_rates(rope_job *job) {
    const double *params = job->node->params, stretch = params[FREQ_SCALE];
    const sim_tensor *factors = job->node->src[FREQ_FACTORS];
    const int64_t pairs = pairs_of(params);
    double low = 0, ramp_length = 1, gain = params[ATTN_FACTOR];
    if (params[EXT_FACTOR]) {
        const double fast = pair_turning(params, params[BETA_FAST]),
                     slow = pair_turning(params, params[BETA_SLOW]);
        low = fmax(0, params[EXACT_RAMP] ? fast : floor(fast));
        const double high = fmin(params[N_DIMS] - 1, params[EXACT_RAMP] ? slow : ceil(slow));
        ramp_length = fmax(0.001, high - low);
        gain *= 1 - 0.1 * log(stretch);
    }
    job->gain = (float)gain;
    job->entries = pairs_halves(params) ? pairs : 2 * pairs;
    memset(job->rates.rates, 0, job->rates.axes * job->padded * sizeof(double));
    const double ratio = pow(params[FREQ_BASE], -2 / params[N_DIMS]);
    const double first = (job->node->op == OP_rope_back ? -1 : 1) / (2 * M_PI);
    double plain = first;
    for (int64_t i = 0; i < pairs; i++, plain *= ratio) {
        int64_t place = i;
        const int axis = job->rates.axes > 1 ? axis_of(params, i, &place) : 0;
        if (params[MODE] == VISION && !place) plain = first;
        double rate = plain * stretch;
        if (params[EXT_FACTOR])
            rate += (plain - rate) * params[EXT_FACTOR] *
                    (1 - fmin(1, fmax(0, (i - low) / ramp_length)));
        if (factors) rate /= *(const float *)tensor_at(factors, 0, i);
        double *to = job->rates.rates + axis * job->padded;
        if (pairs_halves(params))
            to[i] = rate;
        else
            to[2 * i] = -rate, to[2 * i + 1] = rate;
    }
}

static void rotate_heads(const void *argument, int64_t begin, int64_t end, int thread) {
    const rope_job *job = argument;
    const sim_tensor *shape = job->node->src[X], *positions = job->node->src[POSITIONS];
    const int64_t width = shape->ne[0], dims = 2 * pairs_of(job->node->params);
    const int64_t offset = (int64_t)job->node->params[OFFSET];
    float *own = job->scratch + thread * 3 * job->padded, *staged = own + 2 * job->padded;
    const rotation r = {own, own + job->padded, job->entries, pairs_halves(job->node->params)};
    for (int64_t token = begin / shape->ne[1]; begin < end; token++) {
        double position[POSITION_AXES];
        for (int axis = 0; axis < job->rates.axes; axis++)
            position[axis] = (double)index_at(
                positions->type,
                tensor_at(positions, 0, axis * shape->ne[2] + token % shape->ne[2]));
        prepare_rotation(&r, &job->rates, position, job->gain);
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

/* clang-format off */
#define ROPE_SPEC(NAME) {                                                                          \
    .name = NAME,                                                                                  \
    .sources = {[X] = "x", [POSITIONS] = "positions", [FREQ_FACTORS] = "freq_factors"},            \
    .optional_sources = 1,                                                                         \
    .in_place = true,                                                                              \
    .params = {[N_DIMS] = "n_dims", [NEOX] = "neox", [N_CTX_ORIG] = "n_ctx_orig",                  \
               [FREQ_BASE] = "freq_base", [FREQ_SCALE] = "freq_scale",                             \
               [EXT_FACTOR] = "ext_factor", [ATTN_FACTOR] = "attn_factor",                         \
               [BETA_FAST] = "beta_fast", [BETA_SLOW] = "beta_slow", [OFFSET] = "offset",          \
               [EXACT_RAMP] = "exact_ramp", [MODE] = "mode", [SECTIONS] = "sections"},             \
    .check = check, .scratch_size = scratch_size, .run = run}
/* clang-format on */

const op_spec op_rope = ROPE_SPEC("ROPE"), op_rope_back = ROPE_SPEC("ROPE_BACK");
