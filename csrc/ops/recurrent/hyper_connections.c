/* DSV4_HC_PRE, DSV4_HC_POST and DSV4_HC_COMB: a residual of several streams, mixed into a layer's
 * input and again with its output. */
#include "kernels/columns.h"
#include "kernels/rows.h"
#include "ops/ops.h"
#include "ops/recurrent/operands.h"
#include "simd/math.h"

enum { SEGMENT = 1024 }; /* floats of each stream, which stay in L1 while they are mixed */

INLINE float float_at(const sim_tensor *t, int64_t i0, int64_t i1, int64_t i2) {
    return *(const float *)(row_at(t, i1, i2, 0) + i0 * t->nb[0]);
}

static void for_segments(const sim_node *node, const sim_tensor *streams, range_task *task,
                         run_context *context) {
    const int64_t *ne = streams->ne;
    parallel_for(&context->team, ceil_div(ne[0], SEGMENT) * ne[2],
                 items_per_piece(min64(ne[0], SEGMENT) * ne[1]), task, node);
}

/* ---- DSV4_HC_PRE */

enum { SCALE, GATED };

static sim_status check_pre(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[0], *weights = node->src[1];
    const int64_t *ne = x->ne;
    SUPPORT_FLOAT_ROWS(2);
    REQUIRE(tensor_count(x, 3) == 1 && has_shape(node->dst[0], ne[0], ne[2], 1, 1),
            "the output must have a row for each token of x");
    REQUIRE(node->params[GATED] ? same_shape(x, weights, 0)
                                : has_shape(weights, ne[1], ne[2], 1, 1),
            "weights must have a number for each stream, or if gated for each element");
    return SIM_OK;
}

INLINE void merge_segment(bool gated, const sim_node *node, int64_t token, int64_t first) {
    const sim_tensor x = *node->src[0], w = *node->src[1];
    const float scale = (float)node->params[SCALE];
    float *y = (float *)row_at(node->dst[0], token, 0, 0);
    for (int64_t i = first; i < min64(first + SEGMENT, x.ne[0]); i += LANES) {
        const int64_t count = min64(LANES, x.ne[0] - i);
        vf32 sum = {0};
        for (int64_t s = 0; s < x.ne[1]; s++) {
            const vf32 weight = gated ? vf32_sigmoid(floats_load_some(
                                            TYPE_f32, row_at(&w, s, token, 0) + 4 * i, count))
                                      : vf32_splat(float_at(&w, s, token, 0));
            sum = vf32_fma(floats_load_some(TYPE_f32, row_at(&x, s, token, 0) + 4 * i, count),
                           weight, sum);
        }
        floats_store_some(TYPE_f32, y + i, sum * scale, count);
    }
}

static void merge_streams(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_node *node = argument;
    for (int64_t item = begin; item < end; item++) {
        int64_t token = item;
        const int64_t first = take_digit(&token, ceil_div(node->src[0]->ne[0], SEGMENT)) * SEGMENT;
        if (node->params[GATED])
            merge_segment(true, node, token, first);
        else
            merge_segment(false, node, token, first);
    }
}

static sim_status run_pre(const sim_node *node, run_context *context) {
    for_segments(node, node->src[0], merge_streams, context);
    return SIM_OK;
}

const op_spec op_dsv4_hc_pre = {
    .name = "DSV4_HC_PRE",
    .sources = {"x", "weights"},
    .params = {[SCALE] = "scale", [GATED] = "gated"},
    .check = check_pre,
    .run = run_pre,
};

/* ---- DSV4_HC_POST */

static sim_status check_post(const sim_node *node, sim_error *error) {
    const sim_tensor *residual = node->src[1], *post = node->src[2], *comb = node->src[3];
    const int64_t *ne = residual->ne;
    SUPPORT_FLOAT_ROWS(2);
    SUPPORT(post->type == TYPE_f32 && (!comb || comb->type == TYPE_f32), "the weights must be f32");
    REQUIRE(tensor_count(residual, 3) == 1 && same_shape(residual, node->dst[0], 0),
            "the output must have the shape of residual");
    REQUIRE(has_shape(node->src[0], ne[0], ne[2], 1, 1) && has_shape(post, ne[1], ne[2], 1, 1) &&
                (!comb || has_shape(comb, ne[1], ne[1], ne[2], 1)),
            "x, post and comb must have the tokens and the streams of residual");
    return SIM_OK;
}

static void spread_streams(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_node *node = argument;
    const sim_tensor residual = *node->src[1],
                     comb = node->src[3] ? *node->src[3] : (sim_tensor){0};
    const int64_t width = residual.ne[0], streams = residual.ne[1];
    for (int64_t item = begin; item < end; item++) {
        int64_t token = item;
        const int64_t first = take_digit(&token, ceil_div(width, SEGMENT)) * SEGMENT;
        const float *x = (const float *)row_at(node->src[0], token, 0, 0);
        for (int64_t to = 0; to < streams; to++) {
            const float post = float_at(node->src[2], to, token, 0);
            float *y = (float *)row_at(node->dst[0], to, token, 0);
            for (int64_t i = first; i < min64(first + SEGMENT, width); i += LANES) {
                const int64_t count = min64(LANES, width - i);
                const char *kept = row_at(&residual, 0, token, 0) + 4 * i;
                vf32 sum = floats_load_some(TYPE_f32, x + i, count) * post;
                if (!comb.data)
                    sum += floats_load_some(TYPE_f32, kept + to * residual.nb[1], count);
                for (int64_t s = 0; s < comb.ne[1]; s++, kept += residual.nb[1])
                    sum = vf32_fma(floats_load_some(TYPE_f32, kept, count),
                                   vf32_splat(float_at(&comb, to, s, token)), sum);
                floats_store_some(TYPE_f32, y + i, sum, count);
            }
        }
    }
}

static sim_status run_post(const sim_node *node, run_context *context) {
    for_segments(node, node->src[1], spread_streams, context);
    return SIM_OK;
}

const op_spec op_dsv4_hc_post = {
    .name = "DSV4_HC_POST",
    .sources = {"x", "residual", "post", "comb"},
    .optional_sources = 1,
    .check = check_post,
    .run = run_post,
};

/* ---- DSV4_HC_COMB. A lane is a token. */

enum { EPS, ITERATIONS };
enum { STREAMS = 4, CELLS = STREAMS * STREAMS, FIRST_CELL = 2 * STREAMS };

static sim_status check_comb(const sim_node *node, sim_error *error) {
    const int64_t tokens = node->src[0]->ne[1];
    const sim_tensor *scale = node->src[1], *y = node->dst[0];
    SUPPORT_FLOAT_ROWS(3);
    SUPPORT(has_shape(node->src[0], FIRST_CELL + CELLS, tokens, 1, 1), "there must be 4 streams");
    REQUIRE(has_shape(node->src[2], FIRST_CELL + CELLS, 1, 1, 1) && scale->ne[0] >= 3 &&
                tensor_count(scale, 1) == 1,
            "base must be like a row of mixes, and scale have 3 numbers");
    REQUIRE(has_shape(y, STREAMS, STREAMS, tokens, 1),
            "the output must have a matrix for each token");
    SUPPORT(y->nb[1] == STREAMS * sizeof(float), "the output's matrices must be contiguous");
    REQUIRE(node->params[ITERATIONS] >= 1 && node->params[ITERATIONS] <= INT32_MAX,
            "n_iter is %g; it must be at least 1", node->params[ITERATIONS]);
    return SIM_OK;
}

/* Divides each line by its sum plus `eps`. Lines are `between` cells apart, and theirs `along`. */
INLINE void normalize_lines(vf32 cells[CELLS], int between, int along, float eps) {
    UNROLL
    for (int line = 0; line < STREAMS; line++, cells += between) {
        const vf32 inverse =
            1 / ((cells[0] + cells[along]) + (cells[2 * along] + cells[3 * along]) + eps);
        UNROLL
        for (int i = 0; i < STREAMS; i++) cells[i * along] *= inverse;
    }
}

static void balance_tokens(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_node *node = argument;
    const sim_tensor *mixes = node->src[0], *y = node->dst[0];
    const float eps = (float)node->params[EPS], scale = float_at(node->src[1], 2, 0, 0);
    const float *base = (const float *)node->src[2]->data + FIRST_CELL;
    for (int64_t token = begin * LANES; token < end * LANES; token += LANES) {
        const int64_t count = min64(LANES, y->ne[2] - token);
        vf32 turned[CELLS] = {0}, cells[CELLS];
        turn_floats((char *)turned, VEC_BYTES, row_at(mixes, token, 0, 0) + 4 * FIRST_CELL,
                    mixes->nb[1], count, CELLS);
        for (int i = 0; i < CELLS; i++) turned[i] = turned[i] * scale + base[i];
        for (vf32 *row = turned; row < turned + CELLS; row += STREAMS) {
            const vf32 top = vf32_max(vf32_max(row[0], row[1]), vf32_max(row[2], row[3]));
            for (int i = 0; i < STREAMS; i++) row[i] = vf32_exp(row[i] - top);
        }
        memcpy(cells, turned, sizeof cells);
        normalize_lines(cells, STREAMS, 1, 0);
        UNROLL
        for (int i = 0; i < CELLS; i++) cells[i] += eps;
        for (int64_t i = 0; i < (int64_t)node->params[ITERATIONS]; i++) {
            if (i) normalize_lines(cells, STREAMS, 1, eps);
            normalize_lines(cells, 1, STREAMS, eps);
        }
        memcpy(turned, cells, sizeof cells);
        turn_floats(row_at(y, 0, token, 0), y->nb[2], (char *)turned, VEC_BYTES, CELLS, count);
    }
}

static sim_status run_comb(const sim_node *node, run_context *context) {
    parallel_for(&context->team, ceil_div(node->dst[0]->ne[2], LANES),
                 items_per_piece(CELLS * LANES * (2 + (int64_t)node->params[ITERATIONS])),
                 balance_tokens, node);
    return SIM_OK;
}

const op_spec op_dsv4_hc_comb = {
    .name = "DSV4_HC_COMB",
    .sources = {"mixes", "scale", "base"},
    .params = {[EPS] = "eps", [ITERATIONS] = "n_iter"},
    .check = check_comb,
    .run = run_comb,
};
