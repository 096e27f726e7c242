/* A task keeps a table for some slots and columns, and meets some of the rows in their order. Under
 * a device profile it meets them in that chip's pieces, once for the values and once for the rows.
 */
#include "kernels/scatter.h"
#include "ops/indexing/scatter/scatter.h"

enum { ROWS_PER_SLOT = 2 };

typedef struct {
    const scatter *s;
    cut rows, slots, columns;
    int64_t table_size; /* in entries */
    maximum *tables;    /* one for each thread, or for each part of the rows */
} scatter_job;

/* Where slots are few, threads take rows and join their tables. Otherwise they take columns and
 * slots, and each looks through the whole index. */
static scatter_job plan(const scatter *s, int threads) {
    const int64_t rows = s->rows, slots = s->slots, tail = s->tail;
    const int64_t shares = min64(threads, ceil_div((rows + slots) * (tail + 2), TASK_ELEMENTS));
    const bool by_rows = tail <= FLAT_CHUNK && rows >= ROWS_PER_SLOT * slots * shares;
    scatter_job job = {.s = s,
                       .rows = cut_into(rows, by_rows ? shares : 1),
                       .columns = cut_into(tail, ceil_div(tail, FLAT_CHUNK))};
    job.slots = cut_into(slots, by_rows || job.columns.parts % shares == 0 ? 1 : shares);
    job.table_size = round_up((job.slots.part + 1) * job.columns.part, CACHE_LINE);
    return job;
}

static size_t scratch_size(const scatter *s, int threads) {
    const scatter_job job = plan(s, threads);
    const bool alone = job.slots.parts * job.columns.parts == 1;
    return (alone ? job.rows.parts : threads) * job.table_size * sizeof(maximum);
}

typedef struct {
    const scatter_job *job;
    maxima table;
    int64_t column;
    bool notes_rows;
    int thread;
} task;

static void meet_narrow(const task *t, piece p) {
    const scatter_job *job = t->job;
    const sim_tensor *index = job->s->node->src[INDEX];
    const int64_t tail = job->columns.whole,
                  step = p.columns == tail ? MAX_NARROW_VALUES / tail : 1;
    maxima table = t->table;
    table.entries += p.column;
    float staged[MAX_NARROW_VALUES];
    for (int64_t row = p.row; row < p.row + p.rows; row += step) {
        const scattered_rows rows = {tensor_at(index, 0, row),
                                     index->nb[0],
                                     index->type,
                                     (int32_t)(t->notes_rows ? row : job->rows.whole),
                                     t->notes_rows,
                                     min64(step, p.row + p.rows - row),
                                     p.columns};
        challenge_narrow(
            &table, &rows,
            read_floats(&job->s->src, row * tail + p.column, rows.rows * p.columns, staged));
    }
}

static void meet_wide(const task *t, piece p) {
    const scatter *s = t->job->s;
    const sim_tensor *index = s->node->src[INDEX];
    _Alignas(CACHE_LINE) float staged[FLAT_CHUNK];
    for (int64_t row = p.row; row < p.row + p.rows; row++) {
        const int64_t slot =
            index_at(index->type, (char *)index->data + row * index->nb[0]) - t->table.first_slot;
        if (slot < 0 || slot >= t->table.slots) continue;
        challenge_row(t->table.entries + slot * t->table.width + p.column - t->column,
                      read_floats(&s->src, row * s->tail + p.column, p.columns, staged),
                      (int32_t)(t->notes_rows ? row : s->rows), p.columns);
    }
}

static void run_pass(const task *t, piece own, const sim_tensor *pieces) {
    for (int64_t i = 0; i < (pieces ? tensor_count(pieces, 1) : 1); i++) {
        const piece given = pieces ? ((const piece *)pieces->data)[i] : own;
        piece p = {.row = max64(own.row, given.row), .column = max64(own.column, given.column)};
        p.rows = min64(own.row + own.rows, given.row + given.rows) - p.row;
        p.columns = min64(own.column + own.columns, given.column + given.columns) - p.column;
        for (int64_t left = p.rows; left > 0 && p.columns > 0; p.row += p.rows) {
            left -= p.rows = min64(left, POLLED_ELEMENTS / p.columns);
            (t->job->columns.whole < NARROW ? meet_narrow : meet_wide)(t, p);
            if (left && should_stop(t->job->s->team, t->thread)) return;
        }
    }
}

/* Writes entries that are consecutive in the result, from its element `first` on. */
static void store_run(const scatter_job *job, maximum *entries, int64_t first, int64_t count) {
    const scatter *s = job->s;
    _Alignas(CACHE_LINE) float staged[FLAT_CHUNK];
    _Alignas(CACHE_LINE) int32_t rows[FLAT_CHUNK];
    for (int64_t part = 1; part < job->rows.parts; part++)
        join_maxima(entries, entries + part * job->table_size, count);
    if (s->node->src[INITIAL])
        challenge_row(entries, read_floats(&s->initial, first, count, staged), (int32_t)s->rows,
                      count);
    float *values = s->streams ? staged : floats_place(&s->values, first, count, staged);
    read_maxima(entries, values, rows, (int32_t)s->rows, count);
    store_maxima(s, first, count, values, rows);
}

static void store_table(const task *t) {
    const int64_t width = t->table.width, tail = t->job->columns.whole,
                  total = t->table.slots * width;
    const int64_t run = width == tail ? FLAT_CHUNK : width;
    for (int64_t at = 0; at < total; at += run) {
        if (at % POLLED_ELEMENTS < run && at && should_stop(t->job->s->team, t->thread)) return;
        store_run(t->job, t->table.entries + at,
                  (t->table.first_slot + at / width) * tail + t->column + at % width,
                  min64(run, total - at));
    }
}

static void store_joined(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const scatter_job *job = argument;
    for (; begin < end; begin += FLAT_CHUNK)
        store_run(job, job->tables + begin, begin, min64(FLAT_CHUNK, end - begin));
    vec_stream_fence();
}

static void run_tasks(const void *argument, int64_t begin, int64_t end, int thread) {
    const scatter_job *job = argument;
    const sim_node *node = job->s->node;
    for (int64_t i = begin; i < end; i++) {
        task t = {.job = job,
                  .thread = thread,
                  .table.entries =
                      job->tables + (job->rows.parts > 1 ? i : thread) * job->table_size};
        int64_t number = i;
        piece own;
        own.row = take_part(&number, job->rows, &own.rows);
        t.table.first_slot = take_part(&number, job->slots, &t.table.slots);
        t.column = own.column = take_part(&number, job->columns, &own.columns);
        t.table.width = own.columns;
        for (int64_t j = 0; j < job->table_size;) {
            if (j && should_stop(job->s->team, thread)) return;
            for (const int64_t stop = min64(j + POLLED_ELEMENTS, job->table_size); j < stop; j++)
                t.table.entries[j] = NO_MAXIMUM;
        }
        if (node->src[MAX_PIECES]) run_pass(&t, own, node->src[MAX_PIECES]);
        t.notes_rows = true;
        run_pass(&t, own, node->src[ARGMAX_PIECES]);
        if (job->rows.parts == 1) store_table(&t);
    }
    vec_stream_fence();
}

static void run(const scatter *s, run_context *context) {
    scatter_job job = plan(s, context->team.threads);
    job.tables = (maximum *)context->scratch;
    parallel_for(&context->team, job.rows.parts * job.slots.parts * job.columns.parts, 1, run_tasks,
                 &job);
    if (job.rows.parts > 1)
        parallel_for(&context->team, s->slots * s->tail, TASK_ELEMENTS / 2, store_joined, &job);
}

const scatter_method scatter_by_tables = {scratch_size, run};
