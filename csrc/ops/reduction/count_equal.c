/* COUNT_EQUAL: at how many positions two tensors of indices agree. */
#include "ops/ops.h"

enum { PIECE = 1 << 15 };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *a = node->src[0], *b = node->src[1], *y = node->dst[0];
    SUPPORT(type_is_index(a->type) && b->type == a->type, "no kernel compares %s with %s",
            type_name(a->type), type_name(b->type));
    REQUIRE(same_shape(a, b, 0), "a and b must have the same shape");
    REQUIRE(y->type == TYPE_i64 && tensor_count(y, 0) == 1, "the output must be one i64");
    return SIM_OK;
}

/* Constant steps let the compiler use vectors. */
INLINE int64_t matches(int size, const char *a, int64_t a_step, const char *b, int64_t b_step,
                       int64_t count) {
    int64_t found = 0;
    for (int64_t i = 0; i < count; i++, a += a_step, b += b_step)
        found += size == 4 ? *(const int32_t *)a == *(const int32_t *)b
                           : *(const int64_t *)a == *(const int64_t *)b;
    return found;
}

typedef struct {
    sim_tensor pair[2];
    _Atomic int64_t *total;
} count_job;

static void count_range(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const count_job *job = argument;
    const sim_tensor *a = job->pair, *b = a + 1;
    const int size = (int)type_bytes(a->type);
    int64_t found = 0;
    for (int64_t count; begin < end; begin += count) {
        count = min64(end - begin, a->ne[0] - begin % a->ne[0]);
        const char *first = tensor_at(a, 0, begin), *second = tensor_at(b, 0, begin);
        if (!rows_are_dense(a) || !rows_are_dense(b))
            found += matches(size, first, a->nb[0], second, b->nb[0], count);
        else if (size == 4)
            found += matches(4, first, 4, second, 4, count);
        else
            found += matches(8, first, 8, second, 8, count);
    }
    *job->total += found;
}

static sim_status run(const sim_node *node, run_context *context) {
    _Atomic int64_t total = 0;
    count_job job = {{*node->src[0], *node->src[1]}, &total};
    merge_axes(job.pair, 2);
    parallel_for(&context->team, tensor_count(job.pair, 0), PIECE, count_range, &job);
    *(int64_t *)node->dst[0]->data = total;
    return SIM_OK;
}

const op_spec op_count_equal = {
    .name = "COUNT_EQUAL", .sources = {"a", "b"}, .check = check, .run = run};
