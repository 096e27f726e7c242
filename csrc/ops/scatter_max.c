/* SCATTER_MAX. A task owns some slots and columns of the result, and meets their rows in order, so
 * no tie depends on the threads. Under a device profile it meets them in that chip's pieces. */
#include "kernels/scatter.h"
#include "ops/flat.h"
#include "ops/indices.h"
#include "ops/ops.h"

enum { SRC, INDEX, INITIAL, MAX_PIECES, ARGMAX_PIECES };
enum { VALUES, ARGMAX };
enum { LISTED = 1024, TASK_ELEMENTS = 1 << 15, COLUMNS_PER_SCAN = 8 };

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
    const sim_node *node;
    sim_tensor src, initial, values, argmax; /* flattened */
    bool dense;                              /* each row of src */
    int64_t rows, tail, slots;
    int64_t task_slots, slot_tasks, task_columns, column_tasks;
    size_t array_size; /* of a table's values, or of its rows */
    char *scratch;
} scatter_job;

/* Tables that stay in cache pay for the scans of the index that they add only when rows are wide.
 */
static scatter_job plan(const sim_node *node, int threads) {
    const sim_tensor *src = node->src[SRC];
    scatter_job job = {.node = node,
                       .rows = src->ne[src->rank - 1],
                       .tail = tail_of(src),
                       .slots = node->dst[VALUES]->ne[src->rank - 1]};
    const int64_t shares =
        min64(threads, ceil_div((job.rows + job.slots) * (job.tail + 4), TASK_ELEMENTS));
    const int64_t wanted = max64(ceil_div(job.tail, FLAT_CHUNK),
                                 min64(ceil_div(4 * shares, job.slots), job.tail / 64));
    job.task_columns = min64(job.tail, round_up(ceil_div(job.tail, wanted), LANES));
    job.column_tasks = ceil_div(job.tail, job.task_columns);
    const int64_t fitting = ceil_div(8 * job.slots * job.task_columns, cpu_caches()->l2 / 2);
    const int64_t parts = min64(fitting, shares * ceil_div(job.task_columns, COLUMNS_PER_SCAN));
    job.task_slots = ceil_div(job.slots, round_up(parts, job.column_tasks % shares ? shares : 1));
    job.slot_tasks = ceil_div(job.slots, job.task_slots);
    job.array_size = round_up(4 * (job.task_slots * job.task_columns + LANES), CACHE_LINE);
    return job;
}

static size_t scratch_size(const sim_node *node, int threads) {
    return threads * 2 * plan(node, threads).array_size;
}

typedef struct {
    const scatter_job *job;
    maxima table;
    int64_t slot, slots, column;
} task;

INLINE int64_t list_rows(int type, const task *t, int64_t row, int64_t end, challenger *list) {
    const sim_tensor *index = t->job->node->src[INDEX];
    const int64_t stride = index->nb[0], first = t->slot, slots = t->slots;
    int64_t count = 0;
    for (const char *entry = tensor_at(index, 0, row); row < end; row++, entry += stride) {
        const int64_t slot = index_at(type, entry) - first;
        list[count] = (challenger){(int32_t)row, slot};
        count += (uint64_t)slot < (uint64_t)slots;
    }
    return count;
}

static void meet_piece(const task *t, piece p) {
    const scatter_job *job = t->job;
    const sim_tensor *src = job->node->src[SRC];
    const int64_t first = max64(p.column, t->column);
    const int64_t columns = min64(p.column + p.columns, t->column + t->table.width) - first;
    const int size = type_bytes(src->type);
    const matrix_block rows = {(char *)src->data + first * size, src->type, job->rows, columns,
                               src->nb[src->rank - 1],           size};
    challenger list[LISTED];
    for (int64_t row = p.row; columns > 0 && row < p.row + p.rows; row += LISTED) {
        const int64_t end = min64(row + LISTED, p.row + p.rows);
        const int64_t count = job->node->src[INDEX]->type == TYPE_i32
                                  ? list_rows(TYPE_i32, t, row, end, list)
                                  : list_rows(TYPE_i64, t, row, end, list);
        if (job->dense) challenge_maxima(&t->table, first - t->column, &rows, list, count);
        for (int64_t i = 0; !job->dense && i < count; i++) {
            float staged[FLAT_CHUNK];
            const float *one =
                read_floats(&job->src, list[i].row * job->tail + first, columns, staged);
            challenge_maxima(&t->table, first - t->column,
                             &(matrix_block){(char *)one, TYPE_f32, 1, columns, 0, 4}, list + i, 1);
        }
    }
}

/* The maxima that are in the table stay, and each goes to the first row that reaches it. */
static void run_pass(const task *t, const sim_tensor *pieces) {
    for (int64_t i = 0; i < t->slots * t->table.width; i++) t->table.rows[i] = t->table.unset;
    if (!pieces) return meet_piece(t, (piece){0, t->job->rows, 0, t->job->tail});
    for (int64_t i = 0; i < tensor_count(pieces, 1); i++)
        meet_piece(t, ((const piece *)pieces->data)[i]);
}

static void load_run(const task *t, int64_t at, int64_t first, int64_t count) {
    float *values = t->table.values + at;
    const float *initial = read_floats(&t->job->initial, first, count, values);
    if (initial != values) memcpy(values, initial, count * sizeof(float));
}

static void store_run(const task *t, int64_t at, int64_t first, int64_t count) {
    const sim_tensor *argmax = &t->job->argmax;
    float *restrict values = t->table.values + at;
    const int32_t *restrict rows = t->table.rows + at, unset = t->table.unset;
    int64_t wide[FLAT_CHUNK];
    for (int64_t i = 0; i < count; i++) wide[i] = rows[i];
    if (!t->job->node->src[INITIAL])
        for (int64_t i = 0; i < count; i++) values[i] = rows[i] == unset ? 0 : values[i];
    write_floats(&t->job->values, first, count, values);
    for (int64_t done = 0, part; done < count; done += part) {
        part = min64(count - done, argmax->ne[0] - (first + done) % argmax->ne[0]);
        store_indices(argmax->type, wide + done, tensor_at(argmax, 0, first + done), argmax->nb[0],
                      part);
    }
}

/* Goes through the table in runs that are consecutive in the result too. */
static void for_each_run(const task *t,
                         void (*action)(const task *, int64_t at, int64_t first, int64_t count)) {
    const int64_t width = t->table.width, tail = t->job->tail, total = t->slots * width;
    const int64_t run = width == tail ? FLAT_CHUNK : width;
    for (int64_t at = 0; at < total; at += run)
        action(t, at, (t->slot + at / width) * tail + t->column + at % width,
               min64(run, total - at));
}

static void run_tasks(const void *argument, int64_t begin, int64_t end, int thread) {
    const scatter_job *job = argument;
    const sim_node *node = job->node;
    char *own = job->scratch + thread * 2 * job->array_size;
    for (int64_t i = begin; i < end; i++) {
        task t = {job,
                  {(float *)own, (int32_t *)(own + job->array_size), 0, (int32_t)job->rows},
                  i % job->slot_tasks * job->task_slots,
                  0,
                  i / job->slot_tasks * job->task_columns};
        t.slots = min64(job->task_slots, job->slots - t.slot);
        t.table.width = min64(job->task_columns, job->tail - t.column);
        if (node->src[INITIAL])
            for_each_run(&t, load_run);
        else
            for (int64_t j = 0; j < t.slots * t.table.width; j += LANES)
                vf32_store(t.table.values + j, vf32_splat(-INFINITY));
        run_pass(&t, node->src[MAX_PIECES]);
        if (node->src[ARGMAX_PIECES]) run_pass(&t, node->src[ARGMAX_PIECES]);
        for_each_run(&t, store_run);
    }
}

static sim_status check_pieces(const scatter_job *job, const sim_tensor *pieces, sim_error *error) {
    for (int64_t i = 0; pieces && i < tensor_count(pieces, 1); i++) {
        const piece p = ((const piece *)pieces->data)[i];
        REQUIRE((p.row | p.rows | p.column | p.columns) >= 0 && p.rows <= job->rows - p.row &&
                    p.columns <= job->tail - p.column,
                "a piece lies outside src");
    }
    return SIM_OK;
}

static sim_status run(const sim_node *node, run_context *context) {
    scatter_job job = plan(node, context->team.threads);
    sim_status status = check_indices(node->src[INDEX], 0, job.slots, context);
    for (int i = MAX_PIECES; i <= ARGMAX_PIECES && !status; i++)
        status = check_pieces(&job, node->src[i], context->error);
    if (status) return status;
    job.src = flattened(node->src[SRC]);
    job.dense = job.tail == 1 || (rows_are_dense(&job.src) && job.src.ne[0] >= job.tail);
    if (node->src[INITIAL]) job.initial = flattened(node->src[INITIAL]);
    job.values = flattened(node->dst[VALUES]);
    job.argmax = flattened(node->dst[ARGMAX]);
    job.scratch = context->scratch;
    parallel_for(&context->team, job.slot_tasks * job.column_tasks, 1, run_tasks, &job);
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
    .scratch_size = scratch_size,
    .run = run,
};
