/* TRI and DIAG: each row of the output is a stretch of a row of x, between zeros. */
#include "kernels/move.h"
#include "kernels/strided.h"
#include "ops/movement/arrange.h"
#include "ops/ops.h"

/* TRI keeps diagonal K, counted up from the main one, and all that lies above or below it. */
enum { UPPER, K };
enum { PIECE_BYTES = 1 << 16 };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *x = node->src[0], *out = node->dst[0];
    SUPPORT_PLAIN_MOVE(x, out);
    REQUIRE(are_integers(node->params + K, 1), "k is out of range");
    if (node->op == OP_tri) {
        REQUIRE(same_shape(x, out, 0), "the output must have x's shape");
    } else {
        REQUIRE(x->ne[1] == 1 && out->ne[0] == x->ne[0] && out->ne[1] == x->ne[0] &&
                    same_shape(x, out, 2),
                "the output must have a square for each row of x");
    }
    return SIM_OK;
}

/* Writes `count` elements, of which [first, end) come from the source. */
static void write_band(int size, char *to, int64_t to_stride, const char *from, int64_t from_stride,
                       int64_t count, int64_t first, int64_t end) {
    if (to_stride != size || from_stride != size) {
        copy_strided(&(strided_copy){to, (const char *)&(uint64_t){0}, size, .rank = 1,
                                     .axes = {{count, to_stride, 0}}});
        return move_elements(size, to + first * to_stride, to_stride, from + first * from_stride,
                             from_stride, end - first);
    }
    memset(to, 0, first * size);
    memcpy(to + first * size, from + first * size, (end - first) * size);
    memset(to + end * size, 0, (count - end) * size);
}

static void write_range(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_node *node = job;
    const sim_tensor *x = node->src[0], *out = node->dst[0];
    const bool is_tri = node->op == OP_tri, upper = node->params[UPPER];
    const int64_t width = out->ne[0], k = (int64_t)node->params[K];
    while (begin < end) {
        int64_t matrix = begin;
        int64_t column = take_digit(&matrix, width), row = take_digit(&matrix, out->ne[1]);
        char *to = tensor_at(out, 2, matrix);
        const char *from = tensor_at(x, 2, matrix);
        for (; row < out->ne[1] && begin < end; row++, column = 0) {
            const int64_t count = min64(end - begin, width - column), diagonal = row + k - column;
            const int64_t first = is_tri && !upper ? 0 : min64(max64(diagonal, 0), count);
            const int64_t last = is_tri && upper ? count : min64(max64(diagonal + 1, 0), count);
            write_band(type_bytes(x->type), to + row * out->nb[1] + column * out->nb[0], out->nb[0],
                       from + (is_tri ? row * x->nb[1] : 0) + column * x->nb[0], x->nb[0], count,
                       first, last);
            begin += count;
        }
    }
}

static sim_status run(const sim_node *node, run_context *context) {
    const sim_tensor *out = node->dst[0];
    parallel_for(&context->team, tensor_count(out, 0), PIECE_BYTES / type_bytes(out->type),
                 write_range, node);
    return SIM_OK;
}

const op_spec op_tri = {.name = "TRI",
                        .sources = {"x"},
                        .params = {[UPPER] = "upper", [K] = "k"},
                        .check = check,
                        .run = run};
const op_spec op_diag = {.name = "DIAG", .sources = {"x"}, .check = check, .run = run};
