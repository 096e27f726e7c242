#include "ops/window/convolve.h"

#include "kernels/stage.h"
#include "ops/movement/arrange.h"
#include "ops/products/product.h"

/* Work counts multiplications. With less than SHARED_WORK, one thread is quicker. */
enum { MOST_POSITIONS = 8 * PANEL_ROWS, LEAST_FILTERS = 24, TASKS_PER_THREAD = 2 };
enum { SHARED_WORK = 1 << 19, MOST_TASK_WORK = 1 << 29, READING_WORK = 16 };

typedef struct {
    const convolution *c;
    int64_t depth;      /* the terms of a sum */
    sim_tensor filters; /* contiguous */
    tiling tiles;       /* of the output */
    int64_t stride;     /* of the patches, and of the sums */
    sim_tensor pixels;  /* a channel of x, if x serves as its own patches; or else of rank 0 */
    sim_tensor results; /* a channel of the output, if products can write there; likewise */
    char *own;
    size_t own_size, sums_offset, product_offset;
} convolution_job;

static sim_tensor matrix(void *data, int type, int64_t columns, int64_t step, int64_t rows,
                         int64_t stride) {
    return (sim_tensor){data, type, .rank = 2, .ne = {columns, rows, 1, 1, 1, 1, 1, 1},
                        .nb = {step, stride}};
}

/* Positions lie across the lanes, so the patches are the product's weights. `own` may be NULL. */
static sim_node product_of(const convolution_job *job, tile_place p, char *own, sim_tensor t[3]) {
    const sim_tensor *x = &job->c->x, *out = &job->c->out;
    const int size = type_bytes(job->filters.type);
    t[0] = job->pixels.rank
               ? matrix(NULL, x->type, job->depth, x->nb[CHANNEL_AXIS], p.count, job->pixels.nb[0])
               : matrix(own, TYPE_f32, job->depth, 4 * job->stride, p.count, 4);
    t[1] = matrix(NULL, job->filters.type, job->depth, size, p.channels, job->depth * size);
    t[2] = job->results.rank ? matrix(NULL, out->type, p.count, job->results.nb[0], p.channels,
                                      out->nb[CHANNEL_AXIS])
                             : matrix(NULL, TYPE_f32, p.count, 4, p.channels, 4 * job->stride);
    if (own) {
        if (job->pixels.rank) t[0].data = channel_at(x, p.image, 0) + p.first * t[0].nb[1];
        t[1].data = (char *)job->filters.data + p.channel * t[1].nb[1];
        t[2].data = job->results.rank ? channel_at(out, p.image, p.channel) + p.first * t[2].nb[0]
                                      : own + job->sums_offset;
    }
    return (sim_node){.src = {[PRODUCT_W] = &t[0], [PRODUCT_X] = &t[1]}, .dst = {&t[2]}};
}

static bool meets_each_pixel_once(const window *w) {
    for (const window_axis *a = w->axes; a < w->axes + WINDOW_AXES; a++)
        if (a->kernel != 1 || a->stride != 1 || a->padding || a->in != a->out) return false;
    return true;
}

static sim_tensor if_one_row(sim_tensor channel) {
    return channel.rank == 1 ? channel : (sim_tensor){0};
}

static tiling choose_tiles(const convolution *c, int64_t depth, int threads) {
    const int64_t all = c->w.positions, filters = c->out.ne[CHANNEL_AXIS];
    const int64_t fitting = cpu_caches()->l2 / 4 / (4 * max64(depth, 1)) / PANEL_ROWS * PANEL_ROWS;
    const int64_t positions = min64(all, min64(max64(fitting, PANEL_ROWS), MOST_POSITIONS));
    const int64_t tiles = ceil_div(all, positions) * c->out.ne[IMAGE_AXIS];
    const int64_t wanted = threads > 1 ? ceil_div(TASKS_PER_THREAD * threads, tiles) : 1;
    const int64_t parts =
        max64(min64(wanted, filters / LEAST_FILTERS),
              (int64_t)((double)positions * depth * filters / MOST_TASK_WORK) + 1);
    return (tiling){ceil_div(filters, parts), positions, filters, all};
}

static convolution_job plan(const convolution *c, int threads, scratch_layout *layout) {
    convolution_job job = {c, .depth = c->w.taps * c->x.ne[CHANNEL_AXIS], .filters = c->filters};
    job.tiles = choose_tiles(c, job.depth, threads);
    job.stride = tap_row_size(job.tiles.positions);
    if (meets_each_pixel_once(&c->w)) job.pixels = if_one_row(first_channel(&c->x));
    job.results = if_one_row(first_channel(&c->out));
    if (!is_contiguous(&c->filters)) {
        int64_t size = type_bytes(c->filters.type);
        for (int axis = 0; axis < c->filters.rank; size *= c->filters.ne[axis++])
            job.filters.nb[axis] = size;
        job.filters.data = scratch_take(layout, size);
    }

    scratch_layout own = {0};
    scratch_take(&own, job.pixels.rank ? 0 : 4 * job.depth * job.stride);
    job.sums_offset = own.size;
    scratch_take(&own, job.results.rank ? 0 : 4 * job.tiles.channels * job.stride);
    job.product_offset = own.size;
    size_t most = 0; /* over whole tiles, and the last ones each way */
    const int64_t across = ceil_div(job.tiles.all_channels, job.tiles.channels);
    const int64_t last = tile_count(&job.tiles, 1) - 1,
                  corners[] = {0, across - 1, last + 1 - across, last};
    for (int i = 0; i < COUNT_OF(corners); i++) {
        sim_tensor operands[3];
        const sim_node node = product_of(&job, place_of(&job.tiles, corners[i]), NULL, operands);
        most = max64(most, plain_product.scratch_size(&node, 1));
    }
    scratch_take(&own, most);
    job.own = scratch_take(layout, threads * (job.own_size = own.size));
    return job;
}

size_t convolution_scratch(const convolution *c, int threads) {
    scratch_layout layout = {0};
    plan(c, threads, &layout);
    return layout.size;
}

static void multiply_tiles(const void *argument, int64_t begin, int64_t end, int thread) {
    const convolution_job *job = argument;
    const convolution *c = job->c;
    char *own = job->own + thread * job->own_size;
    run_context alone = {.team = team_of(1), .scratch = own + job->product_offset};
    for (int64_t task = begin; task < end; task++) {
        const tile_place p = place_of(&job->tiles, task);
        const window_tile tile =
            tile_at(&c->x, (tile_place){p.image, 0, c->x.ne[CHANNEL_AXIS], p.first, p.count});
        if (!job->pixels.rank) read_patches(&c->w, &tile, (float *)own, job->stride);
        sim_tensor operands[3];
        const sim_node node = product_of(job, p, own, operands);
        plain_product.run(&node, &alone);
        if (!job->results.rank) store_tile(&c->out, p, operands[2].data, job->stride);
    }
}

void convolve(const convolution *c, run_context *context) {
    thread_team *team = &context->team;
    if (!tensor_count(&c->filters, 0)) return fill_tensor(team, &c->out, 0);
    const convolution_job job = plan(c, team->threads, &(scratch_layout){context->scratch, 0});
    if (job.filters.data != c->filters.data) copy_tensor(team, &job.filters, &c->filters);
    const int64_t work = job.tiles.positions * job.depth * (job.tiles.channels + READING_WORK);
    parallel_for(team, tile_count(&job.tiles, c->out.ne[IMAGE_AXIS]), SHARED_WORK / work,
                 multiply_tiles, &job);
}
