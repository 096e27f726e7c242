/* GATHER: NumPy's take. Views cut the output and tiles cut each view; a task is one tile. */
#include "kernels/take.h"
#include "ops/indices.h"
#include "ops/ops.h"

enum { X, INDEX, OUT, OPERANDS };
enum { AXIS, VIEW, TILE = VIEW + SIM_MAX_RANK }; /* in NumPy's order, unlike the tensors' axes */
enum { PIECE_BYTES = 1 << 17, PIECE_RUNS = 1 << 12, SHORTEST_STREAM = 1024 };
enum { TILE_COST = 256 };        /* starting one costs as much as copying this many elements */
enum { LARGEST_TILE = 1 << 20 }; /* a larger one is cut, so that the run can be stopped */

static int gathered_axis(const sim_node *node) {
    return node->src[X]->rank - 1 - (int)node->params[AXIS];
}

/* Gives x and index the output's shape, each with strides of 0 on the other's axes. */
static void spread_operands(const sim_node *node, sim_tensor t[OPERANDS]) {
    const sim_tensor *x = node->src[X], *index = node->src[INDEX], *out = node->dst[0];
    const int first = gathered_axis(node), end = first + index->rank;
    t[X] = outer_axes(x, SIM_MAX_RANK), t[INDEX] = outer_axes(index, SIM_MAX_RANK), t[OUT] = *out;
    t[X].rank = t[INDEX].rank = out->rank;
    for (int axis = 0; axis < out->rank; axis++) {
        const int owner = axis >= first && axis < end ? INDEX : X;
        const int own = axis < first ? axis : axis < end ? axis - first : axis - index->rank + 1;
        t[X].ne[axis] = t[INDEX].ne[axis] = node->src[owner]->ne[own];
        t[owner].nb[axis] = node->src[owner]->nb[own];
    }
}

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[X], *index = node->src[INDEX], *out = node->dst[0];
    SUPPORT(!type_is_block(x->type) && out->type == x->type, "no kernel gathers %s into %s",
            type_name(x->type), type_name(out->type));
    SUPPORT(type_is_index(index->type), "index is %s, not i32 or i64", type_name(index->type));
    REQUIRE(node->params[AXIS] >= 0 && node->params[AXIS] < x->rank, "axis is out of range");
    REQUIRE(out->rank == x->rank - 1 + index->rank, "the output has the wrong rank");
    sim_tensor t[OPERANDS];
    spread_operands(node, t);
    REQUIRE(same_shape(&t[X], out, 0), "the output does not match x and index");
    for (int i = VIEW; i < TILE + SIM_MAX_RANK; i++)
        REQUIRE(node->params[i] >= 0 && node->params[i] < 0x1p62, "a view or tile is out of range");
    return SIM_OK;
}

typedef struct {
    sim_tensor t[OPERANDS];
    int64_t stride, length; /* of the gathered axis */
    bool streams;
    int64_t view[SIM_MAX_RANK], tile[SIM_MAX_RANK];
} gather_job;

/* Whether the innermost axis is one stretch of bytes that is copied as it is. */
static bool copies_runs(const sim_tensor t[OPERANDS]) {
    const int size = type_bytes(t[X].type);
    return !t[INDEX].nb[0] && t[X].nb[0] == size && t[OUT].nb[0] == size;
}

static void gather_tile(const gather_job *job, sim_tensor t[OPERANDS]) {
    merge_axes(t, OPERANDS);
    const int along = copies_runs(t), across = along + 1;
    take_block block = {.count = t->ne[along],
                        .lines = t->ne[across],
                        .size = type_bytes(t[X].type) * (along ? t->ne[0] : 1),
                        .index_type = t[INDEX].type,
                        .stride = job->stride,
                        .length = job->length};
    block.streams = job->streams && block.size >= SHORTEST_STREAM;
    grid *grids[] = {&block.from, &block.index, &block.to};
    for (int64_t outer = 0; outer < tensor_count(t, across + 1); outer++) {
        for (int i = 0; i < OPERANDS; i++)
            *grids[i] =
                (grid){tensor_at(&t[i], across + 1, outer), t[i].nb[along], t[i].nb[across]};
        take(&block);
    }
}

/* The last view along an axis may hold fewer tiles than the others. */
static int64_t tiles_along(const gather_job *job, int axis) {
    const int64_t length = job->t->ne[axis], view = job->view[axis], tile = job->tile[axis];
    return length / view * ceil_div(view, tile) + ceil_div(length % view, tile);
}

static void gather_tiles(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const gather_job *job = argument;
    for (int64_t task = begin; task < end; task++) {
        sim_tensor t[OPERANDS] = {job->t[X], job->t[INDEX], job->t[OUT]};
        for (int64_t axis = 0, rest = task; axis < t->rank; axis++) {
            int64_t view = take_digit(&rest, tiles_along(job, axis));
            const int64_t tile = take_digit(&view, ceil_div(job->view[axis], job->tile[axis]));
            const int64_t first = view * job->view[axis] + tile * job->tile[axis];
            const int64_t view_end = min64((view + 1) * job->view[axis], t->ne[axis]);
            for (int i = 0; i < OPERANDS; i++) {
                t[i].data = (char *)t[i].data + first * t[i].nb[axis];
                t[i].ne[axis] = min64(job->tile[axis], view_end - first);
            }
        }
        gather_tile(job, t);
    }
}

/* The elements that are worth a hand-over. */
static int64_t piece_size(const sim_tensor t[OPERANDS]) {
    return min64(PIECE_BYTES / type_bytes(t[X].type), PIECE_RUNS * (copies_runs(t) ? t->ne[0] : 1));
}

static void choose_tiles(gather_job *job, const double *params) {
    const bool given = params[VIEW] || params[TILE];
    if (!given) merge_axes(job->t, OPERANDS);
    int64_t room = given ? LARGEST_TILE : piece_size(job->t);
    for (int axis = 0, named = job->t->rank - 1; axis < job->t->rank; axis++, named--) {
        const int64_t length = job->t->ne[axis];
        const int64_t view = (int64_t)params[VIEW + named], tile = (int64_t)params[TILE + named];
        job->view[axis] = view ? min64(view, length) : length;
        job->tile[axis] = given ? min64(tile ? tile : job->view[axis], room)
                                : ceil_div(length, ceil_div(length, room));
        room = max64(1, room / job->tile[axis]);
    }
}

static sim_status check_values(const sim_node *node, run_context *context) {
    const int64_t length = node->src[X]->ne[gathered_axis(node)];
    return check_indices(node->src[INDEX], -length, length, context);
}

static sim_status run(const sim_node *node, run_context *context) {
    const int axis = gathered_axis(node);
    gather_job job = {.stride = node->src[X]->nb[axis],
                      .length = node->src[X]->ne[axis],
                      .streams = outgrows_caches(node)};
    spread_operands(node, job.t);
    choose_tiles(&job, node->params);
    int64_t tiles = 1;
    for (int i = 0; i < job.t->rank; i++) tiles *= tiles_along(&job, i);
    const int64_t grain = piece_size(job.t) / (tensor_count(job.t, 0) / tiles + TILE_COST);
    parallel_for(&context->team, tiles, grain, gather_tiles, &job);
    return SIM_OK;
}

const op_spec op_gather = {
    .name = "GATHER",
    .sources = {[X] = "x", [INDEX] = "index"},
    .params = {[AXIS] = "axis", [VIEW] = "view", [TILE] = "tile"},
    .check = check,
    .check_values = check_values,
    .run = run,
};
