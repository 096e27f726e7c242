/* CPY: the elements of x, in order, as the output's type and in its shape. */
#include "kernels/activations.h"
#include "kernels/move.h"
#include "kernels/stage.h"
#include "ops/flat.h"
#include "ops/movement/arrange.h"
#include "ops/ops.h"

enum { X, Y };
/* Ties in q8_0 go as in ggml's CPU backend, rather than as in GGUF's reference quantizer. */
enum { ROUND_ACTIVATIONS };
enum { PIECE = 16 * FLAT_CHUNK, TILE = 64 };

static bool is_wide(int type) { return type == TYPE_i32 || type == TYPE_f64; }

static sim_status check(const sim_node *node, sim_error *error) {
    const int from = node->src[0]->type, to = node->dst[0]->type;
    /* Conversions go by way of f32, so one side must fit in that exactly. */
    const bool exact = type_fits_f32(from);
    SUPPORT(from == to || (exact && (type_is_storable(to) || to == TYPE_f8_e4m3 || is_wide(to))) ||
                (is_wide(from) && to == TYPE_f32),
            "no kernel converts %s to %s", type_name(from), type_name(to));
    REQUIRE(tensor_count(node->src[0], 0) == tensor_count(node->dst[0], 0),
            "the output must have as many elements as x");
    return SIM_OK;
}

static void convert_range(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_tensor *t = job;
    _Alignas(CACHE_LINE) float staged[FLAT_CHUNK];
    for (; begin < end; begin += FLAT_CHUNK) {
        const int64_t count = min64(end - begin, FLAT_CHUNK);
        float *place = floats_place(&t[Y], begin, count, staged);
        write_floats(&t[Y], begin, count, read_floats(&t[X], begin, count, place));
    }
}

static void round_range(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_tensor *x = (const sim_tensor *)job + X, *y = (const sim_tensor *)job + Y;
    _Alignas(CACHE_LINE) float staged[FLAT_CHUNK];
    for (int64_t count; begin < end; begin += count) {
        const int64_t column = begin % y->ne[0];
        count = min64(min64(end - begin, FLAT_CHUNK), y->ne[0] - column);
        char *to = tensor_at(y, 1, begin / y->ne[0]) + row_bytes(y->type, column);
        activations_to_q8_0(read_floats(x, begin, count, staged), count, (uint8_t *)to);
    }
}

/* Here a block counts as one element. */
static void move_range(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_tensor *x = (const sim_tensor *)job + X, *y = (const sim_tensor *)job + Y;
    for (int64_t count; begin < end; begin += count) {
        count = min64(end - begin, min64(x->ne[0] - begin % x->ne[0], y->ne[0] - begin % y->ne[0]));
        move_elements(type_bytes(x->type), tensor_at(y, 0, begin), y->nb[0], tensor_at(x, 0, begin),
                      x->nb[0], count);
    }
}

static void transpose_tiles(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_tensor *x = (const sim_tensor *)job + X, *y = (const sim_tensor *)job + Y;
    const int64_t across = ceil_div(x->ne[0], TILE), down = ceil_div(x->ne[1], TILE);
    _Alignas(CACHE_LINE) float tile[TILE][TILE];
    for (int64_t i = begin; i < end; i++) {
        const int64_t column = i % across * TILE, row = i / across % down * TILE;
        const int64_t matrix = i / across / down;
        const matrix_block from = {tensor_at(x, 2, matrix) + row * x->nb[1] + column * x->nb[0],
                                   x->type,
                                   min64(TILE, x->ne[1] - row),
                                   min64(TILE, x->ne[0] - column),
                                   x->nb[1],
                                   x->nb[0]};
        stage_rows(WORDS_F32, &from, (char *)tile, sizeof *tile);
        char *to = tensor_at(y, 2, matrix) + row * y->nb[1] + column * y->nb[0];
        for (int64_t r = 0; r < from.rows; r++)
            row_from_f32(y->type, tile[r], to + r * y->nb[1], y->nb[0], from.depth);
    }
}

/* Gives a contiguous tensor of a plain type the shape of `like`. */
static void reshape(sim_tensor *t, const sim_tensor *like) {
    t->rank = like->rank;
    for (int64_t axis = 0, stride = type_bytes(t->type); axis < SIM_MAX_RANK; axis++) {
        t->nb[axis] = axis < t->rank ? stride : 0;
        stride *= t->ne[axis] = like->ne[axis];
    }
}

/* Brings the output's dense axis first. Gives whether x's is another, which then comes second. */
static bool arrange_floats(sim_tensor t[2]) {
    for (int i = X; i <= Y; i++)
        if (is_contiguous(&t[i])) reshape(&t[i], &t[!i]);
    if (!same_shape(&t[X], &t[Y], 0) || dense_axis(&t[Y]) < 0) return false;
    merge_axes(t, 2);
    for (int i = X, axis = dense_axis(&t[Y]); i <= Y; i++) swap_axes(&t[i], 0, axis);
    const int axis = dense_axis(&t[X]);
    for (int i = X; i <= Y && axis > 0; i++) swap_axes(&t[i], 1, axis);
    return axis > 0;
}

static sim_status run(const sim_node *node, run_context *context) {
    sim_tensor t[] = {*node->src[0], *node->dst[0]};
    const int64_t count = tensor_count(t, 0);
    const bool moves = t[X].type == t[Y].type;
    /* Moving an f32 keeps its bits, so any type of that size may be transposed as one. */
    if (moves && type_bytes(t->type) == 4) t[X].type = t[Y].type = TYPE_f32;
    if (type_is_float(t[X].type) && type_is_float(t[Y].type) && arrange_floats(t)) {
        const int64_t tiles =
            ceil_div(t->ne[0], TILE) * ceil_div(t->ne[1], TILE) * tensor_count(t, 2);
        parallel_for(&context->team, tiles, PIECE * tiles / count, transpose_tiles, t);
        return SIM_OK;
    }
    if (moves && same_shape(&t[X], &t[Y], 0)) {
        merge_axes(t, 2);
        arrange(&context->team, &(arrangement){&t[Y], .streams = outgrows_caches(node), .count = 1,
                                               .parts = {{.from = &t[X]}}});
        return SIM_OK;
    }
    const int block = moves ? type_elements(t->type) : 1;
    for (int i = X; i <= Y; i++) {
        merge_axes(&t[i], 1);
        t[i].ne[0] /= block;
    }
    const bool rounds = node->params[ROUND_ACTIVATIONS] && t[Y].type == TYPE_q8_0;
    parallel_for(&context->team, count / block, PIECE,
                 moves    ? move_range
                 : rounds ? round_range
                          : convert_range,
                 t);
    return SIM_OK;
}

const op_spec op_cont = {.name = "CONT", .sources = {"x"}, .check = check, .run = run};
const op_spec op_dup = {.name = "DUP", .sources = {"x"}, .check = check, .run = run};
const op_spec op_cpy = {.name = "CPY",
                        .sources = {"x"},
                        .params = {[ROUND_ACTIVATIONS] = "round_activations"},
                        .check = check,
                        .run = run};
