/* One ggml node as one node of the core. */
#include "plugin.h"

enum { MAX_RULE_PARAMS = 11, ANY = -1 };

/* A parameter of the core's op, and the word of ggml's op_params that holds it. Releases that lack
 * one leave its word at zero. */
typedef struct {
    const char *name;
    enum { FLOAT, INTEGER, FLAG, ALWAYS_SET } kind;
    int word;
} param;

typedef struct {
    enum ggml_op ggml_op;
    const char *ggml_name;
    int function; /* which UNARY or GLU */
    const char *name;
    const char *sources[SIM_MAX_SOURCES]; /* in the order of ggml's src */
    param params[MAX_RULE_PARAMS];
} rule;

#define OP(NAME) GGML_OP_##NAME, #NAME

/* In ggml's order: renumbered_op must meet a mismatch before an op past the host's last. */
/* clang-format off */
static const rule rules[] = {
    {OP(DUP), ANY, "CPY", {"x"}, {{0}}},
    {OP(ADD), ANY, "ADD", {"a", "b"}, {{0}}},
    {OP(SUB), ANY, "SUB", {"a", "b"}, {{0}}},
    {OP(MUL), ANY, "MUL", {"a", "b"}, {{0}}},
    {OP(DIV), ANY, "DIV", {"a", "b"}, {{0}}},
    {OP(ARGMAX), ANY, "ARGMAX", {"x"}, {{0}}},
    {OP(NORM), ANY, "NORM", {"x"}, {{"eps", FLOAT, 0}}},
    {OP(RMS_NORM), ANY, "RMS_NORM", {"x"}, {{"eps", FLOAT, 0}}},
    {OP(MUL_MAT), ANY, "MUL_MAT", {"w", "x"}, {{"round_activations", ALWAYS_SET, 0}}},
    {OP(MUL_MAT_ID), ANY, "MUL_MAT_ID", {"w", "x", "ids"}, {{"round_activations", ALWAYS_SET, 0}}},
    {OP(SCALE), ANY, "SCALE", {"x"}, {{"scale", FLOAT, 0}, {"bias", FLOAT, 1}}},
    {OP(CPY), ANY, "CPY", {"x"}, {{"round_activations", ALWAYS_SET, 0}}},
    {OP(CONT), ANY, "CPY", {"x"}, {{0}}},
    {OP(GET_ROWS), ANY, "GET_ROWS", {"x", "index"}, {{0}}},
    {OP(SET_ROWS), ANY, "SET_ROWS", {"rows", "index"}, {{0}}},
    {OP(SOFT_MAX), ANY, "SOFT_MAX", {"x", "mask", "sinks"},
     {{"scale", FLOAT, 0}, {"max_bias", FLOAT, 1}}},
    {OP(ROPE), ANY, "ROPE", {"x", "positions", "freq_factors"},
     {{"n_dims", INTEGER, 1}, {"neox", FLAG, 2}, {"n_ctx_orig", INTEGER, 4},
      {"freq_base", FLOAT, 5}, {"freq_scale", FLOAT, 6}, {"ext_factor", FLOAT, 7},
      {"attn_factor", FLOAT, 8}, {"beta_fast", FLOAT, 9}, {"beta_slow", FLOAT, 10},
      {"exact_ramp", FLAG, 3}, {"offset", INTEGER, 15}}},
    {OP(FLASH_ATTN_EXT), ANY, "FLASH_ATTN_EXT", {"q", "k", "v", "mask", "sinks"},
     {{"scale", FLOAT, 0}, {"max_bias", FLOAT, 1}, {"logit_softcap", FLOAT, 2}}},
    {OP(UNARY), GGML_UNARY_OP_GELU, "GELU", {"x"}, {{0}}},
    {OP(UNARY), GGML_UNARY_OP_SILU, "SILU", {"x"}, {{0}}},
    {OP(GLU), GGML_GLU_OP_GEGLU, "GEGLU", {"gate", "up"}, {{0}}},
    {OP(GLU), GGML_GLU_OP_SWIGLU, "SWIGLU", {"gate", "up"}, {{0}}},
};
/* clang-format on */

/* The core's numbers for the names above; -1 where it has none. */
static struct { int op, slots[SIM_MAX_SOURCES]; } resolved[COUNT_OF(rules)];
static int type_ids[GGML_TYPE_COUNT];

const char *renumbered_op(void) {
    for (const rule *r = rules; r < rules + COUNT_OF(rules); r++)
        if (strcmp(ggml_op_name(r->ggml_op), r->ggml_name)) return r->ggml_name;
    return NULL;
}

void resolve_names(void) {
    for (int type = 0; type < GGML_TYPE_COUNT; type++) {
        const char *name = ggml_type_name((enum ggml_type)type);
        type_ids[type] = name ? sim_type_id(name) : -1;
    }
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        int op = resolved[i].op = sim_op_id(rules[i].name);
        for (int s = 0; op >= 0 && s < SIM_MAX_SOURCES && rules[i].sources[s]; s++)
            resolved[i].slots[s] = sim_source_slot(op, rules[i].sources[s]);
    }
}

bool describe(const struct ggml_tensor *tensor, sim_tensor *out) {
    int type = tensor->type < GGML_TYPE_COUNT ? type_ids[tensor->type] : -1;
    *out = (sim_tensor){.data = tensor->data, .type = (int16_t)type, .rank = GGML_MAX_DIMS};
    for (int axis = 0; axis < SIM_MAX_RANK; axis++) {
        out->ne[axis] = axis < GGML_MAX_DIMS ? tensor->ne[axis] : 1;
        out->nb[axis] = axis < GGML_MAX_DIMS ? (int64_t)tensor->nb[axis] : 0;
    }
    return type >= 0;
}

static int find_rule(const struct ggml_tensor *op) {
    for (int i = 0; i < (int)COUNT_OF(rules); i++)
        if (rules[i].ggml_op == op->op &&
            (rules[i].function == ANY || rules[i].function == ggml_get_op_params_i32(op, 0)))
            return resolved[i].op >= 0 ? i : -1;
    return -1;
}

/* Variants that the rules cannot express. */
static bool is_unknown_variant(const struct ggml_tensor *op) {
    enum { ROPE_MODE = 2, ATTENTION_KEY_LIST = 5 };
    switch (op->op) {
    case GGML_OP_ROPE:
        return ggml_get_op_params_i32(op, ROPE_MODE) & ~GGML_ROPE_TYPE_NEOX;
    case GGML_OP_FLASH_ATTN_EXT:
        return op->src[ATTENTION_KEY_LIST];
    default:
        return false;
    }
}

/* A packed weight can only be multiplied, and only whole. */
static bool describe_source(const struct ggml_tensor *op, int position, sim_tensor *out) {
    const struct ggml_tensor *source = op->src[position];
    if (!in_packed_buffer(source)) return describe(source, out);
    return position == 0 && is_product(op) && packed_layout(source, out);
}

/* The one-tensor form of GLU holds gate and up as the halves of each row. */
static void split_halves(const struct ggml_tensor *op, sim_tensor *gate, sim_tensor *up) {
    gate->ne[0] = op->ne[0];
    *up = *gate;
    sim_tensor *second = ggml_get_op_params_i32(op, 1) ? gate : up;
    if (second->data) second->data = (char *)second->data + second->ne[0] * second->nb[0];
}

static double param_value(const struct ggml_tensor *op, const param *p) {
    switch (p->kind) {
    case FLOAT:
        return ggml_get_op_params_f32(op, p->word);
    case INTEGER:
        return ggml_get_op_params_i32(op, p->word);
    case FLAG:
        return ggml_get_op_params_i32(op, p->word) != 0;
    default:
        return 1;
    }
}

bool translate(const struct ggml_tensor *op, sim_node *node, operands *storage) {
    int i = find_rule(op);
    if (i < 0 || is_unknown_variant(op) || in_packed_buffer(op) || !describe(op, &storage->dst))
        return false;
    const rule *r = &rules[i];
    *node = (sim_node){.op = resolved[i].op, .dst = {&storage->dst}};

    for (int s = 0; s < SIM_MAX_SOURCES && r->sources[s]; s++) {
        if (!op->src[s]) continue;
        if (!describe_source(op, s, &storage->src[s])) return false;
        node->src[resolved[i].slots[s]] = &storage->src[s];
    }
    if (op->op == GGML_OP_GLU && !op->src[1]) {
        split_halves(op, &storage->src[0], &storage->src[1]);
        node->src[resolved[i].slots[1]] = &storage->src[1];
    }

    for (const param *p = r->params; p < r->params + MAX_RULE_PARAMS && p->name; p++) {
        double value = param_value(op, p);
        if (sim_set_param(node, p->name, &value, 1, NULL) != SIM_OK) return false;
    }
    return true;
}
