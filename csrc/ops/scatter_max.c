/* SCATTER_MAX. A task keeps a table for some slots and columns, and meets some of the rows. Under a
 * device profile it meets them in that chip's pieces, once for the values and once for the rows. */
#include "kernels/scatter.h"
#include "ops/flat.h"
#include "ops/indices.h"
#include "ops/ops.h"

enum { SRC, INDEX, INITIAL, MAX_PIECES, ARGMAX_PIECES };
enum { VALUES, ARGMAX };
enum {
    NARROW = 8,
    LISTED = 1024,
    LEAD = 8,
    FETCHED_COLUMNS = 128,
    TASK_ELEMENTS = 1 << 15,
    ROWS_PER_SLOT = 2,
    COLUMNS_PER_SCAN = 64
};

typedef struct {
    int64_t row, rows, column, columns;
} piece;

/* The axes that one index covers. */
static int64_t tail_of(const sim_tensor *t) {
    int64_t tail = 1;
    for (int axis = 0; axis < t->rank - 1; axis++) tail *= t->ne[axis];
    return tail;
}

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *src = node->src[SRC], *index = node->src[INDEX],
                     *initial = node->src[INITIAL];
    const sim_tensor *values = node->dst[VALUES], *argmax = node->dst[ARGMAX];
    SUPPORT(type_is_float(src->type) && values->type == src->type &&
                (!initial || initial->type == src->type),
            "src is %s", type_name(src->type));
    SUPPORT(type_is_index(index->type) && type_is_index(argmax->type),
            "index is %s, not i32 or i64", type_name(index->type));
    REQUIRE(src->rank && index->rank == 1 && index->ne[0] == src->ne[src->rank - 1] &&
                index->ne[0] <= INT32_MAX,
            "there must be one index for each row of src, and fewer than 2^31");
    REQUIRE(values->rank == src->rank && tail_of(values) == tail_of(src) &&
                same_shape(values, argmax, 0) && (!initial || same_shape(values, initial, 0)),
            "the outputs and initial must have rows like those of src");
    for (int i = MAX_PIECES; i <= ARGMAX_PIECES; i++) {
        const sim_tensor *pieces = node->src[i];
        REQUIRE(!pieces == !node->src[MAX_PIECES] &&
                    (!pieces ||
                     (pieces->type == TYPE_i64 && pieces->ne[0] == 4 && is_contiguous(pieces))),
                "each pass needs a list of pieces, of four i64 each");
    }
    return SIM_OK;
}

typedef struct {
    int64_t whole, part, parts;
} cut;

INLINE cut cut_into(int64_t whole, int64_t parts) {
    const int64_t part = max64(1, ceil_div(whole, parts));
    return (cut){whole, part, max64(1, ceil_div(whole, part))};
}

typedef struct {
    const sim_node *node;
    sim_tensor src, initial, values, argmax; /* flattened */
    cut rows, slots, columns;
    int64_t table_size; /* in entries */
    maximum *tables;    /* one for each thread, or for each part of the rows */
} scatter_job;

/* Where slots are few, threads take rows and join their tables. Otherwise they take columns and
 * slots, and each looks through the whole index. */
static scatter_job plan(const sim_node *node, int threads) {
    const sim_tensor *src = node->src[SRC];
    const int64_t rows = src->ne[src->rank - 1], slots = node->dst[VALUES]->ne[src->rank - 1],
                  tail = tail_of(src);
    const int64_t shares = min64(threads, ceil_div((rows + slots) * (tail + 2), TASK_ELEMENTS));
    const cache_sizes *caches = cpu_caches();
    const bool by_rows = tail <= FLAT_CHUNK && rows >= ROWS_PER_SLOT * slots * shares;
    scatter_job job = {.node = node,
                       .rows = cut_into(rows, by_rows ? shares : 1),
                       .columns = cut_into(tail, ceil_div(tail, FLAT_CHUNK))};
    const int64_t fitting = ceil_div(slots * job.columns.part * sizeof(maximum), caches->l2 / 2);
    const int64_t parts = min64(fitting, shares * ceil_div(job.columns.part, COLUMNS_PER_SCAN));
    job.slots =
        cut_into(slots, by_rows ? 1 : round_up(parts, job.columns.parts % shares ? shares : 1));
    job.table_size = round_up((job.slots.part + 1) * job.columns.part, CACHE_LINE);
    return job;
}

static size_t scratch_size(const sim_node *node, int threads) {
    const scatter_job job = plan(node, threads);
    const bool alone = job.slots.parts * job.columns.parts == 1;
    return (alone ? job.rows.parts : threads) * job.table_size * sizeof(maximum);
}

typedef struct {
    const scatter_job *job;
    maxima table;
    int64_t column;
    bool notes_rows;
} task;

static void meet_narrow(const task *t, piece p) {
    const scatter_job *job = t->job;
    const sim_tensor *index = job->node->src[INDEX];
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
            read_floats(&job->src, row * tail + p.column, rows.rows * p.columns, staged));
    }
}

static void meet_wide(const task *t, piece p) {
    const scatter_job *job = t->job;
    const sim_tensor *index = job->node->src[INDEX], *src = job->node->src[SRC];
    const int size = type_bytes(src->type);
    const int64_t tail = job->columns.whole, fetched = min64(p.columns, FETCHED_COLUMNS),
                  row_stride = src->nb[src->rank - 1];
    const bool dense = rows_are_dense(&job->src) && job->src.ne[0] >= tail;
    const char *first = (char *)src->data + p.column * size;
    struct {
        int64_t row;
        maximum *entries;
    } list[LISTED], *end;
    _Alignas(CACHE_LINE) float staged[FLAT_CHUNK];
    for (int64_t row = p.row; row < p.row + p.rows;) {
        for (end = list; row < p.row + p.rows && end < list + LISTED; row++) {
            const uint64_t slot = index_at(index->type, (char *)index->data + row * index->nb[0]) -
                                  t->table.first_slot;
            end->row = row;
            end->entries =
                (maximum *)((uintptr_t)t->table.entries +
                            (slot * t->table.width + p.column - t->column) * sizeof(maximum));
            end += slot < (uint64_t)t->table.slots;
        }
        for (__typeof__(end) at = list; at < end; at++) {
            for (int64_t i = 0; at + LEAD < end && i < fetched + 7; i += 8) {
                fetch_line(at[LEAD].entries + i);
                fetch_line(first + at[LEAD].row * row_stride + i * size);
            }
            const float *values =
                dense && src->type == TYPE_f32
                    ? (const float *)(first + at->row * row_stride)
                    : read_floats(&job->src, at->row * tail + p.column, p.columns, staged);
            challenge_row(at->entries, values, (int32_t)(t->notes_rows ? at->row : job->rows.whole),
                          p.columns);
        }
    }
}

static void run_pass(const task *t, piece own, const sim_tensor *pieces) {
    for (int64_t i = 0; i < (pieces ? tensor_count(pieces, 1) : 1); i++) {
        const piece given = pieces ? ((const piece *)pieces->data)[i] : own;
        piece p = {.row = max64(own.row, given.row), .column = max64(own.column, given.column)};
        p.rows = min64(own.row + own.rows, given.row + given.rows) - p.row;
        p.columns = min64(own.column + own.columns, given.column + given.columns) - p.column;
        if (p.rows > 0 && p.columns > 0)
            (t->job->columns.whole < NARROW ? meet_narrow : meet_wide)(t, p);
    }
}

/* Writes entries that are consecutive in the result, from its element `first` on. */
static void store_run(const scatter_job *job, maximum *entries, int64_t first, int64_t count) {
    const sim_tensor *argmax = &job->argmax;
    _Alignas(CACHE_LINE) float staged[FLAT_CHUNK];
    _Alignas(CACHE_LINE) int64_t rows[FLAT_CHUNK];
    for (int64_t part = 1; part < job->rows.parts; part++)
        join_maxima(entries, entries + part * job->table_size, count);
    if (job->node->src[INITIAL])
        challenge_row(entries, read_floats(&job->initial, first, count, staged),
                      (int32_t)job->rows.whole, count);
    float *values = floats_place(&job->values, first, count, staged);
    read_maxima(entries, values, rows, job->rows.whole, count);
    write_floats(&job->values, first, count, values);
    for (int64_t done = 0, part; done < count; done += part) {
        part = min64(count - done, argmax->ne[0] - (first + done) % argmax->ne[0]);
        store_indices(argmax->type, rows + done, tensor_at(argmax, 0, first + done), argmax->nb[0],
                      part);
    }
}

static void store_table(const task *t) {
    const int64_t width = t->table.width, tail = t->job->columns.whole,
                  total = t->table.slots * width;
    const int64_t run = width == tail ? FLAT_CHUNK : width;
    for (int64_t at = 0; at < total; at += run)
        store_run(t->job, t->table.entries + at,
                  (t->table.first_slot + at / width) * tail + t->column + at % width,
                  min64(run, total - at));
}

static void store_joined(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const scatter_job *job = argument;
    for (; begin < end; begin += FLAT_CHUNK)
        store_run(job, job->tables + begin, begin, min64(FLAT_CHUNK, end - begin));
}

/* Takes a digit off a task's number, and gives that part's start and length. */
INLINE int64_t take_part(int64_t *number, cut c, int64_t *length) {
    const int64_t first = take_digit(number, c.parts) * c.part;
    *length = min64(c.part, c.whole - first);
    return first;
}

static void run_tasks(const void *argument, int64_t begin, int64_t end, int thread) {
    const scatter_job *job = argument;
    const sim_node *node = job->node;
    for (int64_t i = begin; i < end; i++) {
        task t = {.job = job,
                  .table.entries =
                      job->tables + (job->rows.parts > 1 ? i : thread) * job->table_size};
        int64_t number = i;
        piece own;
        own.row = take_part(&number, job->rows, &own.rows);
        t.table.first_slot = take_part(&number, job->slots, &t.table.slots);
        t.column = own.column = take_part(&number, job->columns, &own.columns);
        t.table.width = own.columns;
        for (int64_t j = 0, size = job->table_size; j < size; j++) t.table.entries[j] = NO_MAXIMUM;
        if (node->src[MAX_PIECES]) run_pass(&t, own, node->src[MAX_PIECES]);
        t.notes_rows = true;
        run_pass(&t, own, node->src[ARGMAX_PIECES]);
        if (job->rows.parts == 1) store_table(&t);
    }
}

static sim_status check_pieces(const scatter_job *job, const sim_tensor *pieces, sim_error *error) {
    for (int64_t i = 0; pieces && i < tensor_count(pieces, 1); i++) {
        const piece p = ((const piece *)pieces->data)[i];
        REQUIRE((p.row | p.rows | p.column | p.columns) >= 0 && p.rows <= job->rows.whole - p.row &&
                    p.columns <= job->columns.whole - p.column,
                "a piece lies outside src");
    }
    return SIM_OK;
}

static sim_status check_values(const sim_node *node, run_context *context) {
    const sim_tensor *values = node->dst[VALUES];
    return check_indices(node->src[INDEX], 0, values->ne[values->rank - 1], context);
}

static sim_status run(const sim_node *node, run_context *context) {
    scatter_job job = plan(node, context->team.threads);
    sim_status status = SIM_OK;
    for (int i = MAX_PIECES; i <= ARGMAX_PIECES && !status; i++)
        status = check_pieces(&job, node->src[i], context->error);
    if (status) return status;
    job.src = flattened(node->src[SRC]);
    if (node->src[INITIAL]) job.initial = flattened(node->src[INITIAL]);
    job.values = flattened(node->dst[VALUES]);
    job.argmax = flattened(node->dst[ARGMAX]);
    job.tables = (maximum *)context->scratch;
    parallel_for(&context->team, job.rows.parts * job.slots.parts * job.columns.parts, 1, run_tasks,
                 &job);
    if (job.rows.parts > 1)
        parallel_for(&context->team, job.slots.whole * job.columns.whole, TASK_ELEMENTS / 2,
                     store_joined, &job);
    return SIM_OK;
}

const op_spec op_scatter_max = {
    .name = "SCATTER_MAX",
    .sources = {[SRC] = "src",
                [INDEX] = "index",
                [INITIAL] = "initial",
                [MAX_PIECES] = "max_pieces",
                [ARGMAX_PIECES] = "argmax_pieces"},
    .optional_sources = 3,
    .extra_outputs = 1,
    .check = check,
    .check_values = check_values,
    .scratch_size = scratch_size,
    .run = run,
};
