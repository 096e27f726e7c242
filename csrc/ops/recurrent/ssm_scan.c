/* SSM_SCAN. Mamba-2, with one rate for each head, is a recurrence like the others. Mamba-1 has a
 * rate for each head and key, and heads of one row, so there a lane is a head. */
#include "kernels/columns.h"
#include "ops/ops.h"
#include "ops/recurrent/heads.h"

enum { STATE, X, DT, A, B, C, IDS };
enum { SNAPSHOTS, SHARES_STATES };

static recurrence_parts parts_of(const sim_node *node) {
    const sim_tensor *const *s = node->src;
    recurrence_parts parts = {
        RULE_SCAN,     .state = s[STATE], .query = s[C],
        .key = s[B],   .value = s[X],     .rate = s[A],
        .ids = s[IDS], .scale = 1,        .snapshots = node->params[SNAPSHOTS]};
    parts.shares_states = node->params[SHARES_STATES];
    const int64_t *ne = s[DT]->ne, *nb = s[DT]->nb;
    parts.gain = (sim_tensor){s[DT]->data, TYPE_f32, .rank = 4,
                              .ne = {1, ne[0], ne[1], ne[2], ne[3], 1, 1, 1},
                              .nb = {sizeof(float), nb[0], nb[1], nb[2]}};
    return parts;
}

static bool has_rate_by_key(const sim_node *node) { return node->src[A]->ne[0] != 1; }

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[X];
    SUPPORT_FLOAT_ROWS(IDS);
    REQUIRE(
        has_shape(node->src[A], has_rate_by_key(node) ? node->src[B]->ne[0] : 1, x->ne[1], 1, 1),
        "A must have a row for each head");
    SUPPORT(!has_rate_by_key(node) || node->params[SNAPSHOTS] == 1,
            "snapshots need one rate for each head");
    const recurrence_parts parts = parts_of(node);
    return check_heads(node, &parts, error);
}

static sim_status check_values(const sim_node *node, run_context *context) {
    const recurrence_parts parts = parts_of(node);
    return check_ids(&parts, context);
}

static size_t thread_scratch(const sim_node *node) {
    if (has_rate_by_key(node)) return round_up(2 * node->src[B]->ne[0] * VEC_BYTES, CACHE_LINE);
    const recurrence_parts parts = parts_of(node);
    return heads_scratch(&parts);
}

static size_t scratch_size(const sim_node *node, int threads) {
    const recurrence_parts parts = parts_of(node);
    return threads * thread_scratch(node) + staged_states_size(node, &parts);
}

INLINE vf32 load_spaced(const char *from, int64_t stride, int64_t count) {
    if (stride == sizeof(float)) return floats_load_some(TYPE_f32, from, count);
    vf32 v = {0};
    for (int i = 0; i < count; i++) v[i] = *(const float *)(from + i * stride);
    return v;
}

INLINE void store_spaced(char *to, int64_t stride, vf32 v, int64_t count) {
    if (stride == sizeof(float))
        floats_store_some(TYPE_f32, to, v, count);
    else
        for (int i = 0; i < count; i++) *(float *)(to + i * stride) = v[i];
}

typedef struct {
    const sim_node *node;
    const recurrence_parts *parts;
    int64_t group_heads, runs;
    char *scratch;
} scan_job;

/* An item is one row of each of LANES heads in one group. */
static void scan_heads(const void *argument, int64_t begin, int64_t end, int thread) {
    const scan_job *job = argument;
    const recurrence_parts *p = job->parts;
    const sim_tensor *x = p->value, *y = job->node->dst[0], *states = job->node->dst[1];
    const int64_t keys = p->key->ne[0];
    vf32 *state = (vf32 *)(job->scratch + thread * thread_scratch(job->node)), *rate = state + keys;
    for (int64_t item = begin; item < end; item++) {
        int64_t sequence = item;
        const int64_t row = take_digit(&sequence, x->ne[0]);
        const int64_t first = take_digit(&sequence, job->runs) * LANES;
        const int64_t group = take_digit(&sequence, p->key->ne[1]);
        const int64_t head = group * job->group_heads + first;
        const int64_t count = min64(LANES, job->group_heads - first);
        if (count < LANES) memset(state, 0, 2 * keys * VEC_BYTES);
        turn_floats((char *)state, VEC_BYTES, row_at(p->state, row, head, first_state(p, sequence)),
                    p->state->nb[2], count, keys);
        turn_floats((char *)rate, VEC_BYTES, row_at(p->rate, head, 0, 0), p->rate->nb[1], count,
                    keys);
        for (int64_t token = 0; token < x->ne[2]; token++) {
            const float *key = (const float *)row_at(p->key, group, token, sequence);
            const float *query = (const float *)row_at(p->query, group, token, sequence);
            const vf32 step = vf32_softplus(
                load_spaced(row_at(&p->gain, head, token, sequence), sizeof(float), count));
            const vf32 update =
                step * load_spaced(row_at(x, head, token, sequence) + row * sizeof(float), x->nb[1],
                                   count);
            vf32 sum = {0};
            for (int64_t i = 0; i < keys; i++) {
                state[i] = vf32_fma(state[i], vf32_exp(step * rate[i]), update * key[i]);
                sum = vf32_fma(state[i], vf32_splat(query[i]), sum);
            }
            store_spaced(row_at(y, head, token, sequence) + row * sizeof(float), y->nb[1], sum,
                         count);
        }
        turn_floats(row_at(states, row, head, sequence), states->nb[2], (char *)state, VEC_BYTES,
                    keys, count);
    }
}

static sim_status run(const sim_node *node, run_context *context) {
    recurrence_parts parts = parts_of(node);
    sim_tensor staged;
    stage_states(node, &parts, &staged,
                 context->scratch + context->team.threads * thread_scratch(node));
    if (!has_rate_by_key(node)) {
        run_heads(node, &parts, context);
        return SIM_OK;
    }
    const int64_t *ne = parts.value->ne, groups = parts.key->ne[1], group_heads = ne[1] / groups;
    const scan_job job = {node, &parts, group_heads, ceil_div(group_heads, LANES),
                          context->scratch};
    parallel_for(&context->team, ne[0] * job.runs * groups * ne[3],
                 items_per_piece(4 * LANES * parts.key->ne[0] * ne[2]), scan_heads, &job);
    return SIM_OK;
}

const op_spec op_ssm_scan = {
    .name = "SSM_SCAN",
    .sources = {"state", "x", "dt", "A", "B", "C", "ids"},
    .optional_sources = 1,
    .extra_outputs = 1,
    .in_place = true, /* the state */
    .params = {[SNAPSHOTS] = "snapshots", [SHARES_STATES] = "shares_states"},
    .check = check,
    .check_values = check_values,
    .scratch_size = scratch_size,
    .run = run,
};
