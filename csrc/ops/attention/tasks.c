#include "ops/attention/tasks.h"

#include "ops/attention/join.h"

enum { JOIN_PIECE = 1 << 14, MIN_CLEAR_KEYS = 32, TILE_KEY_STEP = 2 * SHORT_WORDS };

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
    double *banks, *lone_bank;
    float *lone_partial;
    int thread;
} thread_scratch;

INLINE int64_t state_vectors(const attention *a, block_form form) {
    return query_vectors(a, form) + sum_vectors(a, form);
}

/* Some tiles are short, so this allows for twice as many as the keys would fill. */
INLINE int64_t bank_size(const attention *a) {
    const bool may_bank = 2 * a->keys > BANK_TILES * a->tile_keys;
    return may_bank ? min64(a->block_rows, a->rows) * partial_size(a) : 0;
}

static thread_scratch take_thread_scratch(const attention_job *job, scratch_layout *layout) {
    const attention *a = &job->plan;
    const int64_t blocks = a->task_heads * job->head_blocks;
    thread_scratch s = {.buffers = take_buffers(a, layout)};
    s.blocks = scratch_take(layout, blocks * sizeof(row_block));
    s.vectors = scratch_take(layout, blocks * state_vectors(a, a->form) * VEC_BYTES);
    s.banks = scratch_take(layout, blocks * bank_size(a) * sizeof(double));
    s.lone_bank = scratch_take(layout, partial_size(a) * sizeof(double));
    s.lone = scratch_take(layout, sizeof(row_block));
    s.lone_vectors = scratch_take(layout, state_vectors(a, FORM_FEW) * VEC_BYTES);
    s.lone_partial = scratch_take(layout, (padded_width(a->k) + partial_size(a)) * sizeof(float));
    return s;
}

static thread_scratch scratch_of(const attention_job *job, int thread) {
    thread_scratch s =
        take_thread_scratch(job, &(scratch_layout){job->scratch + thread * job->thread_size, 0});
    s.thread = thread;
    return s;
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
    a->list_spans = scratch_take(&all, a->list ? a->q->ne[3] * sizeof(key_span) : 0);
    const int64_t partials = a->splits > 1 ? tensor_count(a->q, 1) * a->splits : 0;
    job->partials = scratch_take(&all, partials * partial_size(a) * sizeof(float));
    return all.size;
}

size_t attention_scratch(const sim_node *node, int threads) {
    attention_job job;
    return prepare(node, threads, NULL, &job);
}

static void give_memory(const attention *a, row_block *block, block_form form, vf32 *vectors,
                        double *bank) {
    block->bank = bank;
    block->form = form;
    block->q = vectors;
    block->sums = vectors + query_vectors(a, form);
}

/* Takes one row through the keys that it sees and no others, since 0 times NaN is not 0, and in
 * f32, since integers have no infinity. */
static void attend_alone(const attention *a, thread_scratch *s, attention_row row) {
    row_block *b = s->lone;
    give_memory(a, b, FORM_FEW, s->lone_vectors, s->lone_bank);
    b->rows = 1;
    b->places[0] = row;
    start_block(a, &s->buffers, b);
    for (int64_t first = b->begin; first < b->end; first += a->tile_keys) {
        if (gives_up(a, s->thread, first / a->tile_keys)) break;
        const int64_t count = min64(a->tile_keys, b->end - first);
        float terms[MAX_TILE_KEYS];
        mask_terms(a, b->maskings, first, count, terms);
        for (int64_t from = 0, to = 0; from < count; from = ++to) {
            while (to < count && terms[to] != -INFINITY) to++;
            if (to == from) continue;
            const key_tile tile = tile_of(a, row, first + from, to - from, s->buffers.listed);
            attend_tile(a, &s->buffers, &tile, b, 1);
        }
    }
    collect_block(a, b, s->lone_partial);
}

static void finish_row(const attention *a, thread_scratch *s, attention_row row, float *partials,
                       int64_t count) {
    const bool may_hide = a->mask || a->list || a->params[ATTENTION_CAUSAL];
    if (write_row(a, row, partials, count) || !(may_hide || a->form == FORM_CODED)) return;
    if (should_stop(a->team, s->thread)) return;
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
    int64_t begin, end;             /* of its keys */
    int64_t clear_begin, clear_end; /* of those that all its rows see */
} task;

static task start_task(const attention_job *job, thread_scratch *s, int64_t index) {
    const attention *a = &job->plan;
    task t = {.split = take_digit(&index, a->splits), .begin = a->keys, .clear_end = a->keys};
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
            const int64_t number = b - s->blocks;
            give_memory(a, b, a->form, s->vectors + number * state_vectors(a, a->form),
                        s->banks + number * bank_size(a));
            b->rows = (int)min64(a->block_rows, rows - done);
            for (int r = 0; r < b->rows; r++) {
                b->places[r] = (attention_row){index, head * a->group + member, query};
                if (++member == a->group) member = 0, query++;
            }
            start_block(a, &s->buffers, b);
            t.begin = min64(t.begin, b->begin);
            t.end = max64(t.end, b->end);
            t.clear_begin = max64(t.clear_begin, b->clear_begin);
            t.clear_end = min64(t.clear_end, b->clear_end);
        }
    }
    const int64_t share = round_up(ceil_div(max64(0, t.end - t.begin), a->splits), LINE_KEYS);
    t.begin += t.split * share;
    t.end = min64(t.end, t.begin + share);
    return t;
}

/* Only a tile that a block sees whole is rounded, so the keys that all rows see are cut apart from
 * the rest, and evenly. */
static int64_t tile_length(const attention *a, const task *t, int64_t first) {
    const int64_t clear = (min64(t->clear_end, t->end) - first) & -TILE_KEY_STEP;
    if (!a->rounds || first < t->clear_begin || clear < MIN_CLEAR_KEYS)
        return min64(a->tile_keys, t->end - first);
    return round_up(ceil_div(clear, ceil_div(clear, a->long_tile_keys)), TILE_KEY_STEP);
}

static void run_task(const attention_job *job, thread_scratch *s, int64_t index) {
    const attention *a = &job->plan;
    const task t = start_task(job, s, index);
    for (int64_t first = t.begin, turn = 0, keys; first < t.end; first += keys) {
        keys = tile_length(a, &t, first);
        key_tile tile = {0};
        for (int64_t head = 0; head < t.heads; head++) {
            if (gives_up(a, s->thread, turn++)) return;
            row_block *blocks = s->blocks + head * t.head_blocks;
            if (a->list || !head)
                tile = tile_of(a, *blocks->places, first, keys, s->buffers.listed);
            else
                tile.k.data += a->k->nb[2], tile.v.data += a->v->nb[2];
            if (!a->list) look_past(a, &tile, head, t.heads);
            attend_tile(a, &s->buffers, &tile, blocks, (int)t.head_blocks);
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
    thread_scratch s = scratch_of(job, thread);
    for (int64_t i = begin; i < end; i++) run_task(job, &s, i);
}

static void join_rows(const void *argument, int64_t begin, int64_t end, int thread) {
    const attention_job *job = argument;
    const attention *a = &job->plan;
    thread_scratch s = scratch_of(job, thread);
    for (int64_t i = begin; i < end; i++) {
        attention_row row = {.batch = i};
        row.query = take_digit(&row.batch, a->q->ne[1]);
        row.head = take_digit(&row.batch, a->q->ne[2]);
        finish_row(a, &s, row, partials_of(job, row), a->splits);
    }
}

sim_status run_attention(const sim_node *node, run_context *context) {
    attention_job job;
    prepare(node, context->team.threads, context->scratch, &job);
    attention *a = &job.plan;
    a->team = &context->team;
    find_spans(a);
    if (context->team.stopped) return SIM_OK;
    /* A cache is often masked far short of its end. */
    int64_t seen = a->mask ? 0 : a->keys;
    for (int64_t i = 0; i < span_count(a); i++)
        seen = max64(seen, a->spans[i].end - a->spans[i].begin);
    a->splits = max64(1, min64(a->splits, seen / a->split_keys));
    parallel_for(&context->team, task_count(a) * a->splits, a->grain, run_tasks, &job);
    if (a->splits > 1)
        parallel_for(&context->team, tensor_count(a->q, 1),
                     JOIN_PIECE / (a->splits * partial_size(a)), join_rows, &job);
    return SIM_OK;
}
