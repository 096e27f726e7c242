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
} recurrence_parts;

sim_status check_heads(const sim_node *node, const recurrence_parts *parts, sim_error *error)
    PER_TARGET(check_heads);
void run_heads(const sim_node *node, const recurrence_parts *parts, run_context *context)
    PER_TARGET(run_heads);

INLINE int64_t first_state(const recurrence_parts *parts, int64_t sequence) {
    return parts->ids ? *(const int32_t *)tensor_at(parts->ids, 0, sequence) : sequence;
}
