#include "ops/fusion/chain_plan.h"

#include "ops/fusion/fusion.h"
#include "ops/ops.h"
#include "ops/products/product.h"
#include "runtime/target.h"

INLINE bool meet(const link_operand *a, const link_operand *b) {
    return a->axis != ABSENT && b->axis != ABSENT && a->all.begin < b->all.end &&
           b->all.begin < a->all.end;
}

INLINE bool lies_in(address_range inner, address_range outer) {
    return outer.begin <= inner.begin && inner.end <= outer.end;
}

/* Whether what one token has of the two operands meets nothing that another token has. */
static bool in_step(const link_operand *a, const link_operand *b) {
    if (a->axis == WHOLE || b->axis == WHOLE) return false;
    const int64_t stride = a->tensor.nb[a->axis];
    return stride == b->tensor.nb[b->axis] &&
           max64(a->first.end, b->first.end) - min64(a->first.begin, b->first.begin) <= stride;
}

INLINE link_operand *output_of(chain *c, int link) { return &c->links[link].operands[LINK_OUTPUT]; }

/* The last link so far that writes any of the operand, or -1. */
static int last_writer(chain *c, const link_operand *operand) {
    int link = c->count - 1;
    while (link >= 0 && !meet(output_of(c, link), operand)) link--;
    return link;
}

static bool rises(const sim_tensor *index) {
    for (int64_t i = 1; i < index->ne[0]; i++)
        if (index_at(index->type, tensor_at(index, 0, i)) <=
            index_at(index->type, tensor_at(index, 0, i - 1)))
            return false;
    return true;
}

/* No node of a chain may fail, so its indices are checked beforehand, or come from a sort. */
static bool has_safe_indices(chain *c, const chain_link *link, run_context *context) {
    const sim_node *node = link->node;
    const op_spec *op = chosen_target()->ops[node->op];
    if (!op->check_values) return true;
    const link_operand *index = &link->operands[node->op == OP_add_id ? 2 : 1];
    const int writer = last_writer(c, index);
    /* Of two tokens that SET_ROWS sends to one row, the later would have to win. */
    if (writer < 0)
        return !op->check_values(node, context) && (node->op != OP_set_rows || rises(node->src[1]));
    const sim_node *sort = c->links[writer].node;
    return node->op == OP_get_rows && (sort->op == OP_argsort || sort->op == OP_top_k) &&
           sort->src[0]->ne[0] <= node->src[0]->ne[1] && sort->dst[0]->type == index->tensor.type &&
           is_contiguous(sort->dst[0]) && lies_in(index->all, output_of(c, writer)->all);
}

static void find_product(chain *c, const sim_node *next, bool exists) {
    c->product = NULL;
    c->activations = make_operand(NULL, WHOLE);
    if (!exists || !is_block_product(next)) return;
    const sim_tensor *x = next->src[PRODUCT_X];
    const int axis = outermost_axis(x);
    if (!axis || x->ne[axis] != c->tokens || !x->ne[0]) return;
    const link_operand activations = make_operand(x, axis);
    if (last_writer(c, &activations) >= 0) c->product = next, c->activations = activations;
}

/* The operands that may read a link's output: the sources of the nodes up to its last reader. */
static int possible_readers(chain *c, int link, link_operand **readers) {
    int count = 0;
    for (int i = link + 1; i <= link + c->links[link].node->transient; i++)
        if (i == c->count)
            readers[count++] = &c->activations;
        else
            for (int s = 0; s < LINK_SOURCES; s++) readers[count++] = &c->links[i].operands[s];
    return count;
}

static bool product_needs_memory_of(const chain *c, const sim_tensor *output) {
    for (int s = 0; s < SIM_MAX_SOURCES; s++)
        if (s != PRODUCT_X && c->product->src[s] && tensors_overlap(c->product->src[s], output))
            return true;
    return false;
}

static void keep_local_if_possible(chain *c, int link) {
    const sim_node *node = c->links[link].node;
    link_operand *output = output_of(c, link), *readers[MOST_LINKS * LINK_SOURCES];
    if (node->transient <= 0 || node->transient >= c->count - link + !!c->product) return;
    if (output->axis == WHOLE || !is_contiguous(node->dst[0])) return;
    if (link + node->transient == c->count && product_needs_memory_of(c, node->dst[0])) return;
    const int count = possible_readers(c, link, readers);
    for (int i = 0; i < count; i++)
        if (meet(readers[i], output) &&
            !(in_step(readers[i], output) && lies_in(readers[i]->first, output->first)))
            return;
    output->producer = link;
    for (int i = 0; i < count; i++)
        if (meet(readers[i], output)) readers[i]->producer = link;
}

static bool clashes(const link_operand *written, const link_operand *other) {
    return other != written && other->producer < 0 && meet(written, other) &&
           !in_step(written, other);
}

/* Tokens go through the chain in any order, so none may write where another reads or writes. */
static bool is_safe(chain *c) {
    for (int link = 0; link < c->count; link++)
        for (int i = 0; i < LINK_OPERANDS; i++) c->links[link].operands[i].producer = -1;
    for (int link = 0; link < c->count; link++) keep_local_if_possible(c, link);
    for (int link = 0; link < c->count; link++) {
        const link_operand *written = output_of(c, link);
        if (written->producer >= 0) continue;
        if (clashes(written, &c->activations)) return false;
        for (int other = 0; other < c->count; other++)
            for (int i = 0; i < LINK_OPERANDS; i++)
                if (clashes(written, &c->links[other].operands[i])) return false;
    }
    return true;
}

/* An output takes the place of one of its own size that has been read for the last time. */
static void place_locals(chain *c) {
    int64_t sizes[MOST_LINKS];
    c->local_size = 0;
    for (int link = 0; link < c->count; link++) {
        const link_operand *output = output_of(c, link);
        c->local_offsets[link] = -1, sizes[link] = 0;
        if (output->producer < 0) continue;
        sizes[link] = round_up(output->first.end - output->first.begin, CACHE_LINE);
        int spent = 0;
        while (spent < link &&
               (sizes[spent] != sizes[link] || spent + c->links[spent].node->transient >= link))
            spent++;
        if (spent < link)
            c->local_offsets[link] = c->local_offsets[spent], sizes[spent] = 0;
        else
            c->local_offsets[link] = c->local_size, c->local_size += sizes[link];
    }
}

bool find_chain(const sim_node *nodes, int64_t count, run_context *context, chain *c) {
    const sim_tensor *counted = token_operand(nodes);
    c->tokens = counted->ne[outermost_axis(counted)];
    for (c->count = 0; c->count < min64(count, MOST_LINKS); c->count++) {
        chain_link *link = &c->links[c->count];
        if (!make_link(nodes + c->count, c->tokens, link) || !has_safe_indices(c, link, context))
            break;
    }
    for (; c->count; c->count--) {
        find_product(c, nodes + c->count, c->count < count);
        if (c->count + !!c->product < 2) return false;
        if (is_safe(c)) return place_locals(c), true;
    }
    return false;
}
