/* SSM_CONV: a short filter along each channel's tokens. The output has channels innermost, so a
 * tile of the input is turned until a lane is a channel. */
#include "kernels/columns.h"
#include "kernels/rows.h"
#include "ops/ops.h"
#include "ops/recurrent/operands.h"
#include "simd/doubles.h"

enum { VECTORS = 4, CHANNELS = VECTORS * LANES, LINE = VECTORS * VEC_BYTES, TOKENS = 64 };
enum { BANKED_TAPS = 64 }; /* the parts of a longer filter's sum are added in f64 */

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[0], *w = node->src[1], *y = node->dst[0];
    SUPPORT_FLOAT_ROWS(2);
    REQUIRE(w->ne[0] > 0 && has_shape(w, w->ne[0], y->ne[0], 1, 1),
            "weights must have a row for each channel");
    REQUIRE(has_shape(x, y->ne[1] + w->ne[0] - 1, y->ne[0], y->ne[2], 1) && tensor_count(y, 3) == 1,
            "the output must have a row for each place of the filter in x");
    return SIM_OK;
}

/* The lines of the weights and of a tile, with room for each to be rounded up to four. */
static size_t thread_scratch(const sim_node *node) {
    return (2 * (node->src[1]->ne[0] + 4) + TOKENS) * LINE;
}
static size_t scratch_size(const sim_node *node, int threads) {
    return threads * thread_scratch(node);
}

typedef struct {
    const sim_node *node;
    int64_t tiles, strips;
    char *scratch;
    thread_team *team;
} conv_job;

static void turn_channels(char *to, const sim_tensor *t, const char *from, int64_t channel,
                          int64_t channels, int64_t count) {
    /* Turning is by fours, which a short row can fill from the rows that follow it. */
    if (count < 4 && t->nb[1] == count * 4 && channel + channels + 3 <= t->ne[1]) count = 4;
    if (channels < CHANNELS) memset(to, 0, count * LINE);
    turn_floats(to, LINE, from, t->nb[1], channels, count);
}

INLINE void add_taps(vf32 *sums, vf32 (*x)[VECTORS], vf32 (*weights)[VECTORS], int64_t taps) {
    for (int64_t tap = 0; tap < taps; tap++) {
        UNROLL
        for (int c = 0; c < VECTORS; c++) sums[c] = vf32_fma(x[tap][c], weights[tap][c], sums[c]);
    }
}

INLINE void sum_many_taps(vf32 *sums, vf32 (*x)[VECTORS], vf32 (*weights)[VECTORS], int64_t taps) {
    vwide totals[VECTORS] = {0};
    for (int64_t tap = 0; tap < taps; tap += BANKED_TAPS) {
        vf32 part[VECTORS] = {0};
        add_taps(part, x + tap, weights + tap, min64(BANKED_TAPS, taps - tap));
        UNROLL
        for (int c = 0; c < VECTORS; c++) totals[c] = vwide_add(totals[c], part[c]);
    }
    UNROLL
    for (int c = 0; c < VECTORS; c++) sums[c] = vwide_to_f32(totals[c]);
}

static void filter_tiles(const void *argument, int64_t begin, int64_t end, int thread) {
    const conv_job *job = argument;
    const sim_tensor *x = job->node->src[0], *w = job->node->src[1], *y = job->node->dst[0];
    const int64_t taps = w->ne[0];
    vf32(*weights)[VECTORS] = (void *)(job->scratch + thread * thread_scratch(job->node));
    vf32(*tile)[VECTORS] = weights + taps + 4;
    for (int64_t item = begin; item < end; item++) {
        int64_t sequence = item;
        const int64_t first = take_digit(&sequence, job->tiles) * TOKENS;
        const int64_t channel = take_digit(&sequence, job->strips) * CHANNELS;
        const int64_t tokens = min64(TOKENS, y->ne[1] - first);
        const int64_t channels = min64(CHANNELS, y->ne[0] - channel);
        if (item == begin || !first)
            turn_channels((char *)weights, w, row_at(w, channel, 0, 0), channel, channels, taps);
        turn_channels((char *)tile, x, row_at(x, channel, sequence, 0) + 4 * first, channel,
                      channels, tokens + taps - 1);
        for (int64_t token = 0; token < tokens; token++) {
            vf32 sums[VECTORS] = {0};
            if (taps <= BANKED_TAPS) {
                add_taps(sums, tile + token, weights, taps);
            } else {
                if (should_stop(job->team, thread)) return;
                sum_many_taps(sums, tile + token, weights, taps);
            }
            float *to = (float *)row_at(y, first + token, sequence, 0) + channel;
            UNROLL
            for (int c = 0; c < VECTORS; c++)
                if (c * LANES < channels)
                    floats_store_some(TYPE_f32, to + c * LANES, sums[c],
                                      min64(LANES, channels - c * LANES));
        }
    }
}

static sim_status run(const sim_node *node, run_context *context) {
    const int64_t *ne = node->dst[0]->ne, taps = node->src[1]->ne[0];
    const conv_job job = {node, ceil_div(ne[1], TOKENS), ceil_div(ne[0], CHANNELS),
                          context->scratch, &context->team};
    parallel_for(&context->team, job.tiles * job.strips * ne[2],
                 items_per_piece(CHANNELS * (min64(ne[1], TOKENS) + 2 * taps)), filter_tiles, &job);
    return SIM_OK;
}

const op_spec op_ssm_conv = {
    .name = "SSM_CONV",
    .sources = {"x", "weights"},
    .check = check,
    .scratch_size = scratch_size,
    .run = run,
};
