/* Element q * stride + r - padding of a transposed convolution takes only the taps j * stride + r,
 * from elements q - j. So for each phase r it is a convolution. Neighbouring phases that differ
 * only in their taps are done as one, with a filter for each, and the results are interleaved. */
#include "ops/movement/arrange.h"
#include "ops/window/convolve.h"

enum { PHASED_AXES = 2 };

/* Phases [first, first + count) of one axis. */
typedef struct {
    int64_t first, count;
} phase_run;

/* The phases from `first` on that have as many taps, and the same range of q. */
static phase_run run_from(const window_axis *a, int64_t first) {
    const int64_t changes[] = {a->kernel, a->padding, a->padding + a->out};
    int64_t end = min64(a->stride, a->kernel);
    for (int i = 0; i < COUNT_OF(changes); i++)
        if (changes[i] % a->stride > first) end = min64(end, changes[i] % a->stride);
    return (phase_run){first, end - first};
}

typedef struct {
    convolution c; /* on contiguous stand-ins for the two below */
    /* Views of the whole's operands, with the phases as axes just inside the filters'. */
    sim_tensor filters, out;
} phase_group;

/* There are no addresses yet while scratch is sized. */
static void advance(sim_tensor *t, int64_t bytes) {
    t->data = (void *)((uintptr_t)t->data + bytes);
}

/* Makes room for the phases at `axis`. */
static sim_tensor with_phases(sim_tensor t, int axis) {
    for (int i = t.rank - 1; i >= axis; i--)
        t.ne[i + PHASED_AXES] = t.ne[i], t.nb[i + PHASED_AXES] = t.nb[i];
    t.rank += PHASED_AXES;
    return t;
}

/* Gives whether the phases have an output. */
static bool describe(const convolution *whole, const phase_run runs[PHASED_AXES],
                     scratch_layout *layout, phase_group *g) {
    *g = (phase_group){*whole, with_phases(whole->filters, IMAGE_AXIS),
                       with_phases(whole->out, CHANNEL_AXIS)};
    convolution *c = &g->c;
    c->w.taps = c->w.positions = 1;
    for (int i = 0; i < PHASED_AXES; i++) {
        window_axis *a = &c->w.axes[i];
        const int64_t stride = a->stride, r = runs[i].first;
        const int64_t q = ceil_div(max64(a->padding - r, 0), stride),
                      first = q * stride + r - a->padding;
        if (first >= a->out) return false;
        a->kernel = ceil_div(a->kernel - r, stride), a->out = ceil_div(a->out - first, stride);
        a->stride = 1, a->dilation = -1, a->padding = -q;
        c->w.taps *= c->filters.ne[i] = g->filters.ne[i] = a->kernel;
        c->w.positions *= c->out.ne[i] = g->out.ne[i] = a->out;
        c->filters.ne[IMAGE_AXIS] *= g->filters.ne[IMAGE_AXIS + i] = runs[i].count;
        c->out.ne[CHANNEL_AXIS] *= g->out.ne[CHANNEL_AXIS + i] = runs[i].count;
        advance(&g->filters, r * g->filters.nb[i]);
        advance(&g->out, first * g->out.nb[i]);
        g->filters.nb[IMAGE_AXIS + i] = g->filters.nb[i];
        g->out.nb[CHANNEL_AXIS + i] = g->out.nb[i];
        g->filters.nb[i] *= a->kernel > 1 ? stride : 1, g->out.nb[i] *= a->out > 1 ? stride : 1;
    }
    /* Gathering the filters is then a transposition, which is done in vectors. */
    c->channels_first = true;
    for (int axis = CHANNEL_AXIS; axis > 0; axis--) swap_axes(&g->filters, axis, axis - 1);
    move_to_scratch(&c->filters, layout);
    if (whole->w.axes[0].stride * whole->w.axes[1].stride > 1) move_to_scratch(&c->out, layout);
    return true;
}

/* A contiguous tensor at `data`, in the shape of `like`. */
static sim_tensor laid_at(void *data, sim_tensor like) {
    move_to_scratch(&like, &(scratch_layout){data, 0});
    return like;
}

static void convolve_phases(const phase_group *g, run_context *context) {
    sim_tensor filters = laid_at(g->c.filters.data, g->filters);
    copy_tensor(&context->team, &filters, &g->filters);
    convolve(&g->c, context);
    if (g->c.out.data == g->out.data) return;
    sim_tensor results = laid_at(g->c.out.data, g->out), out = g->out;
    /* Into the output's own order: an axis's phases come before its positions. */
    static const int swaps[][2] = {{1, 3}, {0, 1}, {2, 4}};
    for (int i = 0; i < COUNT_OF(swaps); i++) {
        swap_axes(&results, swaps[i][0], swaps[i][1]);
        swap_axes(&out, swaps[i][0], swaps[i][1]);
    }
    copy_tensor(&context->team, &out, &results);
}

/* Goes through the groups of phases, and gives the scratch that they need. Without a context, that
 * is all that it does. */
static size_t visit_groups(const convolution *whole, int threads, run_context *context) {
    const window_axis *x = &whole->w.axes[0], *y = &whole->w.axes[1];
    char *const scratch = context ? context->scratch : NULL;
    size_t most = 0;
    for (phase_run down = run_from(y, 0); down.count; down = run_from(y, down.first + down.count)) {
        for (phase_run along = run_from(x, 0); along.count;
             along = run_from(x, along.first + along.count)) {
            scratch_layout layout = {scratch, 0};
            phase_group g;
            if (!describe(whole, (phase_run[]){along, down}, &layout, &g)) continue;
            most = max64(most, layout.size + convolution_scratch(&g.c, threads));
            if (!context || context->team.stopped) continue;
            context->scratch = scratch + layout.size;
            convolve_phases(&g, context);
            context->scratch = scratch;
        }
    }
    return most;
}

size_t transposed_convolution_scratch(const convolution *c, int threads) {
    return visit_groups(c, threads, NULL);
}

void convolve_transposed(const convolution *c, run_context *context) {
    bool gaps = false;
    for (int i = 0; i < PHASED_AXES; i++) gaps |= c->w.axes[i].stride > c->w.axes[i].kernel;
    if (gaps) fill_tensor(&context->team, &c->out, 0);
    visit_groups(c, context->team.threads, context);
}
