/* Makes one job of the products that read the same activations, such as Q, K and V. A graph may put
 * other nodes between them, so the later ones are done before their turn. */
#include "kernels/map.h"
#include "ops/fusion/fusion.h"
#include "ops/ops.h"
#include "ops/products/block_product.h"
#include "ops/products/expert_routes.h"

enum {
    REACH = 32,             /* nodes past the first product */
    HELD_BYTES = 128 << 10, /* copying more would cost more than the joins that it saves */
};
_Static_assert(MOST_TOGETHER <= (int)MOST_EARLY, "every product but the first may be early");

bool is_block_product(const sim_node *node) {
    return (node->op == OP_mul_mat || node->op == OP_mul_mat_id) &&
           type_is_block(node->src[PRODUCT_W]->type) && !node->params[HADAMARD] &&
           tensor_count(node->dst[0], 0);
}

static size_t held_size(const sim_tensor *t) {
    return round_up(row_bytes(t->type, tensor_count(t, 0)), CACHE_LINE);
}

static bool may_be_siblings(const sim_node *first, const sim_node *other) {
    return other->op == first->op && is_block_product(other) &&
           same_shape(first->src[PRODUCT_X], other->src[PRODUCT_X], 0);
}

static bool are_siblings(const sim_node *first, const sim_node *other) {
    if (!may_be_siblings(first, other) || !same_view(first->src[PRODUCT_X], other->src[PRODUCT_X]))
        return false;
    return first->op == OP_mul_mat ||
           (same_view(first->src[PRODUCT_IDS], other->src[PRODUCT_IDS]) &&
            first->src[PRODUCT_W]->ne[2] == other->src[PRODUCT_W]->ne[2]);
}

static bool overlaps_any(const sim_tensor *t, const sim_tensor *const *list, int count) {
    for (int i = 0; i < count; i++)
        if (list[i] && tensors_overlap(t, list[i])) return true;
    return false;
}

/* Whether a node from `first` up to this one writes what it reads. */
static bool must_wait(const sim_node *first, const sim_node *node) {
    for (; first < node; first++)
        for (int i = 0; i < SIM_MAX_OUTPUTS && first->dst[i]; i++)
            if (overlaps_any(first->dst[i], node->src, PRODUCT_IDS + 1)) return true;
    return false;
}

static bool output_is_in_use(const sim_node *first, const sim_node *node) {
    for (; first < node; first++)
        if (overlaps_any(node->dst[0], first->src, SIM_MAX_SOURCES) ||
            overlaps_any(node->dst[0], first->dst, SIM_MAX_OUTPUTS))
            return true;
    return false;
}

static bool is_gated(int op) {
#define X(name, ...) op == OP_##name ||
    return GATED_MAPS(X) false;
#undef X
}

/* Whether two products and the node after them have the form of gate, up and a gated op. */
static bool may_be_gated(const sim_node *nodes) {
    const sim_node *gated = nodes + 2;
    return is_gated(gated->op) && nodes[0].transient == 2 && nodes[1].transient == 1 &&
           nodes[0].dst[0]->type == TYPE_f32 && nodes[1].dst[0]->type == TYPE_f32 &&
           type_is_float(gated->dst[0]->type) && are_worth_gating(nodes, nodes + 1);
}

static bool skips_a_slot(const sim_tensor *ids) {
    for (int64_t token = 0; ids && token < ids->ne[1]; token++)
        for (int64_t slot = 0; slot < ids->ne[0]; slot++)
            if (id_at(ids, token, slot) == SKIPPED) return true;
    return false;
}

/* The gated output may lie over x or the ids, since the job starts once they have been read. */
static void add_gated_op(const sim_node *nodes, product_group *group) {
    const sim_node *gated = nodes + 2;
    const sim_node *gate = nodes + same_view(gated->src[0], nodes[1].dst[0]);
    const sim_node *up = nodes + (gate == nodes);
    if (!same_view(gated->src[0], gate->dst[0]) || !same_view(gated->src[1], up->dst[0]) ||
        tensors_overlap(gated->dst[0], gate->src[PRODUCT_W]) ||
        tensors_overlap(gated->dst[0], up->src[PRODUCT_W]) || skips_a_slot(gate->src[PRODUCT_IDS]))
        return;
    *group = (product_group){{gate, up}, 2, gated};
}

typedef struct {
    product_group group;
    int in_turn; /* nodes that are done with none left out before them */
    early_node early[MOST_TOGETHER];
    int early_count;
    /* Copies of the nodes whose outputs are held. */
    sim_node copies[MOST_TOGETHER];
    sim_tensor outputs[MOST_TOGETHER];
} family;

static void find_family(const sim_node *nodes, int64_t count, const fusion_state *state,
                        family *f) {
    size_t held = 0;
    for (const sim_node *node = nodes + 1; node < nodes + min64(count, REACH); node++) {
        if (!are_siblings(nodes, node)) continue;
        if (f->group.count == MOST_TOGETHER || must_wait(nodes, node)) return;
        const bool next = node == nodes + f->in_turn;
        const sim_node *joining = node;
        /* A node before it may yet fail, and must then find the caller's own tensors unchanged. */
        if ((next || node->transient) && !output_is_in_use(nodes, node)) {
            if (next)
                f->in_turn++;
            else
                f->early[f->early_count++] = (early_node){node, NULL};
        } else {
            const int i = f->group.count;
            if (!is_contiguous(node->dst[0]) || held_size(node->dst[0]) > state->held_size - held)
                continue;
            f->outputs[i] = *node->dst[0];
            f->outputs[i].data = state->held + held;
            held += held_size(node->dst[0]);
            f->copies[i] = *node;
            f->copies[i].dst[0] = &f->outputs[i];
            joining = &f->copies[i];
            f->early[f->early_count++] = (early_node){node, f->outputs[i].data};
        }
        f->group.nodes[f->group.count++] = joining;
        if (f->in_turn == 2 && next && count > 2 && may_be_gated(nodes)) {
            add_gated_op(nodes, &f->group);
            if (f->group.gated) return (void)f->in_turn++;
        }
    }
}

static int run(const sim_node *nodes, int64_t count, fusion_state *state, run_context *context) {
    if (state->early_count || !is_block_product(nodes)) return 0;
    family f;
    f.group = (product_group){.nodes = {nodes}, .count = 1};
    f.in_turn = 1, f.early_count = 0;
    find_family(nodes, count, state, &f);
    if (f.group.count == 1 ||
        block_group_scratch(&f.group, context->team.threads) > state->scratch_size)
        return 0;
    multiply_block_group(&f.group, context);
    for (int i = 0; i < f.in_turn; i++) forget_if_overwritten(&context->kept, nodes + i);
    while (f.early_count) state->early[state->early_count++] = f.early[--f.early_count];
    return f.in_turn;
}

/* Without addresses, every product nearby with activations of the same shape counts. */
static void allow_for(const sim_node *nodes, int64_t count, int threads, sim_needs *needs) {
    for (const sim_node *first = nodes, *end = nodes + count; first < end; first++) {
        if (!is_block_product(first)) continue;
        product_group group = {.nodes = {first}, .count = 1};
        size_t held = 0;
        for (const sim_node *node = first + 1; node < first + min64(end - first, REACH); node++) {
            if (group.count == MOST_TOGETHER || !may_be_siblings(first, node)) continue;
            group.nodes[group.count++] = node;
            if (held + held_size(node->dst[0]) <= HELD_BYTES) held += held_size(node->dst[0]);
            if (node == first + 1 && end - first > 2 && may_be_gated(first)) group.gated = node + 1;
        }
        if (group.count == 1) continue;
        needs->held = max64(needs->held, held);
        needs->scratch = max64(needs->scratch, block_group_scratch(&group, threads));
    }
}

const fuser siblings = {allow_for, run};
