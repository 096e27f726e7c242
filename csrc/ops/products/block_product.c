/* MUL_MAT on block-type weights: rounds the activations to 8 bits, then shares out the panels.
 * Each row of x is a column of the product. */
#include "kernels/block_dot.h"
#include "kernels/convert.h"
#include "kernels/lookahead.h"
#include "ops/products/pack.h"
#include "ops/products/product.h"
#include "ops/products/tuning.h"

enum { STRIP_ROWS = STRIP_PANELS * LANES };

typedef struct {
    const sim_tensor *w, *x, *out;
    block_kernels kernels;
    activation_group *activations;
    int64_t k, groups;     /* along a column */
    int64_t columns;       /* that meet each matrix */
    int64_t band, bands;   /* of those columns */
    int64_t strips, chunk; /* of a matrix; elements expanded at a time */
    char *scratch;
} product;

typedef struct {
    vu32 strip[MAX_CHUNK_BYTES / VEC_BYTES];
    vf32 totals[MAX_BAND * STRIP_PANELS];
} thread_scratch;

static void round_activations(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const product *p = job;
    const sim_tensor *x = p->x;
    const int64_t runs = ceil_div(p->k, ROUNDING_RUN);
    float widened[ROUNDING_RUN];
    for (int64_t i = begin; i < end; i++) {
        const int64_t c = i / runs, first = i % runs * ROUNDING_RUN;
        const int64_t count = min64(ROUNDING_RUN, p->k - first);
        const void *values = tensor_at(x, 1, c) + first * x->nb[0];
        if (x->type != TYPE_f32 || !rows_are_dense(x)) {
            row_to_f32(x->type, values, x->nb[0], widened, count);
            values = widened;
        }
        quantize_activations(p->kernels.activations, values, count,
                             p->activations + c * p->groups + first / 32);
    }
}

/* Points `x` at element `first` of `count` columns from c on, and gives the kernel to use: the
 * narrowest that covers them, its spare columns repeating the last. */
INLINE int take_columns(const product *p, int64_t c, int count, int64_t first, column *x) {
    const int kernel = count == 1 ? 0 : 32 - __builtin_clz(count - 1);
    for (int i = 0; i < 1 << kernel; i++)
        x[i] = p->activations + (c + min64(i, count - 1)) * p->groups + first / 32;
    return kernel;
}

INLINE char *output_at(const product *p, int64_t c, int64_t row) {
    return tensor_at(p->out, 1, c) + row * p->out->nb[0];
}

INLINE void store_totals(const product *p, const vf32 *totals, int panels, int64_t rows, char *to) {
    if (rows == panels * LANES && p->out->type == TYPE_f32 && p->out->nb[0] == sizeof(float)) {
        UNROLL
        for (int i = 0; i < panels; i++) vf32_store(to + i * VEC_BYTES, totals[i]);
    } else {
        row_from_f32(p->out->type, (const float *)totals, to, p->out->nb[0], rows);
    }
}

/* For rows so long that totals in f32 would drift. */
static void multiply_long(const product *p, panel weights, int64_t c, int count, vf32 *totals) {
    const int type = p->w->type;
    const int64_t step = weights.packed ? words_before(type, MAX_F32_DEPTH) * VEC_BYTES
                                        : row_bytes(type, MAX_F32_DEPTH);
    const char *start = weights.data;
    double sums[DIRECT_COLUMNS * LANES] = {0};
    for (int64_t first = 0; first < p->k; first += MAX_F32_DEPTH, weights.readable -= step) {
        column x[DIRECT_COLUMNS];
        vf32 part[DIRECT_COLUMNS] = {0};
        weights.data = start + first / MAX_F32_DEPTH * step;
        p->kernels.direct[take_columns(p, c, count, first, x)](
            &weights, min64(MAX_F32_DEPTH, p->k - first), x, part);
        for (int i = 0; i < count * LANES; i++) sums[i] += part[i / LANES][i % LANES];
    }
    for (int i = 0; i < count * LANES; i++) totals[i / LANES][i % LANES] = (float)sums[i];
}

static void multiply_panel(const product *p, const char *matrix, int64_t row, int64_t c,
                           int64_t end) {
    const panel weights = panel_at(p->w, matrix, row);
    for (; c < end; c += p->kernels.direct_columns) {
        const int count = (int)min64(p->kernels.direct_columns, end - c);
        column x[DIRECT_COLUMNS];
        vf32 totals[DIRECT_COLUMNS];
        const int kernel = take_columns(p, c, count, 0, x);
        UNROLL
        for (int i = 0; i < DIRECT_COLUMNS; i++) totals[i] = (vf32){0};
        if (p->k > MAX_F32_DEPTH)
            multiply_long(p, weights, c, count, totals);
        else
            p->kernels.direct[kernel](&weights, p->k, x, totals);
        for (int i = 0; i < count; i++)
            store_totals(p, &totals[i], 1, weights.rows, output_at(p, c + i, row));
    }
}

static const char *matrix_for(const product *p, int64_t c) {
    return tensor_shared_at(p->w, p->x, 2, c / p->x->ne[1]);
}

static void multiply_panels(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const product *p = job;
    const int64_t panels = ceil_div(p->w->ne[1], LANES);
    while (begin < end) {
        const int64_t c = begin / panels * p->columns;
        const char *matrix = matrix_for(p, c);
        for (int64_t i = begin % panels; i < panels && begin < end; i++, begin++)
            multiply_panel(p, matrix, i * LANES, c, c + p->columns);
    }
}

INLINE void prefetch_range(const char *from, int64_t size) {
    for (int64_t offset = 0; offset < size; offset += CACHE_LINE) __builtin_prefetch(from + offset);
}

/* The weights that follow those before element `first` of a strip. */
static lookahead look_past(const product *p, const char *matrix, int64_t row, int64_t first,
                           int64_t turns) {
    const sim_tensor *w = p->w;
    if (first >= p->k) row += STRIP_ROWS, first = 0;
    const int64_t count = min64(p->chunk, p->k - first);
    const int64_t rows = min64(STRIP_ROWS, w->ne[1] - row);
    if (rows <= 0) return (lookahead){0};
    const char *at = matrix + row * w->nb[1];
    if (w->packed)
        return look_at(at + words_before(w->type, first) * VEC_BYTES,
                       words_before(w->type, count) * VEC_BYTES, LANES * w->nb[1],
                       ceil_div(rows, LANES), turns);
    return look_at(at + row_bytes(w->type, first), row_bytes(w->type, count), w->nb[1], rows,
                   turns);
}

static void multiply_strip(const product *p, const char *matrix, int64_t row, int64_t begin,
                           int64_t end, thread_scratch *scratch) {
    const int64_t rows = min64(STRIP_ROWS, p->w->ne[1] - row);
    for (int64_t first = 0, count; first < p->k; first += count) {
        count = p->k - first <= p->chunk + CHUNK_SLACK ? p->k - first : p->chunk;
        for (int i = 0; i < STRIP_PANELS; i++) {
            /* A place past the last row repeats the first panel. */
            const panel weights = panel_at(p->w, matrix, i * LANES < rows ? row + i * LANES : row);
            p->kernels.expand(&weights, first, count, scratch->strip + i);
        }
        lookahead next =
            look_past(p, matrix, row, first + count, ceil_div(end - begin, TILE_COLUMNS));
        const bool last = first + count == p->k;
        vf32 *totals = scratch->totals;
        for (int64_t c = begin; c < end; c += TILE_COLUMNS, totals += TILE_COLUMNS * STRIP_PANELS) {
            const int columns = (int)min64(TILE_COLUMNS, end - c);
            column x[TILE_COLUMNS];
            const int kernel = take_columns(p, c, columns, first, x);
            for (int64_t i = take_turn(&next, INT64_MAX); i > 0; i--) fetch_ahead(&next);
            for (int i = 0; last && i < columns; i++)
                prefetch_range(output_at(p, c + i, row), STRIP_ROWS * sizeof(float));
            if (!first) {
                UNROLL
                for (int i = 0; i < TILE_COLUMNS * STRIP_PANELS; i++) totals[i] = (vf32){0};
            }
            p->kernels.tile[kernel](scratch->strip, count, x, totals);
            for (int i = 0; last && i < columns; i++)
                store_totals(p, totals + i * STRIP_PANELS, STRIP_PANELS, rows,
                             output_at(p, c + i, row));
        }
    }
}

static void multiply_strips(const void *job, int64_t begin, int64_t end, int thread) {
    const product *p = job;
    const int64_t m = p->w->ne[1];
    for (int64_t i = begin; i < end; i++) {
        const int64_t band = i / p->strips, base = band / p->bands * p->columns;
        const int64_t c = base + band % p->bands * p->band;
        const int64_t stop = min64(c + p->band, base + p->columns);
        int64_t row = i % p->strips * STRIP_ROWS;
        const char *matrix = matrix_for(p, c);
        if (m - row > STRIP_ROWS - LANES || p->kernels.direct_columns == 1)
            multiply_strip(p, matrix, row, c, stop, (thread_scratch *)p->scratch + thread);
        else
            for (; row < m; row += LANES) multiply_panel(p, matrix, row, c, stop);
    }
}

static void run_tiled(product *p, int64_t matrices, thread_team *team) {
    p->strips = ceil_div(p->w->ne[1], STRIP_ROWS);
    const int64_t wanted = ceil_div(TILED_PIECES_PER_THREAD * team->threads, p->strips * matrices);
    p->bands = max64(ceil_div(p->columns, MAX_BAND), min64(wanted, p->columns / MIN_BAND));
    p->band = round_up(ceil_div(p->columns, p->bands), TILE_COLUMNS);
    p->bands = ceil_div(p->columns, p->band);
    /* An expanded chunk stays in L1, even the last, which may be half a segment longer. */
    const int64_t room = min64(MAX_CHUNK_BYTES, cpu_caches()->l1 * 3 / 4);
    const int64_t fitting = room / (p->kernels.strip_vectors * VEC_BYTES) * 32;
    p->chunk = max64(1, (fitting - CHUNK_SLACK) / SEGMENT) * SEGMENT;
    parallel_for(team, matrices * p->bands * p->strips, TILED_PIECE / (STRIP_ROWS * p->band * p->k),
                 multiply_strips, p);
}

static bool is_tiled(const sim_tensor *w, int64_t columns) {
    return columns > kernels_for(w->type).direct_columns && w->ne[0] && w->ne[0] <= MAX_F32_DEPTH;
}

static sim_status run(const sim_node *node, run_context *context) {
    const sim_tensor *w = node->src[PRODUCT_W], *x = node->src[PRODUCT_X];
    product p = {.w = w,
                 .x = x,
                 .out = node->dst[0],
                 .kernels = kernels_for(w->type),
                 .activations = (activation_group *)context->kept.data,
                 .k = w->ne[0],
                 .groups = w->ne[0] / 32,
                 .columns = rows_per_matrix(w, x),
                 .scratch = context->scratch};
    const activation_format format = p.kernels.activations;
    const int64_t all_columns = tensor_count(x, 1), matrices = all_columns / p.columns;
    const int64_t key = (int64_t)format.span << 32 | format.adjacent_codes << 16 |
                        format.sub_block << 8 | format.centre;
    if (p.k && !keep_source(&context->kept, x, key))
        parallel_for(&context->team, all_columns * ceil_div(p.k, ROUNDING_RUN),
                     ROUNDING_PIECE / min64(p.k, ROUNDING_RUN), round_activations, &p);
    if (is_tiled(w, p.columns)) {
        run_tiled(&p, matrices, &context->team);
    } else {
        parallel_for(&context->team, matrices * ceil_div(w->ne[1], LANES),
                     DIRECT_PIECE / (LANES * p.k + 1), multiply_panels, &p);
    }
    return SIM_OK;
}

static sim_status check(const sim_node *node, sim_error *error) {
    SUPPORT(type_is_float(node->src[PRODUCT_X]->type),
            "no kernel for %s weights with %s activations", type_name(node->src[PRODUCT_W]->type),
            type_name(node->src[PRODUCT_X]->type));
    SUPPORT(type_is_float(node->dst[0]->type), "no kernel for block-type weights with a %s output",
            type_name(node->dst[0]->type));
    SUPPORT(!node->params[TILE_M] && !node->params[SPLIT_K],
            "cube tiles need weights of a plain type");
    return SIM_OK;
}

static size_t scratch_size(const sim_node *node, int threads) {
    const sim_tensor *w = node->src[PRODUCT_W];
    const bool tiled = is_tiled(w, rows_per_matrix(w, node->src[PRODUCT_X]));
    return tiled ? threads * sizeof(thread_scratch) : 0;
}

static size_t kept_size(const sim_node *node) {
    return tensor_count(node->src[PRODUCT_X], 0) / 32 * sizeof(activation_group);
}

const product_method block_product = {check, scratch_size, kept_size, run};
