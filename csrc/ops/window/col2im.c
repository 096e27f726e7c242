/* COL2IM_1D: adds each row of x [taps * channels, positions] to its window of [length, channels].
 * The `stride` elements from q * stride - padding are a sum of runs of the rows up to q. */
#include "kernels/rows.h"
#include "ops/ops.h"
#include "ops/window/images.h"

enum { TILE_POSITIONS = 1024, TILE_CHANNELS = 4 };
enum { BANKED_TERMS = 64 }; /* a longer sum is added in parts, which keeps its error small */

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[0], *out = node->dst[0];
    const sim_status status = check_window(node, 1, 2, error);
    if (status) return status;
    SUPPORT(rows_are_dense(x), "the rows of x are not contiguous");
    REQUIRE(out->ne[1] == node->params[CHANNELS] && out->ne[1] && x->ne[0] % out->ne[1] == 0,
            "a row of x must have as many taps for each channel");
    return SIM_OK;
}

/* `to` begins at element `first` of the padded channel, and has room for a vector past `count`. */
INLINE void add_runs(int type, const sim_tensor *x, const char *taps, int64_t kernel,
                     int64_t stride, int64_t first, int64_t count, float *to) {
    const int size = type_bytes(type);
    for (int64_t q = first / stride, r = first % stride, width; count;
         count -= width, to += width) {
        width = min64(min64(stride - r, count), LANES);
        vf32 sum = {0}, banked = {0};
        for (int64_t row = min64(q, x->ne[1] - 1), k = (q - row) * stride + r;
             row >= 0 && k < kernel; row--, k += stride) {
            sum +=
                floats_load_part(type, taps + row * x->nb[1] + k * size, min64(width, kernel - k));
            if (!(row % BANKED_TERMS)) banked += sum, sum = (vf32){0};
        }
        vf32_store(to, banked + sum);
        if ((r += width) == stride) r = 0, q++;
    }
}

static tiling tiles_of(const sim_tensor *out) {
    return (tiling){TILE_CHANNELS, TILE_POSITIONS, out->ne[1], out->ne[0]};
}

static void add_tiles(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_node *node = job;
    const sim_tensor *x = node->src[0], out = as_images(node->dst[0], 1, 0);
    const tiling tiles = tiles_of(node->dst[0]);
    const int64_t kernel = x->ne[0] / tiles.all_channels;
    _Alignas(CACHE_LINE) float sums[TILE_CHANNELS][TILE_POSITIONS + LANES];
    for (int64_t task = begin; task < end; task++) {
        const tile_place p = place_of(&tiles, task);
        for (int64_t c = 0; c < p.channels; c++)
            WITH_FLOAT_TYPE(x->type, add_runs, x,
                            (char *)x->data + (p.channel + c) * kernel * x->nb[0], kernel,
                            (int64_t)node->params[STRIDE], p.first + (int64_t)node->params[PADDING],
                            p.count, sums[c]);
        store_tile(&out, p, *sums, COUNT_OF(*sums));
    }
}

static sim_status run(const sim_node *node, run_context *context) {
    const tiling tiles = tiles_of(node->dst[0]);
    parallel_for(&context->team, tile_count(&tiles, 1), TILE_POSITIONS / tiles.all_positions,
                 add_tiles, node);
    return SIM_OK;
}

const op_spec op_col2im_1d = {.name = "COL2IM_1D",
                              .sources = {"x"},
                              .params = {STRIDE_AND_PADDING, [CHANNELS] = "channels"},
                              .check = check,
                              .run = run};
