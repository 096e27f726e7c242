/* ADD, SUB, MUL, DIV, SCALE and the activations. The second source repeats by modulo. */
#include "kernels/map.h"
#include "ops/flat.h"
#include "ops/ops.h"

enum { SCALE, BIAS };
enum { PIECE = 16 * FLAT_CHUNK, SHORT_ROW = 128 };

/* Gives each axis on which `b` repeats a twin of stride 0. False if that takes too many axes. */
static bool spell_out_repeats(const sim_tensor *b, const sim_tensor *whole, sim_tensor *out) {
    *out = outer_axes(b, SIM_MAX_RANK);
    for (int axis = 0; axis < whole->rank; axis++) {
        const int64_t own = b->ne[axis],
                      repeats = own == whole->ne[axis] ? 1 : whole->ne[axis] / own;
        if (out->rank + (own != 1) + (repeats != 1) > SIM_MAX_RANK) return false;
        if (own != 1) out->nb[out->rank] = b->nb[axis], out->ne[out->rank++] = own;
        if (repeats != 1) out->ne[out->rank++] = repeats;
    }
    return true;
}

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *a = node->src[0], *b = node->src[1] ? node->src[1] : a, *y = node->dst[0];
    SUPPORT(type_is_float(a->type) && type_is_float(b->type) && type_is_float(y->type),
            "no kernel takes %s and %s to %s", type_name(a->type), type_name(b->type),
            type_name(y->type));
    REQUIRE(same_shape(a, y, 0), "the output must have the shape of the first source");
    REQUIRE(divides_shape(b, y, 0), "the second source's shape must divide the first's");
    sim_tensor repeated;
    SUPPORT(2 * y->rank <= SIM_MAX_RANK || spell_out_repeats(b, y, &repeated),
            "the second source repeats along too many axes");
    return SIM_OK;
}

typedef struct {
    mapping map;
    bool binary;
    sim_tensor a, b, y;
} map_job;

static void map_range(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const map_job *job = argument;
    const int64_t row = min64(min64(job->a.ne[0], job->b.ne[0]), job->y.ne[0]);
    _Alignas(CACHE_LINE) float staged_a[FLAT_CHUNK], staged_b[FLAT_CHUNK];
    for (int64_t count; begin < end; begin += count) {
        /* Long rows are used where they lie, and short ones are gathered. */
        count = min64(end - begin, FLAT_CHUNK);
        if (row >= SHORT_ROW) count = min64(count, row - begin % row);
        const float *a = read_floats(&job->a, begin, count, staged_a);
        const float *b = job->binary ? read_floats(&job->b, begin, count, staged_b) : a;
        float *y = floats_place(&job->y, begin, count, staged_a);
        map_floats(&job->map, a, b, y, count);
        if (y == staged_a) write_floats(&job->y, begin, count, y);
    }
}

static sim_status run(map_function function, const sim_node *node, run_context *context) {
    map_job job;
    job.map = (mapping){function, (float)node->params[SCALE], (float)node->params[BIAS]};
    job.binary = node->src[1];
    job.b = job.a = flattened(node->src[0]);
    job.y = flattened(node->dst[0]);
    if (job.binary) {
        spell_out_repeats(node->src[1], node->dst[0], &job.b);
        merge_axes(&job.b, 1);
    }
    parallel_for(&context->team, tensor_count(&job.y, 0), PIECE, map_range, &job);
    return SIM_OK;
}

#define MAP_OP(op, NAME, ...)                                                                      \
    static sim_status run_##op(const sim_node *node, run_context *context) {                       \
        return run(MAP_##NAME, node, context);                                                     \
    }                                                                                              \
    const op_spec op_##op = {                                                                      \
        .name = #NAME, .in_place = true, .check = check, .run = run_##op, __VA_ARGS__}

MAP_OP(add, ADD, .sources = {"a", "b"});
MAP_OP(sub, SUB, .sources = {"a", "b"});
MAP_OP(mul, MUL, .sources = {"a", "b"});
MAP_OP(div, DIV, .sources = {"a", "b"});
MAP_OP(scale, SCALE, .sources = {"x"}, .params = {[SCALE] = "scale", [BIAS] = "bias"});
MAP_OP(silu, SILU, .sources = {"x"});
MAP_OP(gelu, GELU, .sources = {"x"});
MAP_OP(swiglu, SWIGLU, .sources = {"gate", "up"});
MAP_OP(geglu, GEGLU, .sources = {"gate", "up"});
