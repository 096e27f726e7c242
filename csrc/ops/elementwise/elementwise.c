/* The ops that kernels/map.h lists. The second source repeats by modulo. */
#include "kernels/convert.h"
#include "kernels/map.h"
#include "ops/flat.h"
#include "ops/ops.h"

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

static bool is_real(const sim_tensor *t) {
    return type_is_float(t->type) || t->type == TYPE_f8_e4m3;
}

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *a = node->src[0], *b = node->src[1] ? node->src[1] : a, *y = node->dst[0];
    SUPPORT(is_real(a) && is_real(b) && is_real(y), "no kernel takes %s and %s to %s",
            type_name(a->type), type_name(b->type), type_name(y->type));
    REQUIRE(same_shape(a, y, 0), "the output must have the shape of the first source");
    REQUIRE(divides_shape(b, y, 0), "the second source's shape must divide the first's");
    sim_tensor repeated;
    SUPPORT(2 * y->rank <= SIM_MAX_RANK || spell_out_repeats(b, y, &repeated),
            "the second source repeats along too many axes");
    return SIM_OK;
}

typedef struct {
    map_kernel *kernel;
    map_form form;
    bool binary;
    int64_t row; /* the elements that are evenly spaced in every operand */
    sim_tensor a, b, y;
} map_job;

static const float *read_second(const map_job *job, int64_t first, int64_t count, float *staged) {
    if (!job->form.same_b) return read_floats(&job->b, first, count, staged);
    vf32_store(staged, vf32_splat(float_load(job->b.type, tensor_at(&job->b, 0, first))[0]));
    return staged;
}

static void map_range(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const map_job *job = argument;
    _Alignas(CACHE_LINE) float staged_a[FLAT_CHUNK], staged_b[FLAT_CHUNK];
    const bool unstaged = is_dense_f32(&job->a) && is_dense_f32(&job->y) &&
                          (!job->binary || job->form.same_b || is_dense_f32(&job->b));
    for (int64_t count; begin < end; begin += count) {
        /* Long rows are used where they lie, and short ones are gathered. */
        const bool long_rows = job->row >= SHORT_ROW;
        count = long_rows ? min64(end - begin, job->row - begin % job->row) : end - begin;
        if (!long_rows || !unstaged) count = min64(count, FLAT_CHUNK);
        if (job->form.streams) { /* a short stretch brings the output to a line's start */
            const int64_t short_by = -((uintptr_t)job->y.data / 4 + begin) % (CACHE_LINE / 4);
            if (short_by) count = min64(count, short_by);
        }
        const float *a = read_floats(&job->a, begin, count, staged_a);
        const float *b = job->binary ? read_second(job, begin, count, staged_b) : NULL;
        float *y = floats_place(&job->y, begin, count, staged_a);
        job->kernel(&job->form, a, b, y, count);
        if (y == staged_a) write_floats(&job->y, begin, count, y);
    }
    if (job->form.streams) vec_stream_fence();
}

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

static sim_status run(const sim_node *node, run_context *context) {
#define X(name, ...) [OP_##name] = map_##name,
    static map_kernel *const kernels[] = {ALL_MAPS(X)};
#undef X
    map_job job;
    job.kernel = kernels[node->op];
    for (int i = 0; i < MAP_PARAMS; i++) job.form.params[i] = (float)node->params[i];
    job.binary = node->src[1];
    job.form.streams = streams_floats(node);
    job.a = flattened(node->src[0]);
    job.y = flattened(node->dst[0]);
    job.row = min64(job.a.ne[0], job.y.ne[0]);
    if (job.binary) {
        spell_out_repeats(node->src[1], node->dst[0], &job.b);
        merge_axes(&job.b, 1);
        job.row = common_divisor(job.row, job.b.ne[0]);
    }
    job.form.same_b = job.binary && job.row >= SHORT_ROW && !job.b.nb[0];
    parallel_for(&context->team, tensor_count(&job.y, 0), PIECE, map_range, &job);
    return SIM_OK;
}

#define SPEC(op, NAME, first, second, ...)                                                         \
    const op_spec op_##op = {.name = #NAME,                                                        \
                             .sources = {first, second},                                           \
                             .params = {__VA_ARGS__},                                              \
                             .in_place = true,                                                     \
                             .check = check,                                                       \
                             .run = run};
#define UNARY(op, NAME, formula, ...) SPEC(op, NAME, "x", NULL, __VA_ARGS__)
#define BINARY(op, NAME, formula, ...) SPEC(op, NAME, "a", "b", __VA_ARGS__)
#define GATED(op, NAME, formula, ...) SPEC(op, NAME, "gate", "up", __VA_ARGS__)

UNARY_MAPS(UNARY)
BINARY_MAPS(BINARY)
GATED_MAPS(GATED)
