/* Finds the longest chain of nodes through which each token can go by itself. */
#pragma once

#include "ops/fusion/links.h"

enum { MOST_LINKS = 24 };

typedef struct {
    chain_link links[MOST_LINKS];
    int count;
    int64_t tokens;
    /* Optional: the block-type product that comes next, whose activations the chain rounds. */
    const sim_node *product;
    link_operand activations;
    /* An output that only the chain reads stays in a thread's own memory. For one token: where each
     * link's lies there, or -1; and the bytes of them all. */
    int64_t local_offsets[MOST_LINKS], local_size;
} chain;

/* False if there is no chain of two steps or more. */
bool find_chain(const sim_node *nodes, int64_t count, run_context *context, chain *c)
    PER_TARGET(find_chain);
