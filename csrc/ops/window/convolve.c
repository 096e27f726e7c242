#include "ops/window/convolve.h"

#include "ops/movement/arrange.h"
#include "ops/products/plain_product.h"
#include "ops/products/product.h"

/* Positions lie across the lanes, so the patches are the product's weights, and the filters its
 * x. */
typedef struct {
    sim_tensor filters, results; /* the convolution's own, or contiguous stand-ins in scratch */
    sim_tensor w, x, out;
    sim_node node;
    weight_maker patches;
    const weight_maker *maker; /* NULL where w lies in memory */
    bool by_image;             /* w is scratch for the patches of one image */
} convolution_product;

static void make_patches(const void *source, weight_range range, float *to, int64_t stride) {
    const convolution *c = source;
    tile_place place = {.image = range.matrix, .first = range.row, .count = range.rows};
    if (!c->channels_first)
        return read_patches(&c->w, tile_at(&c->x, place), range.k, range.depth, to, stride);
    const int64_t channels = c->x.ne[CHANNEL_AXIS], end = range.k + range.depth;
    for (int64_t k = range.k; k < end; k += place.channels, to += place.channels * stride) {
        place.channel = k % channels;
        place.channels = min64(channels - place.channel, end - k);
        const window_tile tile = tile_at(&c->x, place);
        read_tap(&c->w, &tile, k / channels, 0, to, stride);
    }
}

static bool meets_each_pixel_once(const window *w) {
    for (const window_axis *a = w->axes; a < w->axes + WINDOW_AXES; a++)
        if (a->kernel != 1 || a->stride != 1 || a->padding || a->in != a->out) return false;
    return true;
}

typedef struct {
    int64_t count, stride;
} axis;

static sim_tensor matrices(const sim_tensor *like, axis along, axis across, axis images) {
    return (sim_tensor){like->data, like->type, .rank = 3,
                        .ne = {along.count, across.count, images.count, 1, 1, 1, 1, 1},
                        .nb = {along.stride, across.stride, images.stride}};
}

static void describe(const convolution *c, scratch_layout *layout, convolution_product *p) {
    const int64_t depth = c->w.taps * c->x.ne[CHANNEL_AXIS], positions = c->w.positions;
    const int64_t filters = c->out.ne[CHANNEL_AXIS];
    *p = (convolution_product){
        .filters = c->filters,
        .results = c->out,
        .patches = {make_patches, c},
        .node = {.src = {[PRODUCT_W] = &p->w, [PRODUCT_X] = &p->x}, .dst = {&p->out}}};
    if (!is_contiguous(&p->filters)) move_to_scratch(&p->filters, layout);
    if (first_channel(&p->results).rank > 1) move_to_scratch(&p->results, layout);
    const sim_tensor pixels = first_channel(&c->x);
    const bool direct = meets_each_pixel_once(&c->w) && pixels.rank <= 1;
    /* So few positions would leave lanes idle, and only weights in memory can change sides. */
    p->by_image = !direct && positions < LANES && filters > 2 * LANES;

    const int64_t images = p->by_image ? 1 : c->out.ne[IMAGE_AXIS];
    const int size = type_bytes(p->filters.type);
    p->x = matrices(&p->filters, (axis){depth, size}, (axis){filters, depth * size},
                    (axis){images, 0});
    p->out = matrices(&p->results, (axis){positions, first_channel(&p->results).nb[0]},
                      (axis){filters, p->results.nb[CHANNEL_AXIS]},
                      (axis){images, p->results.nb[IMAGE_AXIS]});
    if (direct) {
        p->w = matrices(&c->x, (axis){depth, c->x.nb[CHANNEL_AXIS]},
                        (axis){positions, pixels.nb[0]}, (axis){images, c->x.nb[IMAGE_AXIS]});
        return;
    }
    p->w = matrices(&c->x, (axis){depth, 0}, (axis){positions, 0}, (axis){images, 0});
    p->w.type = TYPE_f32;
    p->maker = p->by_image ? NULL : &p->patches;
    if (!p->by_image) return;
    p->w.nb[0] = 4 * tap_row_size(positions), p->w.nb[1] = 4;
    p->w.data = scratch_take(layout, depth * p->w.nb[0]);
}

size_t convolution_scratch(const convolution *c, int threads) {
    scratch_layout layout = {0};
    convolution_product p;
    describe(c, &layout, &p);
    return layout.size + plain_product_scratch(&p.node, p.maker, threads);
}

void convolve(const convolution *c, run_context *context) {
    thread_team *team = &context->team;
    if (!tensor_count(&c->filters, 0)) return fill_tensor(team, &c->out, 0);
    scratch_layout layout = {context->scratch, 0};
    convolution_product p;
    describe(c, &layout, &p);
    if (p.filters.data != c->filters.data) copy_tensor(team, &p.filters, &c->filters);
    context->scratch += layout.size;
    for (int64_t image = 0; image < c->out.ne[IMAGE_AXIS] && !team->stopped; image += p.out.ne[2]) {
        if (p.by_image)
            make_patches(c, (weight_range){image, 0, p.w.ne[1], 0, p.w.ne[0]}, p.w.data,
                         p.w.nb[0] / 4);
        p.out.data = channel_at(&p.results, image, 0);
        multiply_plain(&p.node, p.maker, context);
    }
    context->scratch = layout.base;
    if (p.results.data != c->out.data) copy_tensor(team, &c->out, &p.results);
}
