#include "ops/window/small_windows.h"

#include "kernels/strided.h"

enum {
    APRON_FLOATS = 8192,
    MOST_STRIDE = 4,
    PIECE_CHANNELS = 128,
    PIECE_POSITIONS = 32,
    PIECE_WORK = 1 << 17
};
enum { CHANNELS_STRIDE = PIECE_CHANNELS + LANES };

/* Each row of an apron is dealt into `stride` planes, so that a tap meets adjacent floats. */
static window apron_window(const window *w, int64_t column, int64_t columns, int64_t row,
                           int64_t rows) {
    window apron = *w;
    window_axis *x = &apron.axes[0], *y = &apron.axes[1];
    x->out = columns + (x->kernel - 1) * x->dilation / x->stride;
    y->out = (rows - 1) * y->stride + (y->kernel - 1) * y->dilation + 1;
    x->padding -= column * x->stride, y->padding -= row * y->stride;
    apron.taps = x->kernel = x->stride;
    x->dilation = y->kernel = y->stride = 1;
    apron.positions = x->out * y->out;
    return apron;
}

int64_t apron_positions(const window *w, int64_t most) {
    if (w->taps > MAX_STENCIL_TAPS) return 0;
    for (const window_axis *a = w->axes; a < w->axes + 2; a++)
        if (a->stride > min64(a->kernel, MOST_STRIDE) || a->dilation > APRON_FLOATS) return 0;
    const int64_t columns = min64(w->axes[0].out, most);
    for (int64_t rows = min64(most / columns, w->axes[1].out); rows; rows /= 2) {
        const window apron = apron_window(w, 0, columns, 0, rows);
        if (apron.taps * tap_row_size(apron.positions) <= APRON_FLOATS) return rows * columns;
    }
    return 0;
}

static void combine_box(const stencil *s, const float *from, int64_t row_step, float *to,
                        int64_t columns, int64_t rows) {
    const int64_t vectors = ceil_div(columns, LANES);
    if (rows == 1) return apply_stencil(s, from, LANES, to, LANES, vectors);
    /* A row's last vector spills into the next row, so the first vectors come last. */
    for (int64_t i = (vectors - 1) * LANES; i >= 0; i -= LANES)
        apply_stencil(s, from + i, row_step, to + i, columns, rows);
}

static void do_box(const channel_job *job, tile_place p, int64_t columns, int64_t rows,
                   float *results, int64_t stride) {
    const window_axis *x = &job->w.axes[0], *y = &job->w.axes[1];
    const window apron = apron_window(&job->w, p.first % x->out, columns, p.first / x->out, rows);
    const int64_t pitch = apron.axes[0].out, plane = tap_row_size(apron.positions),
                  size = apron.taps * plane;
    _Alignas(CACHE_LINE) float values[APRON_FLOATS], weights[MAX_STENCIL_TAPS];
    stencil s;
    s.kind = job->kind, s.start = job->start, s.taps = 0;
    for (int64_t down = 0; down < y->kernel * y->dilation; down += y->dilation) {
        for (int64_t along = 0; along < x->kernel * x->dilation; along += x->dilation, s.taps++) {
            s.offsets[s.taps] = along % x->stride * plane + down * pitch + along / x->stride;
            s.weights[s.taps] = weights + s.taps;
        }
    }
    for (int64_t done = 0, channels; done < p.channels; done += channels) {
        channels = min64(p.channels - done, APRON_FLOATS / size);
        const window_tile tile =
            tile_at(&job->x, (tile_place){p.image, p.channel + done, channels, 0, apron.positions});
        for (int64_t i = 0; i < apron.taps; i++)
            read_tap(&apron, &tile, i, job->start, values + i * plane, size);
        for (int64_t c = 0; c < channels; c++) {
            if (s.kind == WEIGHTED_SUM)
                rows_to_f32(&(matrix_block){channel_at(&job->weight, p.channel + done + c, 0),
                                            job->weight.type, y->kernel, x->kernel,
                                            job->weight.nb[1], job->weight.nb[0]},
                            weights, x->kernel);
            combine_box(&s, values + c * size, y->stride * pitch, results + (done + c) * stride,
                        columns, rows);
        }
    }
}

void by_aprons(const channel_job *job, tile_place p, float *results, int64_t stride) {
    const int64_t width = job->w.axes[0].out;
    while (p.count) {
        const int64_t columns = min64(p.count, width - p.first % width);
        const int64_t rows = columns == width ? p.count / width : 1;
        do_box(job, p, columns, rows, results, stride);
        p.first += rows * columns, p.count -= rows * columns, results += rows * columns;
    }
}

/* Lists the taps that are inside x at a position. */
static void place_stencil(const window *w, int64_t column, int64_t row, const float *weights,
                          stencil *s) {
    const window_axis *x = &w->axes[0], *y = &w->axes[1];
    int taps = 0;
    for (int64_t j = 0; j < y->kernel; j++) {
        const int64_t down = row * y->stride + j * y->dilation - y->padding;
        for (int64_t i = 0; i < x->kernel && down >= 0 && down < y->in; i++) {
            const int64_t along = column * x->stride + i * x->dilation - x->padding;
            if (along < 0 || along >= x->in) continue;
            s->offsets[taps] = (down * y->step + along * x->step) / 4;
            s->weights[taps++] = weights + (j * x->kernel + i) * CHANNELS_STRIDE;
        }
    }
    s->taps = taps;
}

static void convolve_tiles(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const channel_job *job = argument;
    const sim_tensor *out = &job->out, *filters = &job->weight;
    _Alignas(CACHE_LINE) float weights[MAX_STENCIL_TAPS * CHANNELS_STRIDE];
    _Alignas(CACHE_LINE) float results[PIECE_POSITIONS][CHANNELS_STRIDE];
    const int64_t spacing = first_channel(out).nb[0];
    stencil s = {LANE_WEIGHTED_SUM, .start = 0};
    for (int64_t task = begin; task < end; task++) {
        tile_place p = place_of(&job->tiles, task);
        /* Tiles count whole vectors, and the last one takes the odd channels too. */
        if (p.channel + p.channels == job->tiles.all_channels)
            p.channels += out->ne[CHANNEL_AXIS] % LANES;
        for (int64_t tap = 0; tap < job->w.taps; tap++)
            row_to_f32(filters->type,
                       tensor_at(filters, 0, tap) + p.channel * filters->nb[IMAGE_AXIS],
                       filters->nb[IMAGE_AXIS], weights + tap * CHANNELS_STRIDE, p.channels);
        const float *from = (const float *)channel_at(&job->x, p.image, p.channel);
        const int64_t last = p.channels - LANES; /* a vector that overlaps the one before */
        int64_t row = p.first, column = take_digit(&row, out->ne[0]);
        for (int64_t i = 0; i < p.count; i++) {
            float *to = results[i];
            place_stencil(&job->w, column, row, weights, &s);
            apply_stencil(&s, from, LANES, to, LANES, p.channels / LANES);
            if (p.channels % LANES) {
                for (int tap = 0; tap < s.taps; tap++) s.weights[tap] += last;
                apply_stencil(&s, from + last, LANES, to + last, LANES, 1);
            }
            if (++column == out->ne[0]) column = 0, row++;
        }
        const copy_axis across = {p.channels, out->nb[CHANNEL_AXIS], 4},
                        along = {p.count, spacing, sizeof *results};
        const bool planar = spacing == 4;
        copy_strided(&(strided_copy){channel_at(out, p.image, p.channel) + p.first * spacing,
                                     (char *)results, 4, .rank = 2,
                                     .axes = {planar ? across : along, planar ? along : across}});
    }
}

bool convolve_across_channels(const channel_job *whole) {
    const sim_tensor *x = &whole->x, *out = &whole->out;
    if (whole->kind != WEIGHTED_SUM || whole->w.taps > MAX_STENCIL_TAPS || x->type != TYPE_f32 ||
        x->nb[CHANNEL_AXIS] != 4 || x->ne[CHANNEL_AXIS] < LANES || out->type != TYPE_f32 ||
        first_channel(out).rank > 1)
        return false;
    channel_job job = *whole;
    const int64_t all = job.x.ne[CHANNEL_AXIS] & -LANES, channels = min64(all, PIECE_CHANNELS);
    job.tiles = (tiling){channels, PIECE_POSITIONS, all, job.w.positions};
    parallel_for(job.team, tile_count(&job.tiles, job.x.ne[IMAGE_AXIS]),
                 PIECE_WORK / (channels * PIECE_POSITIONS * (job.w.taps + 2)), convolve_tiles,
                 &job);
    return true;
}
