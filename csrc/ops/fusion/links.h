/* A node as a link of a chain: which axis of each operand counts the tokens. */
#pragma once

#include "runtime/op.h"

enum { LINK_SOURCES = 3, LINK_OUTPUT = LINK_SOURCES, LINK_OPERANDS };
/* In place of an axis. */
enum {
    WHOLE = -1,  /* every token has all of the operand */
    ABSENT = -2, /* the node has no such operand */
};

typedef struct {
    sim_tensor tensor;
    int axis;
    address_range all, first; /* what it spans, and what its first token does */
    int producer;             /* the link whose output it lies in, if that stays local; or -1 */
} link_operand;

typedef struct {
    const sim_node *node;
    link_operand operands[LINK_OPERANDS];
} chain_link;

/* The outermost axis that is longer than 1, or else 0. */
INLINE int outermost_axis(const sim_tensor *t) {
    int axis = max64(t->rank - 1, 0);
    while (axis && t->ne[axis] == 1) axis--;
    return axis;
}

/* The operand whose outermost axis counts the node's tokens, or NULL if the op is never a link. */
const sim_tensor *token_operand(const sim_node *node) PER_TARGET(token_operand);

/* False unless the node has so many tokens, and treats each by itself. */
bool make_link(const sim_node *node, int64_t tokens, chain_link *link) PER_TARGET(make_link);

/* Slices `t` on `axis`, which may be WHOLE. */
link_operand make_operand(const sim_tensor *t, int axis) PER_TARGET(make_operand);
