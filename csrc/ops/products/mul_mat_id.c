/* MUL_MAT_ID: out[t][u] = w[ids[t][u]] times x[t][u], for token t's slot u. For plain weights, the
 * slots that chose each expert are gathered into one matrix product. */
#include "ops/indices.h"
#include "ops/ops.h"
#include "ops/products/block_experts.h"

enum { SKIPPED = -1 }; /* an id whose row of the output is zero */
enum { IDS = PRODUCT_X + 1, MAX_GATHERED = 512, COPY_PIECE = 1 << 16 };

/* A product of one expert with some columns, as a MUL_MAT node. */
typedef struct {
    sim_node node;
    sim_tensor w, x, out;
} expert_product;

static sim_tensor matrix_like(const sim_tensor *t, int64_t rows) {
    sim_tensor matrix = {
        .type = t->type, .packed = t->packed, .rank = 2, .nb = {t->nb[0], t->nb[1]}};
    for (int axis = 0; axis < SIM_MAX_RANK; axis++) matrix.ne[axis] = axis ? 1 : t->ne[0];
    matrix.ne[1] = rows;
    return matrix;
}

static sim_tensor dense_like(const sim_tensor *t, int64_t rows) {
    sim_tensor matrix = matrix_like(t, rows);
    matrix.nb[0] = type_bytes(t->type);
    matrix.nb[1] = row_bytes(t->type, t->ne[0]);
    return matrix;
}

static const sim_node *describe(expert_product *p, const sim_node *node, int64_t columns) {
    const sim_tensor *w = node->src[PRODUCT_W];
    p->w = matrix_like(w, w->ne[1]);
    p->x = dense_like(node->src[PRODUCT_X], columns);
    p->out = dense_like(node->dst[0], columns);
    p->node = (sim_node){.src = {&p->w, &p->x}, .dst = {&p->out}};
    p->node.params[ROUND_ACTIVATIONS] = node->params[ROUND_ACTIVATIONS];
    return &p->node;
}

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *w = node->src[PRODUCT_W], *x = node->src[PRODUCT_X], *ids = node->src[IDS];
    const sim_tensor *out = node->dst[0];
    SUPPORT(type_is_index(ids->type), "ids must be i32 or i64, not %s", type_name(ids->type));
    SUPPORT(type_is_float(x->type), "no kernel for %s activations", type_name(x->type));
    REQUIRE(tensor_count(w, 3) * tensor_count(x, 3) * tensor_count(ids, 2) * tensor_count(out, 3) ==
                1,
            "w, x and the output have three axes, and ids has two");
    REQUIRE(w->ne[0] == x->ne[0] && out->ne[0] == w->ne[1] && out->ne[1] == ids->ne[0] &&
                out->ne[2] == ids->ne[1] && x->ne[2] == ids->ne[1] && divides_shape(x, out, 1),
            "the shapes of w, x, ids and the output do not agree");
    expert_product p;
    return method_for(w)->check(describe(&p, node, 1), error);
}

static int64_t most_gathered(const sim_node *node) {
    if (type_is_block(node->src[PRODUCT_W]->type)) return 0;
    return min64(tensor_count(node->src[IDS], 0), MAX_GATHERED);
}

typedef struct {
    slot_lists slots;
    char *x, *out, *rest;
} scratch_parts;

static scratch_parts lay_out(const sim_node *node, scratch_layout *layout) {
    const sim_tensor *x = node->src[PRODUCT_X], *out = node->dst[0];
    scratch_parts parts;
    parts.slots.first = scratch_take(layout, node->src[PRODUCT_W]->ne[2] * sizeof(int64_t));
    parts.slots.next = scratch_take(layout, tensor_count(out, 1) * sizeof(int64_t));
    parts.x = scratch_take(layout, most_gathered(node) * row_bytes(x->type, x->ne[0]));
    parts.out = scratch_take(layout, most_gathered(node) * row_bytes(out->type, out->ne[0]));
    parts.rest = scratch_take(layout, 0);
    return parts;
}

/* The ids decide how many columns a product has, so the sizes allow for every count. */
static size_t scratch_size(const sim_node *node, int threads) {
    expert_product p;
    describe(&p, node, 1);
    size_t largest = type_is_block(p.w.type) ? block_experts_scratch(node, threads) : 0;
    for (; p.x.ne[1] <= most_gathered(node); p.out.ne[1] = ++p.x.ne[1])
        largest = max64(largest, plain_product.scratch_size(&p.node, threads));
    scratch_layout layout = {0};
    lay_out(node, &layout);
    return layout.size + largest;
}

static size_t kept_size(const sim_node *node) {
    return type_is_block(node->src[PRODUCT_W]->type) ? block_product.kept_size(node) : 0;
}

static char *slot_row(const sim_tensor *t, const sim_tensor *ids, int64_t slot) {
    return (char *)t->data + slot % ids->ne[0] % t->ne[1] * t->nb[1] + slot / ids->ne[0] * t->nb[2];
}

typedef struct {
    const sim_tensor *spread, *gathered, *ids;
    const int64_t *slots;
    bool gathering;
} copy_job;

static void copy_rows(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const copy_job *job = argument;
    const int64_t size = job->gathered->nb[1], stride = job->spread->nb[0];
    const int64_t run = rows_are_dense(job->spread) ? size : job->gathered->nb[0];
    for (int64_t i = begin; i < end; i++) {
        char *spread = slot_row(job->spread, job->ids, job->slots[i]);
        char *gathered = tensor_at(job->gathered, 1, i);
        for (int64_t done = 0; done < size; done += run, spread += stride)
            memcpy(job->gathering ? gathered + done : spread,
                   job->gathering ? spread : gathered + done, run);
    }
}

static void copy_slots(thread_team *team, copy_job job) {
    parallel_for(team, job.gathered->ne[1], COPY_PIECE / (job.gathered->nb[1] + 1), copy_rows,
                 &job);
}

static sim_status multiply(const sim_node *node, int64_t expert, const int64_t *slots, int count,
                           const scratch_parts *parts, run_context *context) {
    const sim_tensor *w = node->src[PRODUCT_W], *x = node->src[PRODUCT_X], *ids = node->src[IDS];
    const sim_tensor *out = node->dst[0];
    expert_product p;
    describe(&p, node, count);
    p.w.data = tensor_at(w, 2, expert);
    if (count == 1 && rows_are_dense(x) && rows_are_dense(out)) {
        p.x.data = slot_row(x, ids, slots[0]);
        p.out.data = slot_row(out, ids, slots[0]);
        return plain_product.run(&p.node, context);
    }
    p.x.data = parts->x;
    p.out.data = parts->out;
    copy_slots(&context->team, (copy_job){x, &p.x, ids, slots, .gathering = true});
    const sim_status status = plain_product.run(&p.node, context);
    copy_slots(&context->team, (copy_job){out, &p.out, ids, slots, .gathering = false});
    return status;
}

static sim_status multiply_each(const sim_node *node, const scratch_parts *parts,
                                run_context *context) {
    sim_status status = SIM_OK;
    for (int64_t expert = 0; expert < node->src[PRODUCT_W]->ne[2]; expert++) {
        for (int64_t slot = parts->slots.first[expert], slots[MAX_GATHERED];
             slot >= 0 && !status;) {
            int count = 0;
            for (; slot >= 0 && count < MAX_GATHERED; slot = parts->slots.next[slot])
                slots[count++] = slot;
            status = multiply(node, expert, slots, count, parts, context);
        }
    }
    return status;
}

static void clear_row(const sim_tensor *out, char *row) {
    for (int64_t i = 0; i < out->ne[0]; i++) memset(row + i * out->nb[0], 0, type_bytes(out->type));
}

static sim_status check_values(const sim_node *node, run_context *context) {
    return check_indices(node->src[IDS], SKIPPED, node->src[PRODUCT_W]->ne[2], context);
}

static sim_status run(const sim_node *node, run_context *context) {
    const sim_tensor *ids = node->src[IDS];
    const int64_t experts = node->src[PRODUCT_W]->ne[2];
    scratch_layout layout = {.base = context->scratch};
    const scratch_parts parts = lay_out(node, &layout);
    memset(parts.slots.first, -1, experts * sizeof(int64_t));
    for (int64_t slot = tensor_count(ids, 0); slot--;) {
        const int64_t expert = index_at(ids->type, tensor_at(ids, 0, slot));
        if (expert == SKIPPED) {
            clear_row(node->dst[0], slot_row(node->dst[0], ids, slot));
            continue;
        }
        parts.slots.next[slot] = parts.slots.first[expert];
        parts.slots.first[expert] = slot;
    }
    sim_status status = SIM_OK;
    context->scratch = parts.rest;
    if (type_is_block(node->src[PRODUCT_W]->type))
        multiply_block_experts(node, parts.slots, context);
    else
        status = multiply_each(node, &parts, context);
    context->scratch = layout.base;
    return status;
}

const op_spec op_mul_mat_id = {
    .name = "MUL_MAT_ID",
    .sources = {"w", "x", "ids"},
    .packed_weights = true,
    .params = {[ROUND_ACTIVATIONS] = "round_activations"},
    .check = check,
    .check_values = check_values,
    .scratch_size = scratch_size,
    .kept_size = kept_size,
    .run = run,
};
