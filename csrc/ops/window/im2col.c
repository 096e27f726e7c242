/* IM2COL and IM2COL_3D: a row for each position, of what every tap meets in every channel. */
#include "kernels/rows.h"
#include "kernels/strided.h"
#include "ops/ops.h"
#include "ops/window/images.h"

enum { TILE_ROWS = 96, TILE_FLOATS = 8192, TASKS_PER_PIECE = 2 };

static int axes_of(const sim_node *node) {
    return node->op == OP_im2col_3d ? 3 : node->params[KERNEL + 1] ? 2 : 1;
}

static sim_tensor images_of(const sim_node *node) {
    return as_images(node->src[0], axes_of(node), (int64_t)node->params[CHANNELS]);
}

static window window_for(const sim_node *node, const sim_tensor *x) {
    const int axes = axes_of(node);
    const int64_t *ne = node->dst[0]->ne;
    const int64_t out[] = {ne[1], axes > 1 ? ne[2] : 1,
                           axes > 2 ? ne[3] / max64(x->ne[IMAGE_AXIS], 1) : 1};
    return window_of(node, x, NULL, out);
}

static sim_status check(const sim_node *node, sim_error *error) {
    const int axes = axes_of(node);
    const sim_status status = check_window(node, axes, axes == 1 ? 3 : 4, error);
    if (status) return status;
    const sim_tensor x = images_of(node), *out = node->dst[0];
    const window w = window_for(node, &x);
    REQUIRE(out->ne[0] == w.taps * x.ne[CHANNEL_AXIS] &&
                tensor_count(out, 1) == w.positions * x.ne[IMAGE_AXIS],
            "the output must have a row of channels and taps for each position of each image");
    return SIM_OK;
}

typedef struct {
    sim_tensor x, out;
    window w;
    tiling tiles;
    int64_t rows, stride; /* of a thread's patches, which their transpose follows */
    float *scratch;
} columns_job;

static columns_job plan(const sim_node *node) {
    columns_job job = {.x = images_of(node), .out = *node->dst[0]};
    job.w = window_for(node, &job.x);
    const int64_t all = job.x.ne[CHANNEL_AXIS],
                  channels = min64(all, ceil_div(TILE_ROWS, job.w.taps));
    job.rows = round_up(channels * job.w.taps, LANES);
    const int64_t positions =
        min64(job.w.positions, round_up(ceil_div(TILE_FLOATS, job.rows), LANES));
    job.tiles = (tiling){channels, positions, all, job.w.positions};
    job.stride = tap_row_size(positions);
    return job;
}

static size_t scratch_size(const sim_node *node, int threads) {
    const columns_job job = plan(node);
    return threads * 2 * job.rows * job.stride * sizeof(float);
}

/* The rows of a wide window fill enough lanes to be copied as they lie, with no transpose. */
static bool has_wide_windows(const columns_job *job) {
    const window_axis *along = job->w.axes;
    return along->kernel >= WIDE_WINDOW && along->dilation == 1 && is_dense_f32(&job->x) &&
           rows_are_dense(&job->out);
}

INLINE void copy_window(int type, const window *w, const char *channel, int64_t position,
                        char *to) {
    const window_axis *x = &w->axes[0], *y = &w->axes[1], *z = &w->axes[2];
    const int64_t column = take_digit(&position, x->out), row = take_digit(&position, y->out);
    const coverage inside = covered(x, column);
    const int64_t size = type_bytes(type),
                  skipped = inside.first - (column * x->stride - x->padding);
    for (int64_t k_z = 0; k_z < z->kernel; k_z++) {
        for (int64_t k_y = 0; k_y < y->kernel; k_y++, to += x->kernel * size) {
            const int64_t at_y = row * y->stride + k_y * y->dilation - y->padding;
            const int64_t at_z = position * z->stride + k_z * z->dilation - z->padding;
            const bool outside = at_y < 0 || at_y >= y->in || at_z < 0 || at_z >= z->in;
            if (outside || inside.count < x->kernel) memset(to, 0, x->kernel * size);
            for (int64_t i = 0; !outside && i < inside.count; i += LANES) {
                const char *from =
                    channel + at_y * y->step + at_z * z->step + 4 * (inside.first + i);
                const int64_t count = min64(LANES, inside.count - i);
                floats_store_some(type, to + (skipped + i) * size,
                                  floats_load_some(TYPE_f32, from, count), count);
            }
        }
    }
}

static void copy_windows(const columns_job *job, tile_place p) {
    const sim_tensor *out = &job->out;
    const window w = job->w;
    for (int64_t position = p.first; position < p.first + p.count; position++) {
        char *row = tensor_at(out, 1, p.image * w.positions + position);
        for (int64_t c = p.channel; c < p.channel + p.channels; c++)
            WITH_FLOAT_TYPE(out->type, copy_window, &w, channel_at(&job->x, p.image, c), position,
                            row + c * w.taps * out->nb[0]);
    }
}

static void write_tiles(const void *argument, int64_t begin, int64_t end, int thread) {
    const columns_job *job = argument;
    const sim_tensor *out = &job->out;
    float *patches = job->scratch + thread * 2 * job->rows * job->stride;
    float *transposed = patches + job->rows * job->stride;
    for (int64_t task = begin; task < end; task++) {
        const tile_place p = place_of(&job->tiles, task);
        if (has_wide_windows(job)) {
            copy_windows(job, p);
            continue;
        }
        const window_tile tile = tile_at(&job->x, p);
        const int64_t length = p.channels * job->w.taps,
                      first = p.image * job->w.positions + p.first;
        const int64_t offset = p.channel * job->w.taps * out->nb[0];
        read_patches(&job->w, tile, 0, length, patches, job->stride);
        if (out->type == TYPE_f32 && is_contiguous(out)) {
            copy_strided(&(strided_copy){
                tensor_at(out, 1, first) + offset, (const char *)patches, 4, .rank = 2,
                .axes = {{p.count, 4 * out->ne[0], 4}, {length, 4, 4 * job->stride}}});
            continue;
        }
        transpose_floats(patches, job->stride, transposed, job->rows, length, p.count);
        for (int64_t i = 0; i < p.count; i++)
            row_from_f32(out->type, transposed + i * job->rows,
                         tensor_at(out, 1, first + i) + offset, out->nb[0], length);
    }
}

static sim_status run(const sim_node *node, run_context *context) {
    columns_job job = plan(node);
    job.scratch = (float *)context->scratch;
    parallel_for(&context->team, tile_count(&job.tiles, job.x.ne[IMAGE_AXIS]), TASKS_PER_PIECE,
                 write_tiles, &job);
    return SIM_OK;
}

#define COLUMNS                                                                                    \
    .sources = {"x"}, .params = {SLIDING_PARAMS, [KERNEL] = "kernel", [CHANNELS] = "channels"},    \
    .check = check, .scratch_size = scratch_size, .run = run
const op_spec op_im2col = {.name = "IM2COL", COLUMNS};
const op_spec op_im2col_3d = {.name = "IM2COL_3D", COLUMNS};
