/* OUT_PROD: out = the transpose of b times a. That is MUL_MAT on the transposes of both. Blocks lie
 * across the sums, so they are dequantized first, a slab of a's columns at a time. */
#include "kernels/convert.h"
#include "ops/ops.h"
#include "ops/products/plain_product.h"
#include "ops/products/product.h"
#include "ops/products/tuning.h"

enum { A, B };

/* The product for `count` of a's columns. */
typedef struct {
    sim_node node;
    sim_tensor w, x, out;
    size_t slab_size;
} slab_product;

static const sim_node *describe(slab_product *p, const sim_node *node, int64_t count) {
    *p = (slab_product){.w = *node->src[A], .x = *node->src[B], .out = *node->dst[0]};
    p->out.ne[0] = p->w.ne[0] = count;
    if (type_is_block(p->w.type)) {
        p->w.type = TYPE_f32;
        int64_t size = sizeof(float);
        for (int axis = 0; axis < p->w.rank; size *= p->w.ne[axis++]) p->w.nb[axis] = size;
        p->slab_size = round_up(size, CACHE_LINE);
    }
    swap_axes(&p->w, 0, 1);
    swap_axes(&p->x, 0, 1);
    p->node = (sim_node){.src = {&p->w, &p->x}, .dst = {&p->out}};
    return &p->node;
}

static int64_t slab_columns(const sim_tensor *a) {
    if (!type_is_block(a->type)) return a->ne[0];
    const int64_t fitting = SLAB_ELEMENTS / (tensor_count(a, 1) + 1) + 1;
    return min64(a->ne[0], round_up(fitting, type_elements(a->type)));
}

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *a = node->src[A], *b = node->src[B], *out = node->dst[0];
    SUPPORT(type_fits_f32(a->type), "no kernel for an a of %s", type_name(a->type));
    REQUIRE(a->rank >= 2 && b->rank >= 2 && out->rank == b->rank, "a and b must be matrices");
    REQUIRE(a->ne[1] == b->ne[1] && divides_shape(a, b, 2) && same_shape(out, b, 2) &&
                out->ne[0] == a->ne[0] && out->ne[1] == b->ne[0],
            "the shapes of a, b and the output do not agree");
    slab_product p;
    return plain_product.check(describe(&p, node, slab_columns(a)), error);
}

static size_t slab_scratch(const sim_node *node, int64_t count, int threads) {
    slab_product p;
    const size_t own = plain_product_scratch(describe(&p, node, count), NULL, threads);
    return p.slab_size + own;
}

static size_t scratch_size(const sim_node *node, int threads) {
    const int64_t whole = slab_columns(node->src[A]), last = (node->src[A]->ne[0] - 1) % whole + 1;
    return max64(slab_scratch(node, whole, threads), slab_scratch(node, last, threads));
}

typedef struct {
    const sim_tensor *a;
    int64_t first, count;
    float *slab;
} slab_job;

static void dequantize_rows(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const slab_job *job = argument;
    const sim_tensor *a = job->a;
    for (int64_t row = begin; row < end; row++)
        row_to_f32(a->type, tensor_at(a, 1, row) + row_bytes(a->type, job->first), a->nb[0],
                   job->slab + row * job->count, job->count);
}

static sim_status run(const sim_node *node, run_context *context) {
    const sim_tensor *a = node->src[A];
    char *scratch = context->scratch;
    for (int64_t first = 0, count; first < a->ne[0] && !context->team.stopped; first += count) {
        count = min64(slab_columns(a), a->ne[0] - first);
        slab_product p;
        describe(&p, node, count);
        p.out.data = (char *)p.out.data + first * p.out.nb[0];
        if (p.slab_size) {
            parallel_for(&context->team, tensor_count(a, 1), CONVERTING_PIECE / count,
                         dequantize_rows, &(slab_job){a, first, count, (float *)scratch});
            p.w.data = scratch;
            context->scratch = scratch + p.slab_size;
        }
        multiply_plain(&p.node, NULL, context);
    }
    context->scratch = scratch;
    return SIM_OK;
}

const op_spec op_out_prod = {.name = "OUT_PROD",
                             .sources = {[A] = "a", [B] = "b"},
                             .check = check,
                             .scratch_size = scratch_size,
                             .run = run};
