/* UPSCALE: resamples the two inner axes, and takes the nearest element along the others. Each axis
 * has a table of weighted taps. Rows of x are resampled as they are needed, and then combined. */
#include "kernels/rows.h"
#include "ops/ops.h"
#include "ops/window/images.h"

/* With RATIO_IN_F32, the nearest element is ggml's, which is one early at some exact boundaries. */
enum { MODE, ALIGN_CORNERS, ANTIALIAS, RATIO_IN_F32 };
enum { NEAREST, BILINEAR, BICUBIC };
enum { TILE_COLUMNS = 1024, KEPT_ROWS = 4, PIECE_WORK = 1 << 16, TABLE_PIECE = 2048 };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[0], *out = node->dst[0];
    const double *params = node->params;
    SUPPORT(params[MODE] == NEAREST || params[MODE] == BILINEAR || params[MODE] == BICUBIC,
            "no kernel has this mode");
    SUPPORT(!params[ANTIALIAS] || (params[MODE] == BILINEAR && !params[ALIGN_CORNERS]),
            "antialias needs the bilinear mode, without align_corners");
    REQUIRE(tensor_count(x, 0) || !tensor_count(out, 0), "x is empty");
    return check_window(node, 0, 4, error);
}

typedef struct {
    int32_t index;
    float weight;
} tap;

typedef struct {
    const double *params;
    int64_t in, out, taps;
    bool aligned;
    tap *table; /* `taps` for each element of the output */
} resampling;

static resampling resampling_of(const sim_node *node, int axis, scratch_layout *layout) {
    const double *params = node->params;
    resampling r = {params, node->src[0]->ne[axis], node->dst[0]->ne[axis], .taps = 1};
    r.aligned = params[ALIGN_CORNERS] && axis < 2;
    if (axis < 2 && params[MODE] != NEAREST && r.in != r.out)
        r.taps = params[MODE] == BICUBIC ? 4
                 : params[ANTIALIAS]     ? max64(ceil_div(2 * r.in, r.out), 2)
                                         : 2;
    r.table = scratch_take(layout, r.out * r.taps * sizeof(tap));
    return r;
}

static int64_t nearest(const resampling *r, int64_t i) {
    const bool ends = r->aligned && r->in > 1 && r->out > 1;
    if (!r->params[RATIO_IN_F32]) return i * (r->in - ends) / (r->out - ends);
    return min64((int64_t)((float)i / ((float)(r->out - ends) / (float)(r->in - ends))), r->in - 1);
}

static double cubic(double d) {
    const double a = -0.75;
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (d - 1) * (d - 2) * (d - 2);
}

/* Past the edges, antialiasing leaves taps out, and the other filters repeat the last element. */
static double weight_at(const resampling *r, int64_t index, double centre, double reach) {
    const double distance = fabs(index - centre);
    if (r->params[MODE] == BICUBIC) return cubic(distance);
    const bool left_out = r->params[ANTIALIAS] && (index < 0 || index >= r->in);
    return left_out ? 0 : fmax(1 - distance / reach, 0);
}

static void make_taps(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const resampling *r = job;
    const double reach = r->params[ANTIALIAS] ? fmax((double)r->in / r->out, 1) : r->taps / 2;
    for (int64_t i = begin; i < end; i++) {
        tap *taps = r->table + i * r->taps;
        if (r->taps == 1) {
            *taps = (tap){(int32_t)nearest(r, i), 1};
            continue;
        }
        const double centre = r->aligned ? (double)i * (r->in - 1) / max64(r->out - 1, 1)
                                         : (i + 0.5) * r->in / r->out - 0.5;
        const int64_t first = (int64_t)floor(centre - reach) + 1;
        double total = 0;
        for (int64_t t = 0; t < r->taps; t++) total += weight_at(r, first + t, centre, reach);
        for (int64_t t = 0; t < r->taps; t++) {
            /* A tap of no weight must not bring in a NaN from further away. */
            const double weight = weight_at(r, first + t, centre, reach) / total;
            const int64_t index = weight ? first + t : (int64_t)floor(centre + 0.5);
            taps[t] = (tap){(int32_t)min64(max64(index, 0), r->in - 1), (float)weight};
        }
    }
}

typedef struct {
    const sim_tensor *x, *out;
    resampling axes[4];
    tiling tiles; /* whose channels are the output's rows, and whose images are its planes */
    thread_team *team;
} upscale_job;

static upscale_job plan(const sim_node *node, scratch_layout *layout) {
    upscale_job job = {.x = node->src[0], .out = node->dst[0]};
    for (int axis = 0; axis < COUNT_OF(job.axes); axis++)
        job.axes[axis] = resampling_of(node, axis, layout);
    return job;
}

static size_t scratch_size(const sim_node *node, int threads) {
    (void)threads;
    scratch_layout layout = {0};
    plan(node, &layout);
    return layout.size;
}

INLINE void resample(int type, int64_t count, const tap *taps, const char *row, int64_t step,
                     float *to, int64_t columns) {
    for (int64_t i = 0; i < columns; i++) {
        float sum = -0.0f;
        for (int64_t t = 0; t < count; t++, taps++) {
            const char *at = row + taps->index * step;
            const float value = type == TYPE_f32 ? *(const float *)at : float_load(type, at)[0];
            sum += count == 1 ? value : value * taps->weight;
        }
        to[i] = sum;
    }
}

static void resample_row(const upscale_job *job, const char *row, tile_place p, float *to) {
    const int64_t count = job->axes->taps, step = job->x->nb[0];
    const tap *taps = job->axes->table + p.first * count;
    const int type = job->x->type;
    if (type == TYPE_f32 && count == 1) return resample(TYPE_f32, 1, taps, row, step, to, p.count);
    if (type == TYPE_f32 && count == 2) return resample(TYPE_f32, 2, taps, row, step, to, p.count);
    if (type == TYPE_f32 && count == 4) return resample(TYPE_f32, 4, taps, row, step, to, p.count);
    WITH_FLOAT_TYPE(type, resample, count, taps, row, step, to, p.count);
}

static void upscale_tiles(const void *argument, int64_t begin, int64_t end, int thread) {
    const upscale_job *job = argument;
    const sim_tensor *x = job->x, *out = job->out;
    const resampling *down = &job->axes[1];
    _Alignas(CACHE_LINE) float kept[KEPT_ROWS][TILE_COLUMNS], staged[TILE_COLUMNS];
    for (int64_t task = begin; task < end; task++) {
        const tile_place p = place_of(&job->tiles, task);
        const char *plane = (char *)x->data +
                            job->axes[2].table[p.image % out->ne[2]].index * x->nb[2] +
                            job->axes[3].table[p.image / out->ne[2]].index * x->nb[3];
        int32_t held[KEPT_ROWS] = {-1, -1, -1, -1};
        for (int64_t row = p.channel; row < p.channel + p.channels; row++) {
            char *to = tensor_at(out, 2, p.image) + row * out->nb[1] + p.first * out->nb[0];
            float *sums = is_dense_f32(out) ? (float *)to : staged;
            for (int64_t t = 0; t < down->taps; t++) {
                const tap next = down->table[row * down->taps + t];
                float *values = kept[next.index % KEPT_ROWS];
                if (t >= KEPT_ROWS && should_stop(job->team, thread)) return;
                if (held[next.index % KEPT_ROWS] != next.index)
                    resample_row(job, plane + next.index * x->nb[1], p, values);
                held[next.index % KEPT_ROWS] = next.index;
                for (int64_t i = 0; !t && i < p.count; i++) sums[i] = next.weight * values[i];
                for (int64_t i = 0; t && i < p.count; i++) sums[i] += next.weight * values[i];
            }
            if (sums == staged) row_from_f32(out->type, sums, to, out->nb[0], p.count);
        }
    }
}

static sim_status run(const sim_node *node, run_context *context) {
    upscale_job job = plan(node, &(scratch_layout){context->scratch, 0});
    job.team = &context->team;
    for (const resampling *r = job.axes; r < job.axes + COUNT_OF(job.axes); r++)
        parallel_for(job.team, r->out, TABLE_PIECE / r->taps, make_taps, r);
    const int64_t *ne = job.out->ne, columns = min64(ne[0], TILE_COLUMNS);
    const int64_t row_work = columns * max64(job.axes[0].taps, job.axes[1].taps);
    const int64_t rows = min64(ne[1], max64(PIECE_WORK / row_work, 4 * KEPT_ROWS));
    job.tiles = (tiling){rows, columns, ne[1], ne[0]};
    parallel_for(job.team, tile_count(&job.tiles, tensor_count(job.out, 2)),
                 PIECE_WORK / 4 / (rows * row_work), upscale_tiles, &job);
    return SIM_OK;
}

const op_spec op_upscale = {.name = "UPSCALE",
                            .sources = {"x"},
                            .params = {[MODE] = "mode",
                                       [ALIGN_CORNERS] = "align_corners",
                                       [ANTIALIAS] = "antialias",
                                       [RATIO_IN_F32] = "ratio_in_f32"},
                            .check = check,
                            .scratch_size = scratch_size,
                            .run = run};
