/* FLASH_ATTN_EXT: runs the tasks of attention/plan.h, and joins what they have gathered. */
#include "kernels/rows.h"
#include "ops/attention/block.h"
#include "ops/logit_terms.h"
#include "ops/ops.h"
#include "simd/math.h"

enum { JOIN_PIECE = 1 << 14 };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *q = node->src[ATTENTION_Q], *k = node->src[ATTENTION_K];
    const sim_tensor *v = node->src[ATTENTION_V], *out = node->dst[0];
    SUPPORT(type_is_float(q->type) && out->type == TYPE_f32, "no kernel takes %s queries to %s",
            type_name(q->type), type_name(out->type));
    SUPPORT(type_is_storable(k->type) && type_is_storable(v->type),
            "no kernel attends to %s keys and %s values", type_name(k->type), type_name(v->type));
    REQUIRE(tensor_count(q, 4) == 1 && tensor_count(out, 4) == 1,
            "q and the output have four axes");
    REQUIRE(k->ne[0] == q->ne[0] && divides_shape(k, q, 2) && same_shape(k, v, 1),
            "the shapes of q, k and v do not agree");
    REQUIRE(out->ne[0] == v->ne[0] && out->ne[1] == q->ne[2] && out->ne[2] == q->ne[1] &&
                out->ne[3] == q->ne[3],
            "the output does not match q and v");
    const int64_t logits[] = {k->ne[1], q->ne[1], q->ne[2], q->ne[3]};
    return check_logit_terms(logits, node->src[ATTENTION_MASK], node->src[ATTENTION_SINKS],
                             node->params[ATTENTION_MAX_BIAS], error);
}

typedef struct {
    attention plan;
    int64_t head_blocks; /* in a task, for each KV head */
    float *partials;     /* of each row and split, when there are several */
    char *scratch;
    size_t thread_size;
} attention_job;

typedef struct {
    block_buffers buffers;
    row_block *blocks, *lone;
    vf32 *vectors, *lone_vectors;
    float *lone_partial;
} thread_scratch;

INLINE int64_t state_vectors(const attention *a, bool few) {
    return block_vectors(few, a->k) + block_vectors(few, a->v);
}

static thread_scratch take_thread_scratch(const attention_job *job, scratch_layout *layout) {
    const attention *a = &job->plan;
    const int64_t blocks = a->task_heads * job->head_blocks;
    thread_scratch s = {.buffers = take_buffers(a, layout)};
    s.blocks = scratch_take(layout, blocks * sizeof(row_block));
    s.vectors = scratch_take(layout, blocks * state_vectors(a, a->few) * VEC_BYTES);
    s.lone = scratch_take(layout, sizeof(row_block));
    s.lone_vectors = scratch_take(layout, state_vectors(a, true) * VEC_BYTES);
    s.lone_partial = scratch_take(layout, (padded_width(a->k) + partial_size(a)) * sizeof(float));
    return s;
}

static thread_scratch scratch_of(const attention_job *job, int thread) {
    return take_thread_scratch(job, &(scratch_layout){job->scratch + thread * job->thread_size, 0});
}

static size_t prepare(const sim_node *node, int threads, char *scratch, attention_job *job) {
    attention *a = &job->plan;
    *a = plan_attention(node, threads);
    job->head_blocks = ceil_div(a->task_rows, a->block_rows);
    scratch_layout own = {0}, all = {scratch, 0};
    take_thread_scratch(job, &own);
    job->thread_size = own.size;
    job->scratch = scratch_take(&all, threads * own.size);
    a->spans = scratch_take(&all, span_count(a) * sizeof(key_span));
    const int64_t partials = a->splits > 1 ? tensor_count(a->q, 1) * a->splits : 0;
    job->partials = scratch_take(&all, partials * partial_size(a) * sizeof(float));
    return all.size;
}

static size_t scratch_size(const sim_node *node, int threads) {
    attention_job job;
    return prepare(node, threads, NULL, &job);
}

static void give_memory(const attention *a, row_block *block, bool few, vf32 *vectors) {
    block->few = few;
    block->q = vectors;
    block->sums = vectors + block_vectors(few, a->k);
}

static matrix_block keys_of(const attention *a, const sim_tensor *t, attention_row row,
                            int64_t first, int64_t count) {
    const char *head = (char *)t->data + row.head / a->group * t->nb[2] +
                       row.batch / (a->q->ne[3] / t->ne[3]) * t->nb[3];
    return (matrix_block){head + first * t->nb[1], t->type, count, t->ne[0], t->nb[1], t->nb[0]};
}

/* Takes one row through the keys that it sees and no others, since 0 times NaN is not 0. */
static void attend_alone(const attention *a, const thread_scratch *s, attention_row row) {
    row_block *b = s->lone;
    give_memory(a, b, true, s->lone_vectors);
    b->rows = 1;
    b->places[0] = row;
    start_block(a, &s->buffers, b);
    for (int64_t first = b->begin; first < b->end; first += a->tile_keys) {
        const int64_t count = min64(a->tile_keys, b->end - first);
        float terms[MAX_TILE_KEYS];
        mask_terms(a, b->maskings, first, count, terms);
        for (int64_t from = 0, to = 0; from < count; from = ++to) {
            while (to < count && terms[to] != -INFINITY) to++;
            const matrix_block k = keys_of(a, a->k, row, first + from, to - from);
            const matrix_block v = keys_of(a, a->v, row, first + from, to - from);
            attend_tile(a, &s->buffers, (key_tile){k, v, first + from, k.data, v.data, false}, b,
                        1);
        }
    }
    collect_block(a, b, s->lone_partial);
}

INLINE float weight_of(float logit, float top) {
    return logit == top ? 1 : vf32_exp2_nonpositive(vf32_splat((logit - top) * LOG2_E))[0];
}

/* Joins a row's partial results, which it spoils, into its output. Gives whether that is finite. */
static bool write_row(const attention *a, attention_row row, float *partials, int64_t count) {
    const int64_t width = padded_width(a->v), size = partial_size(a);
    const float sink = sink_of(a->sinks, row.head);
    float top = sink;
    for (float *tail = partials + width; tail < partials + count * size; tail += size)
        if (tail[PARTIAL_TOP] > top) top = tail[PARTIAL_TOP];
    float total = a->sinks ? weight_of(sink, top) : 0;
    for (float *tail = partials + width; tail < partials + count * size; tail += size) {
        tail[PARTIAL_TOP] = weight_of(tail[PARTIAL_TOP], top);
        total += tail[PARTIAL_SUM] * tail[PARTIAL_TOP];
    }
    const sim_tensor *out = a->out;
    char *to =
        (char *)out->data + row.head * out->nb[1] + row.query * out->nb[2] + row.batch * out->nb[3];
    const float inverse = total ? 1 / total : 0;
    vi32 special = {0};
    for (int64_t i = 0; i < width; i += LANES) {
        vf32 sum = {0};
        for (const float *p = partials; p < partials + count * size; p += size)
            sum = vf32_fma(vf32_load(p + i), vf32_splat(p[width + PARTIAL_TOP]), sum);
        sum *= inverse;
        special |= sum - sum != 0;
        if (!rows_are_dense(out))
            vf32_store(partials + i, sum);
        else
            floats_store_some(TYPE_f32, to + i * sizeof(float), sum, min64(LANES, out->ne[0] - i));
    }
    if (!rows_are_dense(out)) row_from_f32(TYPE_f32, partials, to, out->nb[0], out->ne[0]);
    return !vi32_any(special);
}

static void finish_row(const attention *a, const thread_scratch *s, attention_row row,
                       float *partials, int64_t count) {
    if (write_row(a, row, partials, count) || !(a->mask || a->params[ATTENTION_CAUSAL])) return;
    /* The row buffer holds the results of this row's neighbours. */
    thread_scratch apart = *s;
    apart.buffers.rows = s->lone_partial;
    attend_alone(a, &apart, row);
    write_row(a, row, s->lone_partial, 1);
}

static float *partials_of(const attention_job *job, attention_row row) {
    const attention *a = &job->plan;
    const int64_t index = (row.batch * a->q->ne[2] + row.head) * a->q->ne[1] + row.query;
    return job->partials + index * a->splits * partial_size(a);
}

typedef struct {
    int64_t split, heads, head_blocks;
    int64_t begin, end; /* of its keys */
} task;

static task start_task(const attention_job *job, const thread_scratch *s, int64_t index) {
    const attention *a = &job->plan;
    task t = {.split = take_digit(&index, a->splits), .begin = a->k->ne[1]};
    /* Later queries see more keys. They go first, which leaves short tasks to even out the end. */
    const int64_t first_row = (a->row_tasks - 1 - take_digit(&index, a->row_tasks)) * a->task_rows;
    const int64_t first_head = take_digit(&index, a->head_tasks) * a->task_heads;
    const int64_t rows = min64(a->task_rows, a->rows - first_row);
    t.heads = min64(a->task_heads, a->k->ne[2] - first_head);
    t.head_blocks = ceil_div(rows, a->block_rows);
    row_block *b = s->blocks;
    for (int64_t head = first_head; head < first_head + t.heads; head++) {
        int64_t query = first_row / a->group, member = first_row % a->group;
        for (int64_t done = 0; done < rows; done += a->block_rows, b++) {
            give_memory(a, b, a->few, s->vectors + (b - s->blocks) * state_vectors(a, a->few));
            b->rows = (int)min64(a->block_rows, rows - done);
            for (int r = 0; r < b->rows; r++) {
                b->places[r] = (attention_row){index, head * a->group + member, query};
                if (++member == a->group) member = 0, query++;
            }
            start_block(a, &s->buffers, b);
            t.begin = min64(t.begin, b->begin);
            t.end = max64(t.end, b->end);
        }
    }
    const int64_t share = round_up(ceil_div(max64(0, t.end - t.begin), a->splits), LINE_KEYS);
    t.begin += t.split * share;
    t.end = min64(t.end, t.begin + share);
    return t;
}

INLINE bool has_no_gaps(const sim_tensor *t, int64_t heads) {
    const int64_t size = row_bytes(t->type, t->ne[0]);
    return t->nb[1] == heads * size && (heads == 1 || t->nb[2] == size);
}

static void run_task(const attention_job *job, const thread_scratch *s, int64_t index) {
    const attention *a = &job->plan;
    const task t = start_task(job, s, index);
    const bool packed = has_no_gaps(a->k, t.heads) && has_no_gaps(a->v, t.heads);
    const matrix_block k = keys_of(a, a->k, *s->blocks->places, 0, 0),
                       v = keys_of(a, a->v, *s->blocks->places, 0, 0);
    for (int64_t first = t.begin; first < t.end; first += a->tile_keys) {
        for (int64_t head = 0; head < t.heads; head++) {
            key_tile tile = {k, v, first, .next_is_packed = packed};
            tile.k.rows = tile.v.rows = min64(a->tile_keys, t.end - first);
            tile.k.data += first * k.row_stride + head * a->k->nb[2];
            tile.v.data += first * v.row_stride + head * a->v->nb[2];
            /* Of a packed tile, each head fetches one stretch, whichever heads that holds. */
            const int64_t stretch = packed ? head * (a->tile_keys - 1) : 0;
            tile.next_k = tile.k.data + a->tile_keys * k.row_stride + stretch * a->k->nb[2];
            tile.next_v = tile.v.data + a->tile_keys * v.row_stride + stretch * a->v->nb[2];
            attend_tile(a, &s->buffers, tile, s->blocks + head * t.head_blocks, (int)t.head_blocks);
        }
    }
    const int64_t size = partial_size(a);
    for (const row_block *b = s->blocks; b < s->blocks + t.heads * t.head_blocks; b++) {
        collect_block(a, b, s->buffers.rows);
        for (int r = 0; r < b->rows; r++) {
            float *partial = s->buffers.rows + r * size;
            if (a->splits == 1)
                finish_row(a, s, b->places[r], partial, 1);
            else
                memcpy(partials_of(job, b->places[r]) + t.split * size, partial,
                       size * sizeof(float));
        }
    }
}

static void run_tasks(const void *job, int64_t begin, int64_t end, int thread) {
    const thread_scratch s = scratch_of(job, thread);
    for (int64_t i = begin; i < end; i++) run_task(job, &s, i);
}

static void join_rows(const void *argument, int64_t begin, int64_t end, int thread) {
    const attention_job *job = argument;
    const attention *a = &job->plan;
    const thread_scratch s = scratch_of(job, thread);
    for (int64_t i = begin; i < end; i++) {
        attention_row row = {.batch = i};
        row.query = take_digit(&row.batch, a->q->ne[1]);
        row.head = take_digit(&row.batch, a->q->ne[2]);
        finish_row(a, &s, row, partials_of(job, row), a->splits);
    }
}

static sim_status run(const sim_node *node, run_context *context) {
    attention_job job;
    prepare(node, context->team.threads, context->scratch, &job);
    attention *a = &job.plan;
    find_spans(a, &context->team);
    if (context->team.stopped) return SIM_OK;
    /* A cache is often masked far short of its end. */
    int64_t seen = a->mask ? 0 : a->k->ne[1];
    for (int64_t i = 0; i < span_count(a); i++)
        seen = max64(seen, a->spans[i].end - a->spans[i].begin);
    a->splits = max64(1, min64(a->splits, seen / a->split_keys));
    parallel_for(&context->team, task_count(a) * a->splits, a->grain, run_tasks, &job);
    if (a->splits > 1)
        parallel_for(&context->team, tensor_count(a->q, 1),
                     JOIN_PIECE / (a->splits * partial_size(a)), join_rows, &job);
    return SIM_OK;
}

const op_spec op_flash_attn_ext = {
    .name = "FLASH_ATTN_EXT",
    .sources = {[ATTENTION_Q] = "q",
                [ATTENTION_K] = "k",
                [ATTENTION_V] = "v",
                [ATTENTION_MASK] = "mask",
                [ATTENTION_SINKS] = "sinks"},
    .optional_sources = 2,
    .params = {[ATTENTION_SCALE] = "scale",
               [ATTENTION_MAX_BIAS] = "max_bias",
               [ATTENTION_SOFTCAP] = "logit_softcap",
               [ATTENTION_CAUSAL] = "causal"},
    .check = check,
    .scratch_size = scratch_size,
    .run = run,
};
