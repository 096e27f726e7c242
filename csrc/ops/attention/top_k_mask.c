/* TOP_K_MASK: a mask that hides every cell but those that each row has picked. */
#include "kernels/rows.h"
#include "ops/ops.h"

enum { MASK, TOP_K, SCORE, BLOCKS, EXTRA };
enum { PIECE = 1 << 15 };

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *mask = node->src[MASK], *top_k = node->src[TOP_K], *score = node->src[SCORE];
    const sim_tensor *blocks = node->src[BLOCKS], *extra = node->src[EXTRA], *out = node->dst[0];
    SUPPORT(type_is_float(mask->type) && out->type == mask->type, "the mask is %s",
            type_name(mask->type));
    SUPPORT(top_k->type == TYPE_i32 && (!blocks || blocks->type == TYPE_i32) &&
                (!extra || extra->type == TYPE_i32) && (!score || score->type == TYPE_f32),
            "picks and cells must be i32, and scores f32");
    SUPPORT(rows_are_dense(out), "the output's rows have gaps");
    REQUIRE(mask->ne[0] == out->ne[0] && divides_shape(mask, out, 1),
            "the mask does not repeat into the output");
    REQUIRE(same_shape(top_k, out, 1) && (!score || same_shape(score, out, 1)) &&
                (!extra || same_shape(extra, out, 1)),
            "top_k, score and extra must have the output's rows");
    REQUIRE(!blocks || (tensor_count(blocks, 2) == 1 && (!score || blocks->ne[1] == score->ne[0])),
            "there must be one block for each score");
    return SIM_OK;
}

/* One row of a source. An absent one is empty. */
typedef struct {
    const char *data;
    uint64_t count;
    int64_t stride;
} line;

INLINE line line_of(const sim_tensor *t, int64_t row) {
    return t && t->ne[0] ? (line){tensor_at(t, 1, row), t->ne[0], t->nb[0]} : (line){0};
}

/* A negative entry becomes too large. */
INLINE uint64_t entry(line entries, int64_t i) {
    return index_at(TYPE_i32, entries.data + i * entries.stride);
}

INLINE void keep_cell(int type, line mask, uint64_t cell, char *to) {
    if (cell < mask.count)
        memcpy(to + cell * type_bytes(type), mask.data + (int64_t)cell * mask.stride,
               type_bytes(type));
}

INLINE void keep_cells(int type, line mask, line cells, char *to) {
    for (uint64_t i = 0; i < cells.count; i++) keep_cell(type, mask, entry(cells, i), to);
}

static line mask_line(const sim_tensor *mask, const sim_tensor *out, int64_t row) {
    const char *at = mask->data;
    for (int axis = 1; row; axis++)
        at += take_digit(&row, out->ne[axis]) % mask->ne[axis] * mask->nb[axis];
    return (line){at, mask->ne[0], mask->nb[0]};
}

INLINE void keep_picked(int type, const sim_node *node, int64_t row) {
    const sim_tensor *blocks = node->src[BLOCKS];
    const line mask = mask_line(node->src[MASK], node->dst[0], row);
    const line picks = line_of(node->src[TOP_K], row), scores = line_of(node->src[SCORE], row);
    char *to = tensor_at(node->dst[0], 1, row);
    for (int64_t i = 0; i < (int64_t)mask.count; i += LANES)
        floats_store_some(type, to + i * type_bytes(type), vf32_splat(-INFINITY),
                          min64(LANES, mask.count - i));
    keep_cells(type, mask, line_of(node->src[EXTRA], row), to);
    if (!blocks && !node->src[SCORE]) return keep_cells(type, mask, picks, to);

    const line first_block = blocks ? line_of(blocks, 0) : (line){0};
    const int64_t block_stride = blocks ? blocks->nb[1] : 0;
    const uint64_t choices = blocks ? (uint64_t)blocks->ne[1] : scores.count;
    for (uint64_t i = 0; i < picks.count; i++) {
        const int64_t pick = entry(picks, i);
        if ((uint64_t)pick >= choices) continue;
        if (scores.count && !(*(const float *)(scores.data + pick * scores.stride) > -INFINITY))
            continue;
        if (!blocks) keep_cell(type, mask, pick, to);
        line block = first_block;
        if (block.count) block.data += pick * block_stride;
        keep_cells(type, mask, block, to);
    }
}

static void mask_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sim_node *node = job;
    for (int64_t row = begin; row < end; row++)
        WITH_FLOAT_TYPE(node->dst[0]->type, keep_picked, node, row);
}

static sim_status run(const sim_node *node, run_context *context) {
    const sim_tensor *out = node->dst[0];
    const int64_t row_work = out->ne[0] + LANES * node->src[TOP_K]->ne[0];
    parallel_for(&context->team, tensor_count(out, 1), PIECE / row_work, mask_rows, node);
    return SIM_OK;
}

const op_spec op_top_k_mask = {
    .name = "TOP_K_MASK",
    .sources = {[MASK] = "mask",
                [TOP_K] = "top_k",
                [SCORE] = "score",
                [BLOCKS] = "blocks",
                [EXTRA] = "extra"},
    .optional_sources = 3,
    .check = check,
    .run = run,
};
