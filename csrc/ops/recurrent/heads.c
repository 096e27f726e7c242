#include "ops/recurrent/heads.h"

#include "kernels/recurrence_chunks.h"
#include "ops/indices.h"

/* With fewer tokens, turning the state into a strip and back costs more than it saves. */
enum { STRIP_TOKENS = 4, TOKENS_PER_POLL = 8192 };
/* A band is the heads that go through the chunks together, sharing the work on their keys. */
enum {
    BAND_BYTES = 128 << 10,
    MOST_BAND_HEADS = 8,
    BANDS_PER_THREAD = 4,
    FEWEST_CHUNKED_TOKENS = 2 * CHUNK_TOKENS
};

static int64_t kept_states(const recurrence_parts *parts) {
    const int64_t tokens = parts->value->ne[2];
    return parts->snapshots < tokens ? (int64_t)parts->snapshots : tokens;
}

sim_status check_heads(const sim_node *node, const recurrence_parts *parts, sim_error *error) {
    const sim_tensor *value = parts->value, *key = parts->key, *state = parts->state;
    const int64_t rows = value->ne[0], heads = value->ne[1], tokens = value->ne[2];
    const int64_t sequences = value->ne[3], keys = key->ne[0], key_heads = key->ne[1];
    SUPPORT(tokens > 0 && keys > 0, "there must be a token and a key");
    REQUIRE(parts->snapshots >= 1, "snapshots is %g; it must be at least 1", parts->snapshots);
    REQUIRE(has_shape(value, rows, heads, tokens, sequences) && same_shape(value, node->dst[0], 0),
            "the output must have the shape of the values");
    SUPPORT(key_heads > 0 && heads % key_heads == 0 &&
                has_shape(key, keys, key_heads, tokens, sequences) &&
                same_shape(key, parts->query, 0),
            "queries and keys must have one shape, whose heads divide those of the values");
    const sim_tensor *ids = parts->ids;
    SUPPORT(!ids || ids->type == TYPE_i32, "ids is %s", type_name(ids->type));
    REQUIRE(!ids || has_shape(ids, sequences, 1, 1, 1), "ids must have an entry for each sequence");
    SUPPORT(!parts->shares_states || (is_contiguous(state) && is_contiguous(node->dst[1])),
            "shared states must be contiguous");
    const sim_tensor *by_key[] = {parts->gate, parts->probe, parts->recall};
    for (int i = 0; i < COUNT_OF(by_key); i++)
        REQUIRE(!by_key[i] || has_shape(by_key[i], parts->rule == RULE_DELTA ? 1 : keys, heads,
                                        tokens, sequences),
                "a gate must have a row for each head and token");
    const bool gains = parts->rule == RULE_SCAN || rule_is_delta(parts->rule);
    REQUIRE(!gains || has_shape(&parts->gain, 1, heads, tokens, sequences),
            "beta or dt must have a number for each head and token");
    REQUIRE(!parts->bonus || has_shape(parts->bonus, keys, heads, 1, 1),
            "first must have a row for each head");
    const int64_t line = rule_stores_by_key(parts->rule) ? rows : keys;
    const int64_t lines = rule_stores_by_key(parts->rule) ? keys : rows;
    REQUIRE(has_shape(state, line, lines, heads, parts->ids ? state->ne[3] : sequences),
            "state must have a matrix for each head and sequence");
    REQUIRE(has_shape(node->dst[1], line, lines, heads, kept_states(parts) * sequences),
            "the new state must have a matrix for each head, sequence and snapshot");
    return SIM_OK;
}

sim_status check_ids(const recurrence_parts *parts, run_context *context) {
    return parts->ids ? check_indices(parts->ids, 0, parts->state->ne[3], context) : SIM_OK;
}

void stage_states(const sim_node *node, recurrence_parts *parts, sim_tensor *staged,
                  char *scratch) {
    if (!staged_states_size(node, parts)) return;
    const sim_tensor *states = node->dst[1];
    const int64_t sequences = parts->value->ne[3], size = states->nb[3];
    bool crosses = false;
    for (int64_t s = 0; s < sequences; s++) {
        const uint64_t place =
            (uintptr_t)row_at(parts->state, 0, 0, first_state(parts, s)) - (uintptr_t)states->data;
        crosses |= place < (uint64_t)(sequences * size) && place != (uint64_t)(s * size);
    }
    if (!crosses) return;
    *staged = *states, staged->data = scratch;
    for (int64_t s = 0; s < sequences; s++)
        memcpy(scratch + s * size, row_at(parts->state, 0, 0, first_state(parts, s)), size);
    parts->state = staged, parts->ids = NULL;
}

static bool goes_in_chunks(const recurrence_parts *parts) {
    return rule_has_chunks(parts->rule) && kept_states(parts) == 1 &&
           parts->value->ne[2] >= FEWEST_CHUNKED_TOKENS && parts->value->ne[0] >= PANEL_ROWS;
}

static int64_t most_band_rows(int64_t keys) {
    return max64(1, BAND_BYTES / PANEL_BYTES / keys) * PANEL_ROWS;
}

size_t heads_scratch(const recurrence_parts *parts) {
    const int64_t keys = parts->key->ne[0];
    return goes_in_chunks(parts) ? chunk_scratch(keys, most_band_rows(keys))
                                 : recurrence_scratch(keys);
}

typedef struct {
    const recurrence_parts *parts;
    const sim_tensor *y, *states;
    run_context *context;
    int64_t group;              /* heads that share their keys */
    int64_t strip_rows, strips; /* of each head */
    int64_t band_heads, bands;  /* of each group */
} heads_job;

static series series_of(const sim_tensor *t, int64_t row, int64_t head, int64_t sequence) {
    if (!t || !t->data) return (series){0};
    return (series){row_at(t, head, 0, sequence) + row * sizeof(float), t->nb[2]};
}

static state_lines lines_of(const sim_tensor *t, bool by_key, int64_t row, int64_t head,
                            int64_t sequence) {
    return (state_lines){row_at(t, 0, head, sequence) + row * t->nb[!by_key], t->nb[1]};
}

/* Mamba's groups are runs of heads; the delta net's heads take the keys in turn. */
static int64_t head_in_group(const heads_job *job, int64_t key_head, int64_t member) {
    return job->parts->rule == RULE_SCAN ? key_head * job->group + member
                                         : member * job->parts->key->ne[1] + key_head;
}

static int64_t key_head_of(const heads_job *job, int64_t head) {
    return job->parts->rule == RULE_SCAN ? head / job->group : head % job->parts->key->ne[1];
}

/* The strip that starts at `row`. */
static recurrence strip_of(const heads_job *job, int64_t row, int64_t head, int64_t sequence) {
    const recurrence_parts *p = job->parts;
    const int64_t key_head = key_head_of(job, head);
    return (recurrence){
        .rule = p->rule,
        .keys = p->key->ne[0],
        .rows = min64(job->strip_rows, p->value->ne[0] - row),
        .query = series_of(p->query, 0, key_head, sequence),
        .key = series_of(p->key, 0, key_head, sequence),
        .value = series_of(p->value, row, head, sequence),
        .gate = series_of(p->gate, 0, head, sequence),
        .gain = series_of(&p->gain, 0, head, sequence),
        .probe = series_of(p->probe, 0, head, sequence),
        .recall = series_of(p->recall, 0, head, sequence),
        .y = series_of(job->y, row, head, sequence),
        .bonus = p->bonus ? (const float *)row_at(p->bonus, head, 0, 0) : NULL,
        .rate = p->rate ? *(const float *)row_at(p->rate, head, 0, 0) : 0,
        .scale = (float)p->scale,
    };
}

static void run_strips(const void *argument, int64_t begin, int64_t end, int thread) {
    const heads_job *job = argument;
    const recurrence_parts *p = job->parts;
    const int64_t tokens = p->value->ne[2], sequences = p->value->ne[3];
    const bool by_key = rule_stores_by_key(p->rule);
    float *scratch = (float *)(job->context->scratch + thread * heads_scratch(p));
    for (int64_t item = begin; item < end; item++) {
        int64_t sequence = item;
        const int64_t row = take_digit(&sequence, job->strips) * job->strip_rows;
        const int64_t head = take_digit(&sequence, p->value->ne[1]);
        const recurrence r = strip_of(job, row, head, sequence);
        /* The oldest snapshot is the running state until its own token has passed. */
        const int64_t oldest = kept_states(p) - 1, unsaved = tokens - oldest;
        state_lines from = lines_of(p->state, by_key, row, head, first_state(p, sequence));
        for (int64_t token = 0, count; token < tokens; token += count) {
            const int64_t slot = min64(oldest, tokens - 1 - token);
            const state_lines to =
                lines_of(job->states, by_key, row, head, slot * sequences + sequence);
            count = unsaved - token < STRIP_TOKENS ? 1 : min64(unsaved - token, TOKENS_PER_POLL);
            if (count == 1)
                recur_rows(&r, token, from, to, scratch);
            else
                recur_strip(&r, token, token + count, from, to, scratch);
            if (count == TOKENS_PER_POLL && should_stop(&job->context->team, thread)) return;
            from = to;
        }
    }
}

static void run_bands(const void *argument, int64_t begin, int64_t end, int thread) {
    const heads_job *job = argument;
    const recurrence_parts *p = job->parts;
    const int64_t tokens = p->value->ne[2];
    char *scratch = job->context->scratch + thread * heads_scratch(p);
    for (int64_t item = begin; item < end; item++) {
        int64_t sequence = item;
        const int64_t row = take_digit(&sequence, job->strips) * job->strip_rows;
        const int64_t member = take_digit(&sequence, job->bands) * job->band_heads;
        const int64_t key_head = take_digit(&sequence, p->key->ne[1]);
        const int count = (int)min64(job->band_heads, job->group - member);
        head_rows band[MOST_BAND_HEADS];
        for (int i = 0; i < count; i++) {
            const int64_t head = head_in_group(job, key_head, member + i);
            band[i] = (head_rows){strip_of(job, row, head, sequence),
                                  lines_of(p->state, false, row, head, first_state(p, sequence)),
                                  lines_of(job->states, false, row, head, sequence)};
        }
        for (int64_t token = 0; token < tokens; token += TOKENS_PER_POLL) {
            if (token && should_stop(&job->context->team, thread)) return;
            recur_chunks(band, count, token, min64(token + TOKENS_PER_POLL, tokens), scratch);
            for (int i = 0; i < count; i++) band[i].from = band[i].to;
        }
    }
}

/* Into bands of up to so many rows. Gives their number. */
static int64_t cut_bands(heads_job *job, int64_t rows) {
    const int64_t *ne = job->parts->value->ne;
    job->strip_rows = min64(rows, round_up(ne[0], PANEL_ROWS));
    job->strips = ceil_div(ne[0], job->strip_rows);
    job->band_heads = min64(min64(MOST_BAND_HEADS, job->group), rows / job->strip_rows);
    job->bands = ceil_div(job->group, job->band_heads);
    return job->strips * job->bands * job->parts->key->ne[1] * ne[3];
}

void run_heads(const sim_node *node, const recurrence_parts *parts, run_context *context) {
    const int64_t *ne = parts->value->ne, keys = parts->key->ne[0];
    thread_team *team = &context->team;
    heads_job job = {parts, node->dst[0], node->dst[1], context,
                     .group = ne[1] / parts->key->ne[1]};
    if (!goes_in_chunks(parts)) {
        job.strip_rows = strip_rows(keys), job.strips = ceil_div(ne[0], job.strip_rows);
        parallel_for(team, job.strips * ne[1] * ne[3],
                     items_per_piece(job.strip_rows * keys * ne[2]), run_strips, &job);
        return;
    }
    int64_t rows = most_band_rows(keys), bands = cut_bands(&job, rows);
    while (team->threads > 1 && bands < BANDS_PER_THREAD * team->threads && rows > PANEL_ROWS)
        bands = cut_bands(&job, rows = round_up(rows / 2, PANEL_ROWS));
    parallel_for(team, bands, items_per_piece(job.band_heads * job.strip_rows * keys * ne[2]),
                 run_bands, &job);
}
