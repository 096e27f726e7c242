/* GATED_DELTA_NET, GATED_LINEAR_ATTN, RWKV_WKV6 and RWKV_WKV7: the part that each source plays. */
#include "ops/ops.h"
#include "ops/recurrent/heads.h"

enum { DELTA_NET_IDS = 6 }; /* the one source that is not floats */

static recurrence_parts parts_of(const sim_node *node) {
    const sim_tensor *const *s = node->src;
    /* clang-format off */
    switch (node->op) {
    case OP_gated_delta_net:
        return (recurrence_parts){s[3]->ne[0] == 1 ? RULE_DELTA : RULE_DELTA_BY_KEY,
            .query = s[0], .key = s[1], .value = s[2], .gate = s[3], .gain = *s[4], .state = s[5],
            .scale = 1 / sqrt((double)s[2]->ne[0]), .snapshots = node->params[0],
            .ids = s[DELTA_NET_IDS], .shares_states = node->params[1]};
    case OP_gated_linear_attn:
        return (recurrence_parts){RULE_GATED,
            .key = s[0], .value = s[1], .query = s[2], .gate = s[3], .state = s[4],
            .scale = node->params[0], .snapshots = 1};
    case OP_rwkv_wkv6:
        return (recurrence_parts){RULE_WKV6,
            .key = s[0], .value = s[1], .query = s[2], .bonus = s[3], .gate = s[4], .state = s[5],
            .scale = 1, .snapshots = 1};
    case OP_rwkv_wkv7:
        return (recurrence_parts){RULE_WKV7,
            .query = s[0], .gate = s[1], .key = s[2], .value = s[3], .probe = s[4], .recall = s[5],
            .state = s[6], .scale = 1, .snapshots = 1};
    default:
        __builtin_trap();
    }
    /* clang-format on */
}

static sim_status check(const sim_node *node, sim_error *error) {
    SUPPORT_FLOAT_ROWS(node->op == OP_gated_delta_net ? DELTA_NET_IDS : SIM_MAX_SOURCES);
    const recurrence_parts parts = parts_of(node);
    return check_heads(node, &parts, error);
}

static sim_status check_values(const sim_node *node, run_context *context) {
    const recurrence_parts parts = parts_of(node);
    return check_ids(&parts, context);
}

static size_t scratch_size(const sim_node *node, int threads) {
    const recurrence_parts parts = parts_of(node);
    return threads * heads_scratch(&parts) + staged_states_size(node, &parts);
}

static sim_status run(const sim_node *node, run_context *context) {
    recurrence_parts parts = parts_of(node);
    sim_tensor staged;
    stage_states(node, &parts, &staged,
                 context->scratch + context->team.threads * heads_scratch(&parts));
    run_heads(node, &parts, context);
    return SIM_OK;
}

#define RECURRENCE(NAME, PARAM, ...)                                                               \
    {.name = NAME,                                                                                 \
     .sources = {__VA_ARGS__},                                                                     \
     .extra_outputs = 1,                                                                           \
     .in_place = true, /* the state */                                                             \
     .params = {PARAM},                                                                            \
     .check = check,                                                                               \
     .scratch_size = scratch_size,                                                                 \
     .run = run}

const op_spec op_gated_delta_net = {
    .name = "GATED_DELTA_NET",
    .sources = {"q", "k", "v", "g", "beta", "state", "ids"},
    .optional_sources = 1,
    .extra_outputs = 1,
    .in_place = true, /* the state */
    .params = {"snapshots", "shares_states"},
    .check = check,
    .check_values = check_values,
    .scratch_size = scratch_size,
    .run = run,
};
const op_spec op_gated_linear_attn =
    RECURRENCE("GATED_LINEAR_ATTN", "scale", "k", "v", "q", "g", "state");
const op_spec op_rwkv_wkv6 = RECURRENCE("RWKV_WKV6", NULL, "k", "v", "r", "first", "w", "state");
const op_spec op_rwkv_wkv7 = RECURRENCE("RWKV_WKV7", NULL, "r", "w", "k", "v", "a", "b", "state");
