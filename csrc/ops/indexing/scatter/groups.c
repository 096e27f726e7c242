/* Sorts the rows' numbers by slot. Each slot's maximum is then found in L1 and written once. */
#include "kernels/row_maxima.h"
#include "ops/indexing/scatter/scatter.h"

enum { SORT_PIECE = 1 << 14, TASK_ELEMENTS = 1 << 15, ROW_ELEMENTS = 64 };

typedef struct {
    const scatter *s;
    cut rows, columns;
    /* For each part of the rows and each slot: its count of rows, then the next place in `list`. So
     * the last part's finally say where each slot's rows end. */
    int32_t *places, *list;
    bool placing;
} group_job;

static size_t prepare(const scatter *s, int threads, char *scratch, group_job *job) {
    const int64_t parts = min64(threads, s->rows / max64(SORT_PIECE, s->slots) + 1);
    *job = (group_job){.s = s,
                       .rows = cut_into(s->rows, parts),
                       .columns = cut_into(s->tail, ceil_div(s->tail, FLAT_CHUNK))};
    scratch_layout layout = {scratch, 0};
    job->places = scratch_take(&layout, job->rows.parts * s->slots * sizeof(int32_t));
    job->list = scratch_take(&layout, (s->rows + ROWS_AHEAD) * sizeof(int32_t));
    return layout.size;
}

static size_t scratch_size(const scatter *s, int threads) {
    group_job job;
    return prepare(s, threads, NULL, &job);
}

static void sort_parts(const void *argument, int64_t begin, int64_t end, int thread) {
    const group_job job = *(const group_job *)argument;
    const sim_tensor index = *job.s->node->src[INDEX];
    for (int64_t part = begin; part < end; part++) {
        int32_t *places = job.places + part * job.s->slots;
        if (!job.placing) memset(places, 0, job.s->slots * sizeof *places);
        const int64_t stop = min64(job.rows.whole, (part + 1) * job.rows.part);
        for (int64_t row = part * job.rows.part; row < stop; row++) {
            const int32_t place =
                places[index_at(index.type, (char *)index.data + row * index.nb[0])]++;
            if (job.placing) job.list[place] = (int32_t)row;
            if (!((row + 1) % POLLED_ELEMENTS) && should_stop(job.s->team, thread)) return;
        }
    }
}

static void counts_to_places(const group_job *job) {
    int32_t total = 0;
    for (int64_t slot = 0, slots = job->s->slots; slot < slots; slot++) {
        for (int64_t part = 0; part < job->rows.parts; part++) {
            const int32_t count = job->places[part * slots + slot];
            job->places[part * slots + slot] = total;
            total += count;
        }
    }
    memset(job->list + total, 0, ROWS_AHEAD * sizeof(int32_t));
}

/* For a row that the kernel cannot read where it lies. */
static void challenge_staged(const sim_tensor *t, int64_t first, int64_t count, int32_t row,
                             bool fresh, float *values, int32_t *winners) {
    _Alignas(CACHE_LINE) float staged[FLAT_CHUNK];
    const int32_t list[1 + ROWS_AHEAD] = {row};
    const char *data = (const char *)read_floats(t, first, count, staged);
    challenge_rows(&(listed_rows){data, TYPE_f32, 0, count, list, 1}, fresh, values, winners);
}

static void find_slot(const group_job *job, int64_t slot, int64_t column, int64_t columns,
                      float *values, int32_t *winners, int thread) {
    enum { POLLED_ROWS = 4 * POLLED_ELEMENTS / FLAT_CHUNK };
    const scatter *s = job->s;
    const sim_tensor *src = s->node->src[SRC];
    const int32_t *ends = job->places + (job->rows.parts - 1) * s->slots;
    const int32_t begin = slot ? ends[slot - 1] : 0, count = ends[slot] - begin,
                  *list = job->list + begin;
    for (int64_t done = 0; done < count; done += POLLED_ROWS) {
        if (done && should_stop(s->team, thread)) return;
        const int64_t stop = min64(count, done + POLLED_ROWS);
        if (rows_are_dense(&s->src) && s->src.ne[0] >= s->tail) {
            const listed_rows rows = {(char *)src->data + column * type_bytes(src->type),
                                      src->type,
                                      src->nb[src->rank - 1],
                                      columns,
                                      list + done,
                                      stop - done};
            challenge_rows(&rows, !done, values, winners);
        } else {
            for (int64_t i = done; i < stop; i++)
                challenge_staged(&s->src, list[i] * s->tail + column, columns, list[i], !i, values,
                                 winners);
        }
    }
    if (s->node->src[INITIAL])
        challenge_staged(&s->initial, slot * s->tail + column, columns, (int32_t)s->rows, !count,
                         values, winners);
    else if (!count)
        for (int64_t i = 0; i < columns; i += LANES)
            vf32_store(values + i, (vf32){0}),
                vu8_store(winners + i, (vu8)vi32_splat((int32_t)s->rows));
}

/* The items are the slots, for each part of the columns. Whole rows are stored several at a time.
 */
static void find_slots(const void *argument, int64_t begin, int64_t end, int thread) {
    const group_job *job = argument;
    const scatter *s = job->s;
    _Alignas(CACHE_LINE) float values[FLAT_CHUNK + LANES];
    _Alignas(CACHE_LINE) int32_t winners[FLAT_CHUNK + LANES];
    const int64_t most = job->columns.parts == 1 ? FLAT_CHUNK / s->tail : 1;
    for (int64_t slots; begin < end; begin += slots) {
        int64_t number = begin, columns;
        const int64_t slot = take_digit(&number, s->slots),
                      column = take_part(&number, job->columns, &columns);
        slots = min64(most, end - begin);
        for (int64_t i = 0; i < slots; i++)
            find_slot(job, slot + i, column, columns, values + i * columns, winners + i * columns,
                      thread);
        store_maxima(s, slot * s->tail + column, slots * columns, values, winners);
    }
}

static void run(const scatter *s, run_context *context) {
    group_job job;
    prepare(s, context->team.threads, context->scratch, &job);
    parallel_for(&context->team, job.rows.parts, 1, sort_parts, &job);
    if (context->team.stopped) return;
    counts_to_places(&job);
    job.placing = true;
    parallel_for(&context->team, job.rows.parts, 1, sort_parts, &job);
    const int64_t cost = (s->rows / s->slots + 3) * (job.columns.part + ROW_ELEMENTS);
    parallel_for(&context->team, job.columns.parts * s->slots, TASK_ELEMENTS / cost, find_slots,
                 &job);
}

const scatter_method scatter_by_groups = {scratch_size, run};
