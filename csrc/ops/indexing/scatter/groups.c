/* Sorts the rows' numbers by slot. Each slot's maximum is then found in L1 and written once. */
#include "kernels/row_maxima.h"
#include "ops/indexing/scatter/scatter.h"

enum { SORT_PIECE = 1 << 14, ROW_ELEMENTS = 64 };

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

/* One slot's maxima in some of the columns. */
typedef struct {
    const scatter *s;
    int64_t column, columns;
    running_maxima running;
} slot_part;

/* Whether the kernel can read the rows of a flattened tensor where they lie. */
static bool has_dense_rows(const scatter *s, const sim_tensor *flat) {
    return rows_are_dense(flat) && flat->ne[0] >= s->tail;
}

static void challenge(slot_part *p, listed_rows rows, const final_maxima *final) {
    rows.columns = p->columns;
    rows.continues = p->column + p->columns < p->s->tail;
    challenge_rows(&rows, &p->running, final);
    p->running.started = true;
}

/* Row `row` of a flattened tensor, under the number `number`. */
static void challenge_one(slot_part *p, const sim_tensor *flat, int64_t row, int64_t number,
                          const final_maxima *final) {
    _Alignas(CACHE_LINE) float staged[FLAT_CHUNK];
    const int32_t list[1 + ROWS_AHEAD] = {(int32_t)number};
    const int64_t first = row * p->s->tail + p->column;
    listed_rows rows = {tensor_at(flat, 0, first), flat->type, .list = list, .count = 1};
    if (!has_dense_rows(p->s, flat)) {
        rows.data = (const char *)read_floats(flat, first, p->columns, staged);
        rows.type = TYPE_f32;
    }
    challenge(p, rows, final);
}

static void find_slot(const group_job *job, int64_t slot, slot_part *p, const final_maxima *final,
                      int thread) {
    enum { POLLED_ROWS = 4 * POLLED_ELEMENTS / FLAT_CHUNK };
    static const float zeros[FLAT_CHUNK];
    const scatter *s = job->s;
    const sim_tensor *src = s->node->src[SRC], *initial = s->node->src[INITIAL];
    const int32_t *ends = job->places + (job->rows.parts - 1) * s->slots;
    const int32_t begin = slot ? ends[slot - 1] : 0, count = ends[slot] - begin,
                  *list = job->list + begin;
    for (int64_t done = 0; done < count; done += POLLED_ROWS) {
        if (done && should_stop(s->team, thread)) return;
        const int64_t stop = min64(count, done + POLLED_ROWS);
        if (has_dense_rows(s, &s->src))
            challenge(p,
                      (listed_rows){(char *)src->data + p->column * type_bytes(src->type),
                                    src->type, src->nb[src->rank - 1], .list = list + done,
                                    .count = stop - done},
                      stop == count && !initial ? final : NULL);
        else
            for (int64_t i = done; i < stop; i++) challenge_one(p, &s->src, list[i], list[i], NULL);
    }
    if (initial) {
        challenge_one(p, &s->initial, slot, s->rows, final);
    } else if (!count) {
        const int32_t no_row[1 + ROWS_AHEAD] = {(int32_t)s->rows};
        challenge(p, (listed_rows){(const char *)zeros, src->type, .list = no_row, .count = 1},
                  final);
    }
}

/* Whether the kernel can write the results in their places. */
static bool stores_directly(const scatter *s) {
    return !s->streams && has_dense_rows(s, &s->src) && has_dense_rows(s, &s->values) &&
           has_dense_rows(s, &s->argmax) &&
           (!s->node->src[INITIAL] || has_dense_rows(s, &s->initial));
}

/* The items are the parts of the columns, for each slot. Where results are staged, whole rows are
 * stored several at a time. */
static void find_slots(const void *argument, int64_t begin, int64_t end, int thread) {
    const group_job *job = argument;
    const scatter *s = job->s;
    _Alignas(CACHE_LINE) float values[FLAT_CHUNK + LANES];
    _Alignas(CACHE_LINE) int32_t winners[FLAT_CHUNK + LANES];
    const bool direct = stores_directly(s);
    const int64_t most = job->columns.parts == 1 ? FLAT_CHUNK / s->tail : 1;
    for (int64_t slots; begin < end; begin += slots) {
        int64_t number = begin, columns;
        const int64_t column = take_part(&number, job->columns, &columns), slot = number;
        const int64_t first = slot * s->tail + column;
        slots = min64(most, end - begin);
        for (int64_t i = 0, at = 0; i < slots; i++, at += columns) {
            const final_maxima final = {tensor_at(&s->values, 0, first + at),
                                        tensor_at(&s->argmax, 0, first + at), s->argmax.type};
            slot_part part = {s, column, columns, {values + at, winners + at, false}};
            find_slot(job, slot + i, &part, direct ? &final : NULL, thread);
        }
        if (!direct) store_maxima(s, first, slots * columns, values, winners);
    }
    vec_stream_fence();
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
