/* FLASH_ATTN_EXT: what it takes. attention/tasks.c does the work. */
#include "ops/attention/tasks.h"
#include "ops/indices.h"
#include "ops/logit_terms.h"
#include "ops/ops.h"

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_tensor *q = node->src[ATTENTION_Q], *k = node->src[ATTENTION_K];
    const sim_tensor *v = node->src[ATTENTION_V], *out = node->dst[0];
    SUPPORT(type_is_float(q->type) && out->type == TYPE_f32, "no kernel takes %s queries to %s",
            type_name(q->type), type_name(out->type));
    SUPPORT(type_fits_f32(k->type) && type_fits_f32(v->type),
            "no kernel attends to %s keys and %s values", type_name(k->type), type_name(v->type));
    REQUIRE(tensor_count(q, 4) == 1 && tensor_count(out, 4) == 1,
            "q and the output have four axes");
    REQUIRE(k->ne[0] == q->ne[0] && divides_shape(k, q, 2) && same_shape(k, v, 1),
            "the shapes of q, k and v do not agree");
    REQUIRE(out->ne[0] == v->ne[0] && out->ne[1] == q->ne[2] && out->ne[2] == q->ne[1] &&
                out->ne[3] == q->ne[3],
            "the output does not match q and v");
    const sim_tensor *list = node->src[ATTENTION_LIST];
    if (list) {
        SUPPORT(type_is_index(list->type), "rows is %s", type_name(list->type));
        SUPPORT(rows_are_dense(k) && rows_are_dense(v), "a listed row of k or v has gaps");
        REQUIRE(list->ne[1] == q->ne[3] && tensor_count(list, 2) == 1,
                "there must be one list of rows for each batch");
    }
    const int64_t logits[] = {key_count(node), q->ne[1], q->ne[2], q->ne[3]};
    return check_logit_terms(logits, node->src[ATTENTION_MASK], node->src[ATTENTION_SINKS],
                             node->params[ATTENTION_MAX_BIAS], error);
}

static sim_status check_values(const sim_node *node, run_context *context) {
    const sim_tensor *list = node->src[ATTENTION_LIST];
    return list ? check_indices(list, INT32_MIN, node->src[ATTENTION_K]->ne[1], context) : SIM_OK;
}

#define ATTENTION(NAME)                                                                            \
    {                                                                                              \
        .name = NAME,                                                                              \
        .sources = {[ATTENTION_Q] = "q",                                                           \
                    [ATTENTION_K] = "k",                                                           \
                    [ATTENTION_V] = "v",                                                           \
                    [ATTENTION_MASK] = "mask",                                                     \
                    [ATTENTION_SINKS] = "sinks",                                                   \
                    [ATTENTION_LIST] = "rows"},                                                    \
        .optional_sources = 3,                                                                     \
        .params = {[ATTENTION_SCALE] = "scale",                                                    \
                   [ATTENTION_MAX_BIAS] = "max_bias",                                              \
                   [ATTENTION_SOFTCAP] = "logit_softcap",                                          \
                   [ATTENTION_CAUSAL] = "causal"},                                                 \
        .check = check,                                                                            \
        .check_values = check_values,                                                              \
        .scratch_size = attention_scratch,                                                         \
        .run = run_attention,                                                                      \
    }

/* ggml has one op, whose list is optional. Python gives the form with a list a name of its own. */
const op_spec op_flash_attn_ext = ATTENTION("FLASH_ATTN_EXT");
const op_spec op_flash_attn_rows = ATTENTION("FLASH_ATTN_ROWS");
