/* One ggml node as one node of the core, by the rules in rules/. */
#include <stdatomic.h>

#include "ggml/plugin.h"
#include "ggml/rules/attention.h"
#include "ggml/rules/elementwise.h"
#include "ggml/rules/indexing.h"
#include "ggml/rules/movement.h"
#include "ggml/rules/products.h"
#include "ggml/rules/recurrent.h"
#include "ggml/rules/reduction.h"
#include "ggml/rules/window.h"

static const rule *const families[] = {elementwise_rules, reduction_rules, indexing_rules,
                                       movement_rules,    products_rules,  attention_rules,
                                       window_rules,      recurrent_rules};

/* The host's numbers are looked up by name as they turn up, since it does not say how many there
 * are. Threads that race to remember one store the same values. */
enum { MOST_OPS = 256, MOST_FUNCTIONS = 64, MOST_TYPES = 256 };

typedef struct {
    const rule *_Atomic rule; /* NULL until it has been looked up */
    _Atomic int core_op;
} match;

static const rule *rule_named(const char *name) {
    static const rule by_default;
    for (int family = 0; family < COUNT_OF(families); family++)
        for (const rule *r = families[family]; r->op; r++)
            if (!strcmp(r->op, name)) return r;
    return &by_default;
}

/* Whether word 0 picks a function, whose name then stands for the op's. */
static bool picks_function(const host_tensor *op) {
    return ggml.op_desc(op) != ggml.op_name(op->op);
}

static const match *find_match(const host_tensor *op) {
    static match matches[MOST_OPS][MOST_FUNCTIONS];
    const uint32_t function = picks_function(op) ? op->words[0] : 0;
    if ((uint32_t)op->op >= MOST_OPS || function >= MOST_FUNCTIONS) return NULL;
    match *found = &matches[op->op][function];
    if (!found->rule) {
        const rule *r = rule_named(ggml.op_desc(op));
        found->core_op = sim_op_id(r->core ? r->core : ggml.op_desc(op));
        found->rule = r;
    }
    return found->core_op >= 0 ? found : NULL;
}

static int core_type(int32_t type) {
    enum { BIAS = 2 }; /* so that zero is neither a type nor -1 */
    static _Atomic int16_t types[MOST_TYPES];
    if ((uint32_t)type >= MOST_TYPES) return -1;
    if (!types[type]) {
        const char *name = ggml.type_name(type);
        types[type] = (int16_t)((name ? sim_type_id(name) : -1) + BIAS);
    }
    return types[type] - BIAS;
}

bool is_product(const host_tensor *op) {
    const char *name = ggml.op_name(op->op);
    return !strcmp(name, "MUL_MAT") || !strcmp(name, "MUL_MAT_ID");
}

bool describe(const host_tensor *tensor, sim_tensor *out) {
    const int type = core_type(tensor->type);
    *out = (sim_tensor){.data = tensor->data, .type = (int16_t)type, .rank = HOST_RANK};
    for (int axis = 0; axis < SIM_MAX_RANK; axis++) {
        out->ne[axis] = axis < HOST_RANK ? tensor->ne[axis] : 1;
        out->nb[axis] = axis < HOST_RANK ? (int64_t)tensor->nb[axis] : 0;
    }
    return type >= 0;
}

static bool describe_source(const host_tensor *op, int position, sim_tensor *out) {
    return reads_packed(op, position, out) || describe(op->src[position], out);
}

static bool take_sources(const translation *t, const rule *r) {
    for (int s = 0; s < HOST_SOURCES; s++) {
        if (!t->op->src[s] || r->other_sources & BIT(s)) continue;
        if (s >= SIM_MAX_SOURCES || !describe_source(t->op, s, &t->src[s])) return false;
        t->node->src[s] = &t->src[s];
    }
    return true;
}

static bool take_parameters(const translation *t, const rule *r) {
    const int32_t *words = t->op->words;
    unsigned known = r->other_words | (picks_function(t->op) ? BIT(0) : 0);
    for (const parameter *p = r->params; p < r->params + HOST_WORDS && p->name; p++) {
        double values[HOST_WORDS] = {1};
        for (int i = 0, word = p->word; i < p->count; known |= BIT(word), i++, word++)
            values[i] = p->kind == AS_FLOAT     ? (double)float_word(t->op, word)
                        : p->kind == AS_INTEGER ? words[word]
                                                : words[word] != 0;
        if (sim_set_param(t->node, p->name, values, (int)max64(p->count, 1), NULL)) return false;
    }
    for (int word = 0; word < HOST_WORDS; word++)
        if (words[word] && !(known & BIT(word))) return false;
    return true;
}

static bool core_reads_every_source(const sim_node *node) {
    for (int s = sim_source_count(node->op); s < SIM_MAX_SOURCES; s++)
        if (node->src[s]) return false;
    return true;
}

bool translate(const host_tensor *op, sim_node *node, operands *storage) {
    const match *found = find_match(op);
    if (!found || op->flags & ~host.known_flags) return false;
    const rule *r = found->rule;
    const translation t = {op, node, storage->src, storage->dst};
    *node = (sim_node){.op = found->core_op, .dst = {storage->dst}};
    return describe(op, storage->dst) && take_sources(&t, r) && take_parameters(&t, r) &&
           (!r->adjust || r->adjust(&t)) && core_reads_every_source(node);
}
