/* WIN_PART cuts an image [channels, width, height] into squares [channels, size, size, count], with
 * zeros past its edges. WIN_UNPART puts it together again. */
#include "ops/movement/arrange.h"
#include "ops/ops.h"

static const sim_tensor *image_of(const sim_node *node) {
    return node->op == OP_win_part ? node->src[0] : node->dst[0];
}

static const sim_tensor *squares_of(const sim_node *node) {
    return node->op == OP_win_part ? node->dst[0] : node->src[0];
}

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *image = image_of(node), *squares = squares_of(node);
    const int64_t size = squares->ne[1];
    SUPPORT_PLAIN_MOVE(node->src[0], node->dst[0]);
    REQUIRE(size > 0 && squares->ne[2] == size && squares->ne[0] == image->ne[0] &&
                squares->ne[3] == ceil_div(image->ne[1], size) * ceil_div(image->ne[2], size) &&
                tensor_count(image, 3) == 1 && tensor_count(squares, 4) == 1,
            "the squares must cover one image");
    return SIM_OK;
}

/* Both tensors as [channels, column, row, square's column, square's row]. Whole squares, and those
 * that the right edge, the bottom edge or both cut short, are one strided copy each. */
static sim_status run(const sim_node *node, run_context *context) {
    const sim_tensor *image = image_of(node), *squares = squares_of(node);
    const int64_t size = squares->ne[1], across = ceil_div(image->ne[1], size);
    for (int edges = 0; edges < 4; edges++) { /* a bit for each of the two */
        sim_tensor pixels = *image, parts = *squares;
        pixels.rank = parts.rank = 5;
        parts.nb[4] = across * parts.nb[3];
        for (int axis = 1; axis <= 2; axis++) {
            const int64_t whole = image->ne[axis] / size, rest = image->ne[axis] % size;
            const bool at_edge = edges >> (axis - 1) & 1;
            pixels.nb[axis + 2] = size * image->nb[axis];
            pixels.ne[axis + 2] = parts.ne[axis + 2] = at_edge ? rest > 0 : whole;
            pixels.ne[axis] = at_edge ? rest : size;
            if (!at_edge || !rest) continue;
            pixels.data = (char *)pixels.data + whole * pixels.nb[axis + 2];
            parts.data = (char *)parts.data + whole * parts.nb[axis + 2];
        }
        const bool cuts = node->op == OP_win_part;
        arrange(&context->team, &(arrangement){cuts ? &parts : &pixels, EDGE_CONSTANT, .count = 1,
                                               .parts = {{.from = cuts ? &pixels : &parts}}});
    }
    return SIM_OK;
}

const op_spec op_win_part = {.name = "WIN_PART", .sources = {"x"}, .check = check, .run = run};
const op_spec op_win_unpart = {.name = "WIN_UNPART", .sources = {"x"}, .check = check, .run = run};
