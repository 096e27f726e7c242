/* CONV_2D_DW, POOL_1D and POOL_2D, in which each channel keeps to itself. Positions lie across the
 * lanes, unless a pool's window is wide: then its rows fill the lanes. The taps of a window that
 * small_windows.h does not take come one by one. */
#include <float.h>

#include "kernels/rows.h"
#include "ops/ops.h"
#include "ops/window/small_windows.h"

/* With FINITE, a maximum is at least the lowest finite f32, as in ggml. */
enum { AVERAGE = WINDOW_PARAMS, COUNT_PADDING, FINITE };
enum { TILE_FLOATS = 4096, TILE_POSITIONS = 512, PIECE_WORK = 1 << 16 };
/* After so many terms, sums move to f64 totals, so that a large window loses no accuracy. */
enum { BANKED_TERMS = 64 };

static int axes_of(const sim_node *node) { return node->op == OP_pool_1d ? 1 : 2; }

/* The window of POOL_1D counts as one row high. */
static channel_job describe(const sim_node *node) {
    const bool weighted = node->op == OP_conv_2d_dw;
    channel_job job = {.x = as_images(node->src[weighted], 2, 0),
                       .out = as_images(node->dst[0], 2, 0),
                       .kind = weighted                ? WEIGHTED_SUM
                               : node->params[AVERAGE] ? SUM
                                                       : MAXIMUM,
                       .counts_padding = node->params[COUNT_PADDING]};
    if (weighted) job.weight = as_images(node->src[0], 2, 0);
    if (job.kind == MAXIMUM) job.start = node->params[FINITE] ? -FLT_MAX : -INFINITY;
    job.w = window_of(node, &job.x, weighted ? job.weight.ne : NULL, job.out.ne);
    return job;
}

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_status status = check_window(node, axes_of(node), 4, error);
    if (status) return status;
    const channel_job job = describe(node);
    REQUIRE(same_shape(&job.x, &job.out, CHANNEL_AXIS), "the output must have the channels of x");
    REQUIRE(job.kind != WEIGHTED_SUM || (job.weight.ne[CHANNEL_AXIS] == 1 &&
                                         job.weight.ne[IMAGE_AXIS] == job.x.ne[CHANNEL_AXIS]),
            "weight must have one filter for each channel");
    return SIM_OK;
}

static float divisor(const channel_job *job, int64_t position) {
    if (job->counts_padding) return (float)job->w.taps;
    const int64_t column = take_digit(&position, job->w.axes->out);
    return (float)max64(
        covered(job->w.axes, column).count * covered(job->w.axes + 1, position).count, 1);
}

INLINE void add_tap(combining kind, const channel_job *job, tile_place p, int64_t tap,
                    const float *values, float *results, int64_t stride) {
    const char *weights = kind == WEIGHTED_SUM ? tensor_at(&job->weight, 0, tap) : NULL;
    for (int64_t c = 0; c < p.channels; c++, values += stride, results += stride) {
        vf32 weight = {0};
        if (weights) {
            const char *own = weights + (p.channel + c) * job->weight.nb[IMAGE_AXIS];
            weight = vf32_splat(float_load(job->weight.type, own)[0]);
        }
        for (int64_t i = 0; i < p.count; i += LANES)
            vf32_store(results + i,
                       combine(kind, vf32_load(results + i), vf32_load(values + i), weight));
    }
}

static void by_taps(const channel_job *job, tile_place p, float *results, int64_t stride,
                    int thread) {
    _Alignas(CACHE_LINE) float values[TILE_FLOATS];
    double totals[TILE_FLOATS];
    const window_tile tile = tile_at(&job->x, p);
    const int64_t size = p.channels * stride;
    const bool banks = job->kind != MAXIMUM && job->w.taps > BANKED_TERMS;
    for (int64_t i = 0; i < size; i++) results[i] = job->start, values[i] = 0;
    if (banks) memset(totals, 0, size * sizeof *totals);
    for (int64_t tap = 0; tap < job->w.taps; tap++) {
        read_tap(&job->w, &tile, tap, job->start, values, stride);
        job->kind == SUM       ? add_tap(SUM, job, p, tap, values, results, stride)
        : job->kind == MAXIMUM ? add_tap(MAXIMUM, job, p, tap, values, results, stride)
                               : add_tap(WEIGHTED_SUM, job, p, tap, values, results, stride);
        if ((tap + 1) % BANKED_TERMS) continue;
        for (int64_t i = 0; banks && i < size; i++) totals[i] += results[i], results[i] = 0;
        if (should_stop(job->team, thread)) return;
    }
    for (int64_t i = 0; banks && i < size; i++) results[i] = (float)(totals[i] + results[i]);
}

INLINE float one_window(combining kind, const channel_job *job, const char *corner,
                        coverage columns, coverage rows, int thread) {
    enum { BANKS_PER_POLL = 1024 };
    vf32 so_far = vf32_splat(job->start);
    double total = 0;
    for (int64_t row = 0, terms = 0; row < rows.count; row++) {
        const float *from = (const float *)(corner + row * job->x.nb[1]);
        for (int64_t i = 0; i < columns.count; i += LANES) {
            const int64_t count = min64(LANES, columns.count - i);
            const vf32 v = floats_load_some(TYPE_f32, from + i, count);
            so_far = combine(kind, so_far, kind == SUM ? v : vf32_pad(v, count, job->start), v);
            if (++terms % BANKED_TERMS) continue;
            if (kind == SUM) total += vf32_sum(so_far), so_far = (vf32){0};
            if (!(terms % (BANKED_TERMS * BANKS_PER_POLL)) && should_stop(job->team, thread))
                return 0;
        }
    }
    if (kind == SUM) return (float)(total + vf32_sum(so_far));
    return vi32_any(so_far != so_far) ? NAN : vf32_largest(so_far);
}

static void by_windows(const channel_job *job, tile_place p, float *results, int64_t stride,
                       int thread) {
    const window_axis *axes = job->w.axes;
    for (int64_t c = 0; c < p.channels; c++) {
        const char *channel = channel_at(&job->x, p.image, p.channel + c);
        int64_t row = p.first, column = take_digit(&row, axes->out);
        for (int64_t i = 0; i < p.count; i++) {
            const coverage across = covered(axes, column), down = covered(axes + 1, row);
            const char *corner = channel + 4 * across.first + down.first * job->x.nb[1];
            results[c * stride + i] = job->kind == SUM
                                          ? one_window(SUM, job, corner, across, down, thread)
                                          : one_window(MAXIMUM, job, corner, across, down, thread);
            if (++column == axes->out) column = 0, row++;
        }
    }
}

static bool has_wide_windows(const channel_job *job) {
    const window_axis *along = job->w.axes;
    return job->kind != WEIGHTED_SUM && is_dense_f32(&job->x) && along->kernel >= WIDE_WINDOW &&
           (along->stride > 2 || along->out < LANES);
}

static void do_tiles(const void *argument, int64_t begin, int64_t end, int thread) {
    const channel_job *job = argument;
    _Alignas(CACHE_LINE) float results[TILE_FLOATS], divisors[TILE_POSITIONS];
    for (int64_t task = begin; task < end; task++) {
        const tile_place p = place_of(&job->tiles, task);
        const int64_t stride = tap_row_size(p.count);
        if (job->has_aprons)
            by_aprons(job, p, results, stride);
        else
            (has_wide_windows(job) ? by_windows : by_taps)(job, p, results, stride, thread);
        for (int64_t i = 0; job->kind == SUM && i < p.count; i++)
            divisors[i] = divisor(job, p.first + i);
        for (int64_t c = 0; job->kind == SUM && c < p.channels; c++)
            for (int64_t i = 0; i < p.count; i++) results[c * stride + i] /= divisors[i];
        store_tile(&job->out, p, results, stride);
    }
}

static sim_status run(const sim_node *node, run_context *context) {
    enum { ADJACENT_CHANNELS = 16 };
    channel_job job = describe(node);
    job.team = &context->team;
    job.counts_padding |= !job.w.axes[0].padding && !job.w.axes[1].padding;
    if (convolve_across_channels(&job)) return SIM_OK;
    /* Where channels are adjacent in memory, a tile needs enough of them to transpose. */
    const bool adjacent = dense_axis(&job.x) == CHANNEL_AXIS;
    const int64_t most = adjacent ? TILE_FLOATS / ADJACENT_CHANNELS - LANES : TILE_POSITIONS;
    const int64_t boxed = adjacent || has_wide_windows(&job) ? 0 : apron_positions(&job.w, most);
    job.has_aprons = boxed;
    const int64_t all = job.x.ne[CHANNEL_AXIS],
                  positions = boxed ? boxed : min64(job.w.positions, most);
    const int64_t channels = min64(all, TILE_FLOATS / tap_row_size(positions));
    job.tiles = (tiling){channels, positions, all, job.w.positions};
    parallel_for(job.team, tile_count(&job.tiles, job.x.ne[IMAGE_AXIS]),
                 PIECE_WORK / (channels * positions * (job.w.taps + 2)), do_tiles, &job);
    return SIM_OK;
}

#define POOLS                                                                                      \
    .sources = {"x"}, .check = check, .run = run,                                                  \
    .params = {STRIDE_AND_PADDING, [KERNEL] = "kernel", [AVERAGE] = "average",                     \
               [COUNT_PADDING] = "count_padding", [FINITE] = "finite"}
const op_spec op_pool_1d = {.name = "POOL_1D", POOLS};
const op_spec op_pool_2d = {.name = "POOL_2D", POOLS};
const op_spec op_conv_2d_dw = {.name = "CONV_2D_DW",
                               .sources = {"weight", "x"},
                               .params = {SLIDING_PARAMS},
                               .check = check,
                               .run = run};
