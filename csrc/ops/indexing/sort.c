/* ARGSORT and TOP_K: the positions of a row's elements in order, or of its largest few. Threads
 * take whole rows when there are enough, and otherwise share each row. */
#include "kernels/order.h"
#include "ops/flat.h"
#include "ops/indexing/sort/select.h"
#include "ops/indices.h"
#include "ops/ops.h"

enum { DESCENDING };
/* Of a shared row, TOP_K first finds the best of each segment, which is many times k long. */
enum { PIECE_KEYS = 2048, SEGMENT_KEYS = 1 << 15, SEGMENT_PER_WANTED = 16, LONGEST_OWN = 1 << 20 };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[0], *out = node->dst[0];
    SUPPORT(type_is_float(x->type) || x->type == TYPE_i32, "no kernel sorts %s",
            type_name(x->type));
    SUPPORT(type_is_index(out->type), "the output is %s, not i32 or i64", type_name(out->type));
    SUPPORT(x->ne[0] <= INT32_MAX, "rows of x have 2^31 elements or more");
    const int first_kept = node->op == OP_top_k ? 1 : 0; /* TOP_K shortens the rows */
    REQUIRE(same_shape(x, out, first_kept) && out->ne[0] <= x->ne[0],
            "the output must have a row for each row of x, and no longer");
    return SIM_OK;
}

typedef struct {
    int32_t *keys;
    sort_memory sort;
} workspace;

typedef struct {
    sim_tensor x; /* flattened, with i32 read as f32's bits */
    const sim_tensor *out;
    bool are_floats, descending, shares_rows;
    int64_t length, wanted;
    int64_t batch;             /* rows whose keys a thread makes at once */
    int64_t segment, segments; /* of a shared row; none where that would not shorten it */
    char *own;                 /* a workspace for each thread */
    size_t own_size;
    int64_t row;      /* the shared one */
    workspace shared; /* its keys are the row's, or the best of its segments' */
    int32_t *origins; /* of those best */
} sort_job;

static workspace take_workspace(scratch_layout *layout, int64_t length, int64_t rows) {
    int32_t *keys = scratch_take(layout, (length * rows + LANES) * sizeof *keys);
    return (workspace){keys, take_sort_memory(layout, length)};
}

static workspace own_workspace(const sort_job *job, scratch_layout *layout) {
    return take_workspace(layout, job->shares_rows ? 2 * job->segment : job->length, job->batch);
}

static int64_t shared_keys(const sort_job *job) {
    return job->segments ? job->segments * job->wanted : job->length;
}

static sort_job plan(const sim_node *node, int threads, scratch_layout *layout) {
    const sim_tensor *x = node->src[0];
    sort_job job = {.x = flattened(x),
                    .out = node->dst[0],
                    .are_floats = x->type != TYPE_i32,
                    .descending = node->op == OP_top_k || node->params[DESCENDING],
                    .length = x->ne[0],
                    .wanted = node->dst[0]->ne[0],
                    .batch = max64(1, PIECE_KEYS / x->ne[0])};
    if (!job.are_floats) job.x.type = TYPE_f32;
    job.shares_rows = job.length > LONGEST_OWN ||
                      (job.length >= 2 * SEGMENT_KEYS && tensor_count(x, 1) < threads);
    const int64_t segment = max64(SEGMENT_KEYS, SEGMENT_PER_WANTED * job.wanted);
    if (job.shares_rows && job.length >= 2 * segment && segment <= LONGEST_OWN)
        job.segments = job.length / segment, job.segment = segment;
    scratch_layout one = {0};
    own_workspace(&job, &one);
    job.own = scratch_take(layout, threads * (job.own_size = one.size));
    if (!job.shares_rows) return job;
    job.shared = take_workspace(layout, shared_keys(&job), 1);
    job.origins = scratch_take(layout, job.segments * job.wanted * sizeof *job.origins);
    return job;
}

static size_t scratch_size(const sim_node *node, int threads) {
    scratch_layout layout = {0};
    plan(node, threads, &layout);
    return layout.size;
}

static workspace workspace_of(const sort_job *job, int thread) {
    return own_workspace(job, &(scratch_layout){job->own + thread * job->own_size, 0});
}

static void read_keys(const sort_job *job, int64_t first, int64_t count, int32_t *keys) {
    for (int64_t done = 0; done < count; done += PIECE_KEYS) {
        _Alignas(CACHE_LINE) float staged[PIECE_KEYS];
        const int64_t part = min64(count - done, PIECE_KEYS);
        make_keys(read_floats(&job->x, first + done, part, staged), job->are_floats,
                  job->descending, keys + done, part);
    }
}

static void store_order(const sort_job *job, int64_t row, int64_t first, int64_t count,
                        const int32_t *order) {
    const sim_tensor *out = job->out;
    store_indices(TYPE_i32, order, out->type, tensor_at(out, 1, row) + first * out->nb[0],
                  out->nb[0], count);
}

static void sort_rows(const void *argument, int64_t begin, int64_t end, int thread) {
    const sort_job *job = argument;
    const workspace own = workspace_of(job, thread);
    thread_team alone = team_of(1);
    for (; begin < end; begin += job->batch) {
        const int64_t rows = min64(job->batch, end - begin);
        read_keys(job, begin * job->length, rows * job->length, own.keys);
        for (int64_t i = 0; i < rows; i++)
            store_order(job, begin + i, 0, job->wanted,
                        least_keys(&alone, own.keys + i * job->length, job->length, job->wanted,
                                   &own.sort));
    }
}

/* The last segment takes the remainder too. */
static void search_segments(const void *argument, int64_t begin, int64_t end, int thread) {
    const sort_job *job = argument;
    const workspace own = workspace_of(job, thread);
    thread_team alone = team_of(1);
    for (int64_t segment = begin; segment < end; segment++) {
        const int64_t first = segment * job->segment;
        const int64_t count = segment + 1 < job->segments ? job->segment : job->length - first;
        read_keys(job, job->row * job->length + first, count, own.keys);
        const int32_t *best = least_keys(&alone, own.keys, count, job->wanted, &own.sort);
        for (int64_t i = 0, to = segment * job->wanted; i < job->wanted; i++, to++)
            job->shared.keys[to] = own.keys[best[i]], job->origins[to] = (int32_t)first + best[i];
    }
}

static void read_shared(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sort_job *job = argument;
    read_keys(job, job->row * job->length + begin, end - begin, job->shared.keys + begin);
}

static void store_shared(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sort_job *job = argument;
    int32_t *order = job->shared.sort.order;
    for (int64_t i = begin; job->segments && i < end; i++) order[i] = job->origins[order[i]];
    store_order(job, job->row, begin, end - begin, order + begin);
}

static sim_status run(const sim_node *node, run_context *context) {
    thread_team *team = &context->team;
    sort_job job = plan(node, team->threads, &(scratch_layout){context->scratch, 0});
    const int64_t rows = tensor_count(job.out, 1);
    if (!job.shares_rows) parallel_for(team, rows, job.batch, sort_rows, &job);
    for (; job.shares_rows && job.row < rows && !team->stopped; job.row++) {
        if (job.segments)
            parallel_for(team, job.segments, 1, search_segments, &job);
        else
            parallel_for(team, job.length, SEGMENT_KEYS, read_shared, &job);
        if (team->stopped) break;
        least_keys(team, job.shared.keys, shared_keys(&job), job.wanted, &job.shared.sort);
        parallel_for(team, job.wanted, SEGMENT_KEYS, store_shared, &job);
    }
    return SIM_OK;
}

#define SORTS .sources = {"x"}, .check = check, .scratch_size = scratch_size, .run = run
const op_spec op_argsort = {.name = "ARGSORT", .params = {[DESCENDING] = "descending"}, SORTS};
const op_spec op_top_k = {.name = "TOP_K", SORTS};
