/* RUNNING_CONV: SSM_CONV over each sequence's last inputs and then its new ones, with an optional
 * bias and SILU. The second output is the next call's history. `x` has channels innermost, as a
 * product leaves it, so only the history and the weights are turned. */
#include "kernels/columns.h"
#include "kernels/map.h"
#include "kernels/rows.h"
#include "ops/ops.h"
#include "ops/recurrent/operands.h"

enum { X, WEIGHTS, HISTORY, BIAS };
enum { MOST_TAPS = 4, CHANNELS = 128, VECTORS = CHANNELS / LANES, TOKENS_AHEAD = 6 };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[X], *history = node->src[HISTORY], *bias = node->src[BIAS];
    const int64_t taps = node->src[WEIGHTS]->ne[0], channels = x->ne[0];
    SUPPORT_FLOAT_ROWS(BIAS + 1);
    SUPPORT(taps > 1 && taps <= MOST_TAPS, "the filter must have 2 to %d taps", MOST_TAPS);
    REQUIRE(tensor_count(x, 3) == 1 && same_shape(x, node->dst[0], 0),
            "the output must have the three axes of x");
    REQUIRE(has_shape(node->src[WEIGHTS], taps, channels, 1, 1) &&
                (!bias || has_shape(bias, channels, 1, 1, 1)),
            "weights and bias must have an entry for each channel");
    REQUIRE(has_shape(history, taps - 1, channels, x->ne[2], 1) &&
                same_shape(history, node->dst[1], 0),
            "each history must have a row for each channel and sequence");
    SUPPORT(is_contiguous(node->src[WEIGHTS]) && is_contiguous(history) &&
                is_contiguous(node->dst[1]),
            "the weights and the histories must be contiguous");
    return SIM_OK;
}

typedef vf32 channel_line[VECTORS];

/* A line for each of the `count` floats that each channel has. */
static void turn_in(channel_line to[MOST_TAPS], const char *from, int64_t count, int64_t channels) {
    float rows[(CHANNELS + 1) * MOST_TAPS];
    memcpy(rows, from, channels * count * sizeof(float));
    memset(rows + channels * count, 0, ((CHANNELS - channels) * count + MOST_TAPS) * sizeof(float));
    turn_floats((char *)to, sizeof *to, (char *)rows, count * sizeof(float), CHANNELS, MOST_TAPS);
}

/* The reverse. Each channel's quad is stored over the spare end of the one before. */
static void turn_out(char *to, vf32 *const lines[MOST_TAPS], int64_t count, int64_t channels) {
    float rows[(CHANNELS + 1) * MOST_TAPS], *row = rows;
    for (int i = 0; i < VECTORS; i++) {
        vu32 quads[] = {(vu32)lines[0][i], (vu32)lines[1][i], (vu32)lines[2][i], (vu32)lines[3][i]};
        vu32_transpose_quads(quads);
        UNROLL
        for (int lane = 0; lane < LANES; lane++, row += count)
            memcpy(row, (float *)&quads[lane % 4] + lane / 4 * 4, 4 * sizeof(float));
    }
    memcpy(to, rows, channels * count * sizeof(float));
}

/* Some channels on their way through the tokens. */
typedef struct {
    channel_line weights[MOST_TAPS], inputs[MOST_TAPS];
    vf32 *window[MOST_TAPS]; /* oldest first */
    const float *bias;
    bool silu;
} filter;

INLINE vf32 filter_some(int taps, const filter *f, vf32 *const window[MOST_TAPS], const float *x,
                        int64_t i, int64_t count) {
    vf32 sum = {0};
    window[taps - 1][i] = floats_load_some(TYPE_f32, x + i * LANES, count);
    UNROLL
    for (int tap = 0; tap < taps; tap++) sum = vf32_fma(window[tap][i], f->weights[tap][i], sum);
    return f->bias ? sum + floats_load_some(TYPE_f32, f->bias + i * LANES, count) : sum;
}

/* SILU has a pass of its own, since a CPU overlaps short chains better than long ones. */
INLINE void filter_token(int taps, filter *f, const float *x, float *y, int64_t channels) {
    const int64_t whole = channels / LANES, rest = channels % LANES;
    vf32 *window[MOST_TAPS];
    memcpy(window, f->window, sizeof window);
    channel_line sums;
    for (int64_t i = 0; i < whole; i++) sums[i] = filter_some(taps, f, window, x, i, LANES);
    if (rest) sums[whole] = filter_some(taps, f, window, x, whole, rest);
    if (f->silu)
        map_silu(&(map_form){0}, (float *)sums, NULL, y, channels);
    else
        memcpy(y, sums, channels * sizeof(float));
    vf32 *oldest = f->window[0];
    UNROLL
    for (int tap = 1; tap < taps; tap++) f->window[tap - 1] = f->window[tap];
    f->window[taps - 1] = oldest;
}

/* Of the same channels, a later token or sequence lies too far on for the hardware to see it
 * coming. */
INLINE void fetch_floats(const sim_tensor *t, int axis, int64_t ahead, const void *at,
                         int64_t count) {
    for (int64_t i = 0; i < count; i += CACHE_LINE / sizeof(float))
        fetch_line((const char *)at + ahead * t->nb[axis] + i * sizeof(float));
}

static void filter_strips(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_node *node = argument;
    const sim_tensor *x = node->src[X], *y = node->dst[0], *bias = node->src[BIAS];
    const int64_t taps = node->src[WEIGHTS]->ne[0], tokens = x->ne[1];
    filter f;
    f.silu = node->params[0];
    for (int64_t item = begin; item < end; item++) {
        int64_t strip = item;
        const int64_t sequence = take_digit(&strip, x->ne[2]), first = strip * CHANNELS;
        const int64_t channels = min64(CHANNELS, x->ne[0] - first);
        if (item == begin || !sequence)
            turn_in(f.weights, row_at(node->src[WEIGHTS], first, 0, 0), taps, channels);
        const char *history = row_at(node->src[HISTORY], first, sequence, 0);
        char *new_history = row_at(node->dst[1], first, sequence, 0);
        const bool fetches = sequence + 1 < x->ne[2];
        if (fetches) fetch_floats(node->src[HISTORY], 2, 1, history, channels * (taps - 1));
        turn_in(f.inputs, history, taps - 1, channels);
        if (fetches) fetch_floats(node->dst[1], 2, 1, new_history, channels * (taps - 1));
        for (int tap = 0; tap < MOST_TAPS; tap++) f.window[tap] = f.inputs[tap];
        f.bias = bias ? (const float *)bias->data + first : NULL;
        for (int64_t token = 0; token < tokens; token++) {
            const float *from = (const float *)row_at(x, token, sequence, 0) + first;
            float *to = (float *)row_at(y, token, sequence, 0) + first;
            if (token + TOKENS_AHEAD < tokens)
                fetch_floats(x, 1, TOKENS_AHEAD, from, channels),
                    fetch_floats(y, 1, TOKENS_AHEAD, to, channels);
            else if (fetches)
                fetch_floats(x, 2, 1, from, channels), fetch_floats(y, 2, 1, to, channels);
            UNROLL
            for (int count = 2; count <= MOST_TAPS; count++)
                if (taps == count) filter_token(count, &f, from, to, channels);
        }
        turn_out(new_history, f.window, taps - 1, channels);
    }
}

static sim_status run(const sim_node *node, run_context *context) {
    const int64_t *ne = node->dst[0]->ne;
    parallel_for(&context->team, ceil_div(ne[0], CHANNELS) * ne[2],
                 items_per_piece(CHANNELS * (ne[1] + 3 * MOST_TAPS)), filter_strips, node);
    return SIM_OK;
}

const op_spec op_running_conv = {
    .name = "RUNNING_CONV",
    .sources = {"x", "weights", "history", "bias"},
    .optional_sources = 1,
    .extra_outputs = 1,
    .in_place = true, /* x */
    .params = {"silu"},
    .check = check,
    .run = run,
};
