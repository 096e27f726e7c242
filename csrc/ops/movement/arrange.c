#include "ops/movement/arrange.h"

#include "kernels/convert.h"
#include "kernels/strided.h"

/* A source that is transposed is read at least TRANSPOSED_ROWS elements at a time. */
enum { TILE_BYTES = 1 << 16, TRANSPOSED_ROWS = 64 };

/* A stretch of one axis of the output that reads evenly spaced elements, several times over. */
typedef struct {
    bool outside;
    int64_t first, step, length, times;
} stretch;

/* The stretch from position `at` of a source axis of `size`, with `room` left in the tile. */
static stretch stretch_at(edge_rule edges, int64_t at, int64_t size, int64_t room) {
    if (edges == EDGE_UNTOUCHED || edges == EDGE_CONSTANT) {
        if (at < 0 || at >= size) return (stretch){true, 0, 0, at < 0 ? min64(-at, room) : room, 1};
        return (stretch){false, at, 1, min64(size - at, room), 1};
    }
    if (size == 1) return (stretch){false, 0, 0, room, 1};
    const int64_t period = edges == EDGE_WRAP ? size : 2 * size - 2;
    if (at < 0 || at >= period) at = (at % period + period) % period;
    if (at >= size) return (stretch){false, period - at, -1, min64(period - at, room), 1};
    if (edges == EDGE_WRAP && !at && room >= size) return (stretch){false, 0, 1, size, room / size};
    return (stretch){false, at, 1, min64(size - at, room), 1};
}

/* Along the rows of a block type, the engine counts blocks. */
static int64_t in_blocks(const sim_tensor *t, int axis, int64_t elements) {
    return axis || !type_is_block(t->type) ? elements : elements / type_elements(t->type);
}

static int64_t length_of(const sim_tensor *t, int axis) { return in_blocks(t, axis, t->ne[axis]); }

typedef struct {
    const arrangement *plan;
    const placement *part;
    int64_t begin[SIM_MAX_RANK], end[SIM_MAX_RANK];
    strided_copy copy;
} tile_walk;

static void copy_block(tile_walk *walk, int depth, char *to, const char *from) {
    strided_copy copy = walk->copy;
    copy.rank = depth, copy.to = to, copy.from = from ? from : (const char *)&walk->plan->constant;
    for (int i = 0; !from && i < depth; i++) copy.axes[i].from = 0;
    copy_strided(&copy);
}

/* Copies each block that the stretches of the axes up to `axis` make. Outside, `from` is NULL. */
static void walk_axis(tile_walk *walk, int axis, int depth, char *to, const char *from) {
    if (axis < 0) return copy_block(walk, depth, to, from);
    const sim_tensor *source = walk->part->from;
    const edge_rule edges = walk->plan->edges;
    const int64_t offset = in_blocks(source, axis, walk->part->offset[axis]);
    const int64_t size = length_of(source, axis), stride = walk->plan->to->nb[axis];
    for (int64_t at = walk->begin[axis], room; (room = walk->end[axis] - at);) {
        const stretch s =
            from ? stretch_at(edges, at - offset, size, room) : (stretch){true, 0, 0, room, 1};
        copy_axis *next = walk->copy.axes + depth;
        if (s.times > 1) *next++ = (copy_axis){s.times, s.length * stride, 0};
        if (s.length > 1) *next++ = (copy_axis){s.length, stride, s.step * source->nb[axis]};
        if (!s.outside || edges == EDGE_CONSTANT)
            walk_axis(walk, axis - 1, (int)(next - walk->copy.axes), to + at * stride,
                      s.outside ? NULL : from + s.first * source->nb[axis]);
        at += s.length * s.times;
    }
}

typedef struct {
    const arrangement *plan;
    int rank;
    int64_t tile[SIM_MAX_RANK], tiles[SIM_MAX_RANK];
} arrange_job;

static void arrange_tiles(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const arrange_job *job = argument;
    const arrangement *plan = job->plan;
    tile_walk walk = {plan, .copy = {.size = type_bytes(plan->to->type), .streams = plan->streams}};
    for (int64_t task = begin; task < end; task++) {
        for (int64_t axis = 0, rest = task; axis < job->rank; axis++) {
            walk.begin[axis] = take_digit(&rest, job->tiles[axis]) * job->tile[axis];
            walk.end[axis] = min64(walk.begin[axis] + job->tile[axis], length_of(plan->to, axis));
        }
        for (walk.part = plan->parts; walk.part < plan->parts + plan->count; walk.part++) {
            const sim_tensor *from = walk.part->from;
            const bool empty = !from->data || !tensor_count(from, 0);
            walk_axis(&walk, job->rank - 1, 0, plan->to->data, empty ? NULL : from->data);
        }
    }
}

/* The axis along which a source's elements are adjacent, when its rows are not; otherwise 0. */
static int transposed_axis(const arrangement *plan) {
    for (int i = 0; i < plan->count; i++) {
        const sim_tensor *from = plan->parts[i].from;
        if (!rows_are_dense(from) && dense_axis(from) > 0) return dense_axis(from);
    }
    return 0;
}

void arrange(thread_team *team, const arrangement *plan) {
    const sim_tensor *to = plan->to;
    if (!tensor_count(to, 0)) return;
    arrange_job job = {plan, .rank = (int)max64(to->rank, 1)};
    const int transposed = transposed_axis(plan);
    const int64_t reserved = transposed ? min64(to->ne[transposed], TRANSPOSED_ROWS) : 1;
    int64_t room = (transposed ? 4 : 1) * TILE_BYTES / type_bytes(to->type) / reserved, tasks = 1;
    for (int axis = 0; axis < job.rank; axis++) {
        if (axis == transposed) room *= reserved;
        const int64_t length = length_of(to, axis), even = ceil_div(length, ceil_div(length, room));
        job.tile[axis] = min64(length, even > LANES ? round_up(even, LANES) : even);
        tasks *= job.tiles[axis] = ceil_div(length, job.tile[axis]);
        room = max64(1, room / job.tile[axis]);
    }
    parallel_for(team, tasks, 1, arrange_tiles, &job);
}

static bool is_integer(int type) {
    return type_is_index(type) || type == TYPE_i8 || type == TYPE_i16 || type == TYPE_u8 ||
           type == TYPE_u16 || type == TYPE_u32 || type == TYPE_u64 || type == TYPE_bool;
}

bool encode_element(int type, double value, uint64_t *bytes) {
    const float single = (float)value;
    *bytes = 0;
    if (type_is_float(type))
        row_from_f32(type, &single, bytes, type_bytes(type), 1);
    else if (type == TYPE_f64)
        memcpy(bytes, &value, sizeof value);
    else if (is_integer(type) && value >= -0x1p63 && value < 0x1p64)
        *bytes = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
    else
        return value == 0;
    return true;
}
