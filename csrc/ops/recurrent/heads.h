/* Checks and runs a linear recurrence over all heads and sequences. */
#pragma once

#include "kernels/recurrence.h"
#include "ops/recurrent/operands.h"

/* A node's operands by their part in kernels/recurrence.h. Those of tokens have the axes (size,
 * head, token, sequence). The second output holds the states after the last tokens, latest first,
 * each for all sequences. */
typedef struct {
    recurrence_rule rule;
    const sim_tensor *state, *query, *key, *value, *gate, *probe, *recall;
    const sim_tensor *bonus, *rate; /* a row for each head */
    const sim_tensor *ids;          /* which state each sequence starts from */
    sim_tensor gain;                /* without data where the rule has none */
    double scale, snapshots;
    bool shares_states; /* the new states replace some of those that `ids` chooses among */
} recurrence_parts;

sim_status check_heads(const sim_node *node, const recurrence_parts *parts, sim_error *error)
    PER_TARGET(check_heads);
sim_status check_ids(const recurrence_parts *parts, run_context *context) PER_TARGET(check_ids);

/* Bytes of scratch that run_heads takes for each thread. */
size_t heads_scratch(const recurrence_parts *parts) PER_TARGET(heads_scratch);

/* Bytes of scratch, after the threads', for stage_states. */
INLINE size_t staged_states_size(const sim_node *node, const recurrence_parts *parts) {
    const bool may_cross = parts->shares_states && parts->ids && parts->value->ne[3] > 1;
    return may_cross ? round_up(tensor_count(node->dst[1], 0) * sizeof(float), CACHE_LINE) : 0;
}

/* Where one sequence would overwrite the state that another starts from, turns `parts` to a copy of
 * the states, which `staged` then describes. */
void stage_states(const sim_node *node, recurrence_parts *parts, sim_tensor *staged, char *scratch)
    PER_TARGET(stage_states);

void run_heads(const sim_node *node, const recurrence_parts *parts, run_context *context)
    PER_TARGET(run_heads);

INLINE int64_t first_state(const recurrence_parts *parts, int64_t sequence) {
    return parts->ids ? *(const int32_t *)tensor_at(parts->ids, 0, sequence) : sequence;
}
